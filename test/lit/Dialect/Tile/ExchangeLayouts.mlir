// RUN: mla-opt %s --tile-exchange-layouts --allow-unregistered-dialect | FileCheck %s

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
  "test.use"(%r) : (tensor<32x32xf32, #columns>) -> ()
  return
}

// Shared memory has no address for less than a byte.
// CHECK-LABEL: @narrow
// CHECK: tile.alloc : !tile.shared<tensor<32x32xi8>>
// CHECK: arith.trunci {{.+}} to tensor<32x32xi1,
func.func @narrow(%t: tensor<32x32xi1, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xi1, #rows> -> tensor<32x32xi1, #columns>
  "test.use"(%r) : (tensor<32x32xi1, #columns>) -> ()
  return
}

// CHECK-LABEL: @within_threads
// CHECK-NOT: tile.alloc
// CHECK: tile.convert_layout
func.func @within_threads(%t: tensor<32x32xf32, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #reversed>
  "test.use"(%r) : (tensor<32x32xf32, #reversed>) -> ()
  return
}

// Small exchanges are stored as soon as their tiles are ready, so that they can share a barrier.
// CHECK-LABEL: @small
// CHECK-COUNT-2: tile.local_store
// CHECK-COUNT-2: tile.local_load
func.func @small(%t: tensor<32x32xf32, #rows>, %u: tensor<32x32xf32, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #columns>
  "test.use"(%r) : (tensor<32x32xf32, #columns>) -> ()
  %s = tile.convert_layout %u : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #columns>
  "test.use"(%s) : (tensor<32x32xf32, #columns>) -> ()
  return
}

// A large one goes in pieces, each of which is read before the next is stored.
#tall_rows = #tile.layout<reg = [1, 2, 4, 8, 16, 1024, 2048], lane = [32, 64, 128, 256, 512], wave = []>
#tall_columns = #tile.layout<reg = [32, 64, 128, 256, 512, 1024, 2048], lane = [1, 2, 4, 8, 16], wave = []>
// CHECK-LABEL: @large
// CHECK: tile.local_store {{.+}} -> !tile.shared<tensor<64x32xf64>>
// CHECK: tile.local_load
// CHECK: tile.local_store {{.+}} -> !tile.shared<tensor<64x32xf64>>
// CHECK: tile.local_load
// CHECK: tile.insert {{.+}}[64, 0]
func.func @large(%t: tensor<128x32xf64, #tall_rows>) {
  %r = tile.convert_layout %t : tensor<128x32xf64, #tall_rows> -> tensor<128x32xf64, #tall_columns>
  "test.use"(%r) : (tensor<128x32xf64, #tall_columns>) -> ()
  return
}

// CHECK-LABEL: @unused
// CHECK-NEXT: return
func.func @unused(%t: tensor<32x32xf32, #rows>) {
  %r = tile.convert_layout %t : tensor<32x32xf32, #rows> -> tensor<32x32xf32, #columns>
  return
}
