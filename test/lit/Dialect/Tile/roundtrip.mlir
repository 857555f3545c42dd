// RUN: mla-opt %s | mla-opt | FileCheck %s
// RUN: mla-opt %s --mlir-print-op-generic | mla-opt | FileCheck %s

// CHECK-DAG: #[[$A:.+]] = #tile.layout<reg = [1], lane = [2], wave = [0]>
// CHECK-DAG: #[[$B:.+]] = #tile.layout<reg = [], lane = [2, 1], wave = [0]>
// CHECK-DAG: #[[$TILING:.+]] = #tile.tiling<"mma.m16n8k16.f16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [8, 4, 2, 1], wave_m = [0], wave_n = [8], wave_k = [0]>
#a = #tile.layout<reg = [1], lane = [2], wave = [0]>
#b = #tile.layout<wave = [0], reg = [], lane = [2, 1]>
#tiling = #tile.tiling<"mma.m16n8k16.f16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [8, 4, 2, 1],
                       wave_m = [0], wave_n = [8], wave_k = [0]>

// CHECK-LABEL: @registers
func.func @registers(%f: tensor<4x4xf32>, %limit: tensor<4x1xf32>) {
  // CHECK: tile.workgroup_id 1
  %id = tile.workgroup_id 1
  // CHECK: tile.splat {{.+}} : tensor<1x1xi32>
  %one = tile.splat %id : tensor<1x1xi32>
  // CHECK: tile.extract {{.+}} : tensor<1x1xi32>
  %scalar = tile.extract %one : tensor<1x1xi32>
  // CHECK: tile.iota : tensor<4x1xi32>
  %iota = tile.iota : tensor<4x1xi32>
  // CHECK: tile.broadcast {{.+}} : tensor<4x1xi32> -> tensor<4x4xi32>
  %wide = tile.broadcast %iota : tensor<4x1xi32> -> tensor<4x4xi32>
  // CHECK: tile.reduce add {{.+}} : tensor<4x4xf32> -> tensor<4x1xf32>
  %sum = tile.reduce add %f : tensor<4x4xf32> -> tensor<4x1xf32>
  // CHECK: tile.reduce max {{.+}} : tensor<4x4xf32> -> tensor<1x4xf32>
  %max = tile.reduce max %f : tensor<4x4xf32> -> tensor<1x4xf32>
  // CHECK: tile.reshape {{.+}} : tensor<4x1xi32> -> tensor<1x4xi32>
  %row = tile.reshape %iota : tensor<4x1xi32> -> tensor<1x4xi32>
  // CHECK: tile.scan {{.+}} : tensor<1x4xi32>
  %ends = tile.scan %row : tensor<1x4xi32>
  // CHECK: %[[DIE:.+]] = tile.die_id
  %die = tile.die_id
  // CHECK: tile.extract %{{.+}}[%[[DIE]]] : tensor<1x4xi32>
  %end = tile.extract %ends[%die] : tensor<1x4xi32>
  // CHECK: %[[PART:.+]] = tile.slice %arg0[0, 2] : tensor<4x4xf32> -> tensor<4x2xf32>
  %part = tile.slice %f[0, 2] : tensor<4x4xf32> -> tensor<4x2xf32>
  // CHECK: tile.insert %[[PART]] into %arg0[0, 0] : tensor<4x2xf32> into tensor<4x4xf32>
  %whole = tile.insert %part into %f[0, 0] : tensor<4x2xf32> into tensor<4x4xf32>
  // CHECK: tile.any_above {{.+}} : tensor<4x4xf32>, tensor<4x1xf32>
  %any = tile.any_above %f, %limit : tensor<4x4xf32>, tensor<4x1xf32>
  // CHECK: tile.vote
  %all = tile.vote %any
  return
}

// CHECK-LABEL: @layouts
// CHECK-SAME: tile.target = #tile.target<"sm_90a">
func.func @layouts(%t: tensor<2x2xf32>, %u: tensor<2x2xf32, #a>, %x: tensor<16x16xf16>,
                   %c: tensor<16x16xf32>) attributes {tile.target = #tile.target<"sm_90a">} {
  // CHECK: tile.pin %arg0 : tensor<2x2xf32> to #[[$A]]
  %pinned = tile.pin %t : tensor<2x2xf32> to #a
  // CHECK: tile.convert_layout %arg1 : tensor<2x2xf32, #[[$A]]> -> tensor<2x2xf32, #[[$B]]>
  %moved = tile.convert_layout %u : tensor<2x2xf32, #a> -> tensor<2x2xf32, #b>
  // CHECK: tile.mma %arg2, %arg2, %arg3 {tiling = #[[$TILING]], transposed}
  %d = tile.mma %x, %x, %c {tiling = #tiling, transposed}
    : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32>
  return
}

// CHECK-LABEL: @memory
func.func @memory(%p: !llvm.ptr<1>, %o: tensor<4x1xi64>, %m: tensor<4x1xi1>, %i: i32, %valid: i1) {
  // CHECK: tile.read {{.+}} mask {{.+}} : i32
  %n = tile.read %p mask %valid : i32
  // CHECK: tile.load %arg0[%arg1 : tensor<4x1xi64>] mask %arg2 : tensor<4x1xi1> rows %
  // CHECK: {alignment = 4 : i32, constant, width = 48 : i32} -> tensor<4x64xf16>
  %t = tile.load %p[%o : tensor<4x1xi64>] mask %m : tensor<4x1xi1> rows %n
      {alignment = 4 : i32, constant, width = 48 : i32} -> tensor<4x64xf16>
  // CHECK: tile.store {{.+}} : tensor<4x64xf16> to {{.+}}[{{.+}} : tensor<4x1xi64>]
  tile.store %t : tensor<4x64xf16> to %p[%o : tensor<4x1xi64>]
  // CHECK: tile.fetch {{.+}}[{{.+}} : tensor<4x1xi64>] rows {{.+}} -> !tile.shared<tensor<4x64xf16>>
  %fetched = tile.fetch %p[%o : tensor<4x1xi64>] rows %n -> !tile.shared<tensor<4x64xf16>>
  // CHECK: tile.alloc {ring} : !tile.shared<tensor<4x64xf16>, slots = 4>
  %ring = tile.alloc {ring} : !tile.shared<tensor<4x64xf16>, slots = 4>
  // CHECK: %[[SLOT:.+]] = tile.slot %{{.+}}[%arg3]
  %slot = tile.slot %ring[%i] : !tile.shared<tensor<4x64xf16>, slots = 4>
  // CHECK: tile.async_copy {{.+}}[{{.+}} : tensor<4x1xi64>] to %[[SLOT]]
  tile.async_copy %p[%o : tensor<4x1xi64>] to %slot : !tile.shared<tensor<4x64xf16>>
  // CHECK: tile.commit_copies
  tile.commit_copies
  // CHECK: tile.await_copies groups 2 filled {{.+}} copies 9
  tile.await_copies groups 2 filled %i copies 9
  // CHECK: tile.subview %[[SLOT]][0, 32]
  %half = tile.subview %slot[0, 32] : !tile.shared<tensor<4x64xf16>> -> !tile.shared<tensor<4x32xf16>>
  // CHECK: tile.local_load %[[SLOT]]
  %u = tile.local_load %slot : !tile.shared<tensor<4x64xf16>> -> tensor<4x64xf16>
  // CHECK: tile.local_store %{{.+}}, %[[SLOT]]
  tile.local_store %u, %slot : tensor<4x64xf16> -> !tile.shared<tensor<4x64xf16>>
  // CHECK: tile.alloc {address = 64 : i32} : !tile.shared<tensor<2x2xf32>, layout = #swizzle>
  %placed = tile.alloc {address = 64 : i32}
      : !tile.shared<tensor<2x2xf32>, layout = #tile.swizzle<order = [2, 1], masks = [0, 1]>>
  // CHECK: tile.lookahead %arg4
  %soon = tile.lookahead %valid
  return
}

// CHECK-LABEL: @synchronization
func.func @synchronization(%p: !llvm.ptr<1>, %v: i64) {
  // CHECK: tile.barrier{{$}}
  tile.barrier
  // CHECK: tile.barrier global
  tile.barrier global
  // CHECK: tile.barrier all_roles
  tile.barrier all_roles
  // CHECK: tile.await_previous
  tile.await_previous
  // CHECK: tile.admit_next
  tile.admit_next
  // CHECK: tile.leader -> i64 {
  // CHECK: tile.fence release
  // CHECK: %[[OLD:.+]] = tile.atomic add %arg0, %arg1
  // CHECK: tile.pause
  // CHECK: tile.atomic load %arg0
  // CHECK: tile.atomic exchange %arg0, %
  // CHECK: tile.fence acquire
  // CHECK: tile.yield %[[OLD]] : i64
  %old = tile.leader -> i64 {
    tile.fence release
    %a = tile.atomic add %p, %v
    tile.pause
    %b = tile.atomic load %p
    %c = tile.atomic exchange %p, %b
    tile.fence acquire
    tile.yield %a : i64
  }
  return
}

// CHECK-LABEL: @scaled
func.func @scaled(%a: tensor<16x128xf8E4M3FN>, %b: tensor<16x128xf4E2M1FN>,
                  %c: tensor<16x16xf32>, %s: tensor<16x4xf8E8M0FNU>) {
  // CHECK: tile.mma %arg0, %arg1, %arg2 scales %arg3 : tensor<16x4xf8E8M0FNU> {transposed}
  %d = tile.mma %a, %b, %c scales %s : tensor<16x4xf8E8M0FNU> {transposed}
      : tensor<16x128xf8E4M3FN>, tensor<16x128xf4E2M1FN> -> tensor<16x16xf32>
  return
}

!slot = !tile.shared<tensor<64x64xbf16>>
!pipe = !tile.pipe<tensor<64x64xbf16>>
#producer = #tile.role<"producer", waves = 1, registers = 24>

// CHECK-LABEL: @named_roles
func.func @named_roles(%p: !llvm.ptr<1>, %n: i32, %s: i64, %i: tensor<1x1xi32>, %t: tensor<64x64xbf16>) {
  // CHECK: %[[MAP:.+]] = tile.tensor_map %arg0, %arg1, %arg2, %arg2 {box_rows = 64 : i32,
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 64 : i32}
  // CHECK: tile.tma_fetch %[[MAP]][%arg3, %arg3] rows %arg3 : tensor<1x1xi32>
  // CHECK-SAME: {role = #tile.role<"producer", waves = 1, registers = 24>}
  %k = tile.tma_fetch %map[%i, %i] rows %i : tensor<1x1xi32> {role = #producer} -> !slot
  // CHECK: tile.handoff %arg4 : tensor<64x64xbf16> {role = {{.+}}, slots = 2 : i32} -> !tile.shared<
  %h = tile.handoff %t : tensor<64x64xbf16> {role = #producer, slots = 2 : i32} -> !slot
  // CHECK: %[[FULL:.+]] = tile.mbarriers 4 arrivals 1
  %full = tile.mbarriers 4 arrivals 1
  // CHECK: tile.tma_copy %[[MAP]]{{.+}} signal %[[FULL]][%arg1]
  tile.tma_copy %map[%i, %i] rows %i : tensor<1x1xi32> to %k signal %full[%n] : !slot
  // CHECK: tile.mbarrier_arrive %[[FULL]][%arg1] {bytes = 8192 : i32}
  tile.mbarrier_arrive %full[%n] {bytes = 8192 : i32}
  // CHECK: tile.mbarrier_wait %[[FULL]][%arg1] parity %arg1
  tile.mbarrier_wait %full[%n] parity %n
  return
}

// CHECK-LABEL: @roles
func.func @roles() {
  // CHECK: %[[PIPE:.+]] = tile.pipe depth 4 : !tile.pipe<tensor<64x64xbf16>>
  %pipe = tile.pipe depth 4 : !pipe
  // CHECK: tile.warp_specialize {
  tile.warp_specialize {
    // CHECK: tile.role <"producer", waves = 1, registers = 24> {
    tile.role #producer {
      // CHECK: tile.acquire %[[PIPE]]
      %slot = tile.acquire %pipe : !pipe
      // CHECK: tile.commit %[[PIPE]]
      tile.commit %pipe : !pipe
    }
    // CHECK: tile.role <"consumer", waves = 4> {
    tile.role <"consumer", waves = 4> {
      %c = arith.constant dense<0.0> : tensor<64x64xf32>
      // CHECK: %[[SLOT:.+]] = tile.wait %[[PIPE]]
      %slot = tile.wait %pipe : !pipe
      // CHECK: %[[D:.+]] = tile.async_mma %[[SLOT]], %[[SLOT]], %{{.+}} {transposed}
      %d = tile.async_mma %slot, %slot, %c {transposed} : !slot, !slot -> tensor<64x64xf32>
      // CHECK: tile.mma_wait pending 0, %[[D]] : tensor<64x64xf32>
      %e = tile.mma_wait pending 0, %d : tensor<64x64xf32>
      // CHECK: tile.release %[[PIPE]]
      tile.release %pipe : !pipe
    }
  }
  return
}
