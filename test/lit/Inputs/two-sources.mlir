// A sparse decode over two caches, whose schedule is legal on every target.

!first = !mla.cache<fp8, page_size = 64>
!second = !mla.cache<bf16, page_size = 16>
!batch = !mla.batch<sparse>

func.func @decode(%q: memref<?x16x576xbf16>, %kv: !first, %batch: !batch, %extra: !second,
                  %extraBatch: !batch, %scale: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>)
    attributes {mla.schedule = #mla.schedule<slots = 2, channel_waves = 2>} {
  mla.decode %q, %kv, %batch, %extra, %extraBatch scale %scale into %out, %lse
      : memref<?x16x576xbf16>, !first, !batch, !second, !batch -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}
