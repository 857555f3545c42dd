// RUN: mla-opt %s --tile-exchange-layouts | FileCheck %s

#rows = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
#columns = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
#reversed = #tile.layout<reg = [16, 8, 4, 2, 1], lane = [32, 64, 128, 256, 512], wave = []>

// CHECK-LABEL: @between_threads
// CHECK: %[[BUFFER:.+]] = tile.alloc : !tile.shared<tensor<32x32xf32>>
// CHECK: tile.local_store %arg0, %[[BUFFER]]
// CHECK: tile.local_load %[[BUFFER]]
// CHECK-NOT: tile.convert_layout
func.func @between_threads(%t: tensor<32x32xf32, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #columns>
  return
}

// Shared memory has no address for less than a byte.
// CHECK-LABEL: @narrow
// CHECK: tile.alloc : !tile.shared<tensor<32x32xi8>>
// CHECK: arith.trunci {{.+}} to tensor<32x32xi1,
func.func @narrow(%t: tensor<32x32xi1, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xi1, #rows> -> tensor<32x32xi1, #columns>
  return
}

// CHECK-LABEL: @within_threads
// CHECK-NOT: tile.alloc
// CHECK: tile.convert_layout
func.func @within_threads(%t: tensor<32x32xf32, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #reversed>
  return
}

// From 8 KiB on, exchanges of one kind take turns: the second store follows the first load.
// CHECK-LABEL: @large
// CHECK: %[[BUFFER:.+]] = tile.alloc
// CHECK-NEXT: tile.local_store %arg0, %[[BUFFER]]
// CHECK-NEXT: tile.local_load %[[BUFFER]]
// CHECK-NEXT: tile.local_store %arg1, %[[BUFFER]]
// CHECK-NEXT: tile.local_load %[[BUFFER]]
func.func @large(%t: tensor<32x32xf64, #rows>, %u: tensor<32x32xf64, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf64, #rows> -> tensor<32x32xf64, #columns>
  %s = tile.convert_layout %u : tensor<32x32xf64, #rows> -> tensor<32x32xf64, #columns>
  return
}

// CHECK-LABEL: @small
// CHECK-COUNT-2: tile.alloc
func.func @small(%t: tensor<32x32xf32, #rows>, %u: tensor<32x32xf32, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #columns>
  %s = tile.convert_layout %u : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #columns>
  return
}

// CHECK-LABEL: @other_kind_or_block
// CHECK-COUNT-3: tile.alloc
func.func @other_kind_or_block(%t: tensor<32x32xf64, #rows>, %c: i1) {
  scf.if %c {
    %r = tile.convert_layout %t : tensor<32x32xf64, #rows> -> tensor<32x32xf64, #columns>
  }
  %s = tile.convert_layout %t : tensor<32x32xf64, #rows> -> tensor<32x32xf64, #columns>
  %u = tile.convert_layout %s : tensor<32x32xf64, #columns> -> tensor<32x32xf64, #rows>
  return
}

// With share_query, the two fp8 terms of a decode's Q are such a pair.
// RUN: mla-opt %inputs/decode.mlir --mlir-print-ir-after=tile-exchange-layouts -o /dev/null \
// RUN:   --mla-pipeline="target=gfx950 schedule=share_query=1,fp8_scores=1" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=QUERY --implicit-check-not="tile.alloc : !tile.shared<tensor<16x512x"
// QUERY: %[[BUFFER:.+]] = tile.alloc : !tile.shared<tensor<16x512xf8E4M3FN>>
// QUERY: tile.local_store %{{.+}}, %[[BUFFER]] {agreed} :
// QUERY: tile.local_load %[[BUFFER]] :
// QUERY: tile.local_store %{{.+}}, %[[BUFFER]] {agreed} :
// QUERY: tile.local_load %[[BUFFER]] :
