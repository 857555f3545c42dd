// Every buffer and store that the pass makes is listed.
// RUN: mla-opt %s --tile-share-operands --allow-unregistered-dialect --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not="tile.{{alloc|local_store|mma|async_mma}}"

#group = #tile.tiling<"wgmma.k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                      wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
#single = #tile.tiling<"mma.m16n8k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
!operand = tensor<64x64xbf16>
!sum = tensor<64x64xf32>

// b is stored where it is made, and once for both products. With a `depth`, a stays in registers.
// CHECK-LABEL: @stored
// CHECK: %[[B:.+]] = arith.negf
// CHECK: %[[BUFFER:.+]] = tile.alloc : !tile.shared<tensor<64x64xbf16>>
// CHECK: tile.local_store %[[B]], %[[BUFFER]]
// CHECK: %[[A:.+]] = math.absf
// CHECK: %[[FIRST:.+]] = tile.async_mma %[[A]], %[[BUFFER]], %arg1 {{.+}}transposed
// CHECK: tile.async_mma %[[A]], %[[BUFFER]], %[[FIRST]]
func.func @stored(%x: !operand, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %b = arith.negf %x : !operand
  %a = math.absf %x : !operand
  %d = tile.mma %a, %b, %c {tiling = #group, transposed, depth = 64 : i32} : !operand, !operand -> !sum
  %e = tile.mma %a, %b, %d {tiling = #group, depth = 64 : i32} : !operand, !operand -> !sum
  "test.use"(%e) : (!sum) -> ()
  return
}

// A fetched b is read where it landed.
// CHECK-LABEL: @loop
// CHECK: %[[BUFFER:.+]] = tile.alloc
// CHECK: tile.local_store %arg0, %[[BUFFER]]
// CHECK: scf.for
// CHECK:   %[[SLOT:.+]] = tile.fetch
// CHECK:   tile.async_mma %[[BUFFER]], %[[SLOT]],
// CHECK:   %[[P:.+]] = arith.truncf
// CHECK:   tile.async_mma %[[P]], %[[SLOT]],
func.func @loop(%q: !operand, %c: !sum, %from: !llvm.ptr<1>, %rows: tensor<64x1xi32>, %n: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  scf.for %i = %n to %n step %n : i32 {
    %slot = tile.fetch %from[%rows : tensor<64x1xi32>] -> !tile.shared<!operand>
    %k = tile.local_load %slot : !tile.shared<!operand> -> !operand
    %s = tile.mma %q, %k, %c {tiling = #group, transposed} : !operand, !operand -> !sum
    %p = arith.truncf %s : !sum to !operand
    %o = tile.mma %p, %k, %c {tiling = #group, depth = 64 : i32} : !operand, !operand -> !sum
    "test.use"(%o) : (!sum) -> ()
  }
  return
}

// So is a pipe's slot, unless the product cannot come before its release.
// CHECK-LABEL: @waited
// CHECK: %[[SLOT:.+]] = tile.wait
// CHECK: %[[COPY:.+]] = tile.alloc
// CHECK: tile.local_store
// CHECK: tile.async_mma %[[SLOT]], %[[SLOT]],
// CHECK: tile.release
// CHECK: tile.async_mma %[[COPY]], %[[COPY]],
func.func @waited(%pipe: !tile.pipe<!operand>, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %slot = tile.wait %pipe : !tile.pipe<!operand>
  %x = tile.local_load %slot : !tile.shared<!operand> -> !operand
  tile.release %pipe : !tile.pipe<!operand>
  %d = tile.mma %x, %x, %c {tiling = #group} : !operand, !operand -> !sum
  %later = "test.change"(%d) : (!sum) -> !sum
  %e = tile.mma %x, %x, %later {tiling = #group} : !operand, !operand -> !sum
  "test.use"(%e) : (!sum) -> ()
  return
}

// Any other buffer may have changed since b was loaded from it.
// CHECK-LABEL: @loaded
// CHECK: %[[B:.+]] = tile.local_load %arg1
// CHECK: %[[COPY:.+]] = tile.alloc
// CHECK: tile.local_store %[[B]], %[[COPY]]
// CHECK: tile.async_mma %arg0, %[[COPY]],
func.func @loaded(%a: !operand, %buffer: !tile.shared<!operand>, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %b = tile.local_load %buffer : !tile.shared<!operand> -> !operand
  %d = tile.mma %a, %b, %c {tiling = #group, depth = 64 : i32} : !operand, !operand -> !sum
  "test.use"(%d) : (!sum) -> ()
  return
}

// An operand in registers is widened slice by slice, each from its own block of the buffer.
// CHECK-LABEL: @slices
// CHECK-DAG: %[[FIRST:.+]] = tile.subview %arg0[0, 0] : {{.+}} -> !tile.shared<tensor<64x32xf8E4M3FN>>
// CHECK-DAG: %[[SECOND:.+]] = tile.subview %arg0[0, 32]
// CHECK: tile.alloc
// CHECK: tile.local_store
// CHECK: arith.extf {{.+}} to tensor<64x32xbf16>
// CHECK: %[[SUM:.+]] = tile.async_mma
// CHECK: arith.extf {{.+}} to tensor<64x32xbf16>
// CHECK: tile.async_mma %{{.+}}, %{{.+}}, %[[SUM]]
func.func @slices(%stored: !tile.shared<tensor<64x64xf8E4M3FN>>, %x: !operand, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %narrow = tile.local_load %stored : !tile.shared<tensor<64x64xf8E4M3FN>> -> tensor<64x64xf8E4M3FN>
  %b = arith.negf %x : !operand
  %a = arith.extf %narrow : tensor<64x64xf8E4M3FN> to !operand
  %d = tile.mma %a, %b, %c {tiling = #group, depth = 32 : i32} : !operand, !operand -> !sum
  "test.use"(%d) : (!sum) -> ()
  return
}

// An asynchronous product that names no tiling gets one...
// CHECK-LABEL: @chosen
// CHECK: tile.async_mma {{.+}} {tiling =
// CHECK: tile.mma_wait
func.func @chosen(%b: !tile.shared<!operand>, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %d = tile.async_mma %b, %b, %c : !tile.shared<!operand>, !tile.shared<!operand> -> !sum
  %e = tile.mma_wait pending 0, %d : !sum
  return
}

// ...also where its side of 8 leaves nothing to a second warpgroup...
// CHECK-LABEL: @narrow
// CHECK: tile.async_mma {{.+}} {tiling =
func.func @narrow(%a: !tile.shared<tensor<128x64xbf16>>, %b: !tile.shared<tensor<64x8xbf16>>, %c: tensor<128x8xf32>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 8 : i32} {
  %d = tile.async_mma %a, %b, %c
      : !tile.shared<tensor<128x64xbf16>>, !tile.shared<tensor<64x8xbf16>> -> tensor<128x8xf32>
  return
}

// ...or becomes an ordinary product, if it has no buffer or the chip has no other.
// CHECK-LABEL: @registers
// CHECK: tile.mma %arg0, %arg0
func.func @registers(%x: !operand, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %d = tile.async_mma %x, %x, %c : !operand, !operand -> !sum
  return
}

// CHECK-LABEL: @ordinary
// CHECK: tile.local_load
// CHECK: tile.mma %
func.func @ordinary(%b: !tile.shared<!operand>, %c: !sum)
    attributes {tile.target = #tile.target<"gfx950">, tile.waves = 4 : i32} {
  %d = tile.async_mma %b, %b, %c : !tile.shared<!operand>, !tile.shared<!operand> -> !sum
  %e = tile.mma_wait pending 0, %d : !sum
  return
}

// CHECK-LABEL: @single_waves
// CHECK-COUNT-2: tile.mma
func.func @single_waves(%x: !operand, %c: !sum)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %d = tile.mma %x, %x, %c {tiling = #single} : !operand, !operand -> !sum
  %e = tile.mma %x, %x, %d : !operand, !operand -> !sum
  "test.use"(%e) : (!sum) -> ()
  return
}

// -----

// expected-error @+1 {{needs a 'tile.target'}}
func.func @f() {
  return
}

// -----

// The waves are those of the product's role, whether it stands in it or names it.
// CHECK: #[[$EIGHT:.+]] = #tile.tiling<{{.+}} wave_m = [16, 32, 0], wave_n = [0, 0, 32],
// CHECK-LABEL: @in_role
// CHECK-COUNT-2: tile.async_mma {{.+}}tiling = #[[$EIGHT]]}
!slot = !tile.shared<tensor<64x64xbf16>>
func.func @in_role(%b: !slot) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  %named = tile.async_mma %b, %b, %c {tile.role = #tile.role<"other", waves = 8>} : !slot, !slot -> tensor<64x64xf32>
  tile.warp_specialize {
    tile.role <"consumer", waves = 8> {
      %inside = tile.async_mma %b, %b, %c : !slot, !slot -> tensor<64x64xf32>
    }
  }
  return
}
