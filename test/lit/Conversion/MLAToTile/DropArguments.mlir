// RUN: mla-opt %s --mla-drop-arguments | FileCheck %s

// Unused arguments go, and the wide ones move to the front with their names.
// CHECK: @kernel(%[[P:.+]]: !llvm.ptr<1> {tile.name = "p"}, %[[WIDE:.+]]: i64 {tile.name = "wide"},
// CHECK-SAME: %[[NARROW:.+]]: i32 {tile.name = "narrow"})
func.func @kernel(%unused: memref<?xf32> {tile.name = "unused"}, %narrow: i32 {tile.name = "narrow"},
                  %p: !llvm.ptr<1> {tile.name = "p"}, %wide: i64 {tile.name = "wide"}) {
  // CHECK: arith.extui %[[NARROW]]
  %0 = arith.extui %narrow : i32 to i64
  // CHECK: llvm.getelementptr %[[P]][%[[WIDE]]]
  %1 = llvm.getelementptr %p[%wide] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
  return
}

// CHECK: @declaration(i32)
func.func private @declaration(i32)

// Under preload, those that are used first lead, as far as 14 words go.
// CHECK: @preloaded(%{{[^:]+}}: i64 {llvm.inreg, tile.name = "f"},
// CHECK-SAME: i64 {llvm.inreg, tile.name = "a"}, %{{[^:]+}}: i32 {llvm.inreg, tile.name = "n"},
// CHECK-SAME: i64 {tile.name = "late"})
func.func @preloaded(%late: i64 {tile.name = "late"}, %a: i64 {tile.name = "a"}, %b: i64 {tile.name = "b"},
                     %c: i64 {tile.name = "c"}, %d: i64 {tile.name = "d"}, %e: i64 {tile.name = "e"},
                     %f: i64 {tile.name = "f"}, %n: i32 {tile.name = "n"})
    attributes {mla.schedule = #mla.schedule<preload = 1>} {
  %0 = arith.extui %n : i32 to i64
  %1 = arith.addi %f, %e : i64
  %2 = arith.addi %d, %c : i64
  %3 = arith.addi %b, %a : i64
  %4 = arith.addi %3, %late : i64
  return
}
