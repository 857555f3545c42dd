// Every wait that the pass inserts is listed.
// RUN: mla-opt %s --tile-await-products | FileCheck %s --implicit-check-not=tile.mma_wait

!slot = !tile.shared<tensor<64x64xbf16>>
!pipe = !tile.pipe<tensor<64x64xbf16>>
!sum = tensor<64x64xf32>

// A product may take the sum of another with no wait. Any other use waits, but not for later products.
// CHECK-LABEL: @sums
// CHECK: tile.async_mma
// CHECK-NEXT: %[[SECOND:.+]] = tile.async_mma
// CHECK-NEXT: %[[THIRD:.+]] = tile.async_mma
// CHECK-NEXT: %[[DONE:.+]] = tile.mma_wait pending 1, %[[SECOND]]
// CHECK-NEXT: arith.negf %[[DONE]]
// CHECK-NEXT: tile.mma_wait pending 0
// CHECK-NEXT: return
func.func @sums(%b: !slot, %c: !sum) {
  %first = tile.async_mma %b, %b, %c : !slot, !slot -> !sum
  %second = tile.async_mma %b, %b, %first : !slot, !slot -> !sum
  %third = tile.async_mma %b, %b, %c : !slot, !slot -> !sum
  %negated = arith.negf %second : !sum
  return
}

// A running product holds its operand's registers, so only `pending` of them run while the next is made.
// CHECK-LABEL: @registers
// CHECK-COUNT-2: tile.async_mma
// CHECK-NEXT: tile.mma_wait pending 1
// CHECK-NEXT: math.absf
// CHECK: tile.mma_wait pending 0
func.func @registers(%x: tensor<64x64xbf16>, %b: !slot, %c: !sum) {
  %first = tile.async_mma %x, %b, %c : tensor<64x64xbf16>, !slot -> !sum
  %y = arith.negf %x : tensor<64x64xbf16>
  %second = tile.async_mma %y, %b, %first : tensor<64x64xbf16>, !slot -> !sum
  %z = math.absf %x : tensor<64x64xbf16>
  %third = tile.async_mma %z, %b, %second : tensor<64x64xbf16>, !slot -> !sum
  return
}

// CHECK-LABEL: @overwritten
// CHECK: tile.mma_wait pending 0
// CHECK-NEXT: tile.local_store
func.func @overwritten(%x: tensor<64x64xbf16>, %b: !slot, %c: !sum) {
  %d = tile.async_mma %b, %b, %c : !slot, !slot -> !sum
  tile.local_store %x, %b : tensor<64x64xbf16> -> !slot
  return
}

// Each slot is released as soon as its last read has ended.
// CHECK-LABEL: @released
// CHECK: tile.local_load
// CHECK-NEXT: tile.release %arg0
// CHECK: %[[DONE:.+]] = tile.mma_wait pending 0
// CHECK-NEXT: tile.release %arg1
// CHECK-NEXT: arith.negf %[[DONE]]
func.func @released(%left: !pipe, %right: !pipe, %c: !sum) {
  %slot = tile.wait %left : !pipe
  %a = tile.local_load %slot : !slot -> tensor<64x64xbf16>
  %b = tile.wait %right : !pipe
  %d = tile.async_mma %a, %b, %c : tensor<64x64xbf16>, !slot -> !sum
  %negated = arith.negf %d : !sum
  tile.release %left : !pipe
  tile.release %right : !pipe
  return
}

// A sum that has another use cannot be added to in place while it runs.
// CHECK-LABEL: @forked
// CHECK: %[[DONE:.+]] = tile.mma_wait pending 0
// CHECK-COUNT-2: tile.async_mma %arg0, %arg0, %[[DONE]]
// CHECK: tile.mma_wait
func.func @forked(%b: !slot, %c: !sum) {
  %first = tile.async_mma %b, %b, %c : !slot, !slot -> !sum
  %left = tile.async_mma %b, %b, %first : !slot, !slot -> !sum
  %right = tile.async_mma %b, %b, %first : !slot, !slot -> !sum
  return
}

// A second wait gives the same slot, so a read through the first one counts too.
// CHECK-LABEL: @waited_twice
// CHECK: tile.local_load
// CHECK-NEXT: tile.release
func.func @waited_twice(%pipe: !pipe) {
  %slot = tile.wait %pipe : !pipe
  %again = tile.wait %pipe : !pipe
  %a = tile.local_load %slot : !slot -> tensor<64x64xbf16>
  tile.release %pipe : !pipe
  return
}
