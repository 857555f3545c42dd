  // A problem %p and the scalars %i and %f, for the body of a function.
  %q, %kv, %batch, %out, %lse, %i, %f = builtin.unrealized_conversion_cast
      to memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>, memref<?x16x512xbf16>,
         memref<?x16xf32>, i32, f32
  %p = mla.problem %q, %kv, %batch scale %f into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
