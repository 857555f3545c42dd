// The tile dialect's roles, pipes and synchronization.

#ifndef MLA_TILE_SYNC_OPS_TD
#define MLA_TILE_SYNC_OPS_TD

include "mla/Dialect/Tile/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// Roles
//===----------------------------------------------------------------------===//

def Tile_WarpSpecializeOp : Tile_Op<"warp_specialize", [RecursiveMemoryEffects, NoRegionArguments,
    SingleBlock, NoTerminator, HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Splits the workgroup into roles, which run at the same time";
  let description = [{
    It ends the kernel, and holds a `tile.role` for each. They may use the scalars, buffers and
    pipes from before it, and data passes between them only through pipes. Every wave runs what comes
    before it; those beyond the kernel's `tile.waves` repeat the work of the first ones.

    ```mlir
    tile.warp_specialize {
      tile.role <"producer", waves = 1, registers = 24> { tile.commit %kv : !pipe }
      tile.role <"consumer", waves = 8, registers = 240> { tile.release %kv : !pipe }
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$roles);
  let assemblyFormat = "$roles attr-dict";
  let hasRegionVerifier = 1;
}

def Tile_RoleOp : Tile_Op<"role", [RecursiveMemoryEffects, NoRegionArguments,
    SingleBlockImplicitTerminator<"YieldOp">, HasParent<"WarpSpecializeOp">]> {
  let summary = "The program of one role";
  let description = [{
    Its layouts, its barriers and its leader are those of its own waves.

    ```mlir
    tile.role <"producer", waves = 4> { tile.commit %kv : !pipe }
    ```
  }];
  let arguments = (ins Tile_RoleAttr:$role);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$role $region attr-dict";
}

def Tile_HandoffOp : Tile_Op<"handoff", [NoMemoryEffect]> {
  let summary = "Tiles that another role computes, as buffers in shared memory";
  let description = [{
    `tile-specialize-warps` leaves them, and all that they need, to `role`, or with none to the
    kernel's own waves. It passes them to the roles that use them through a pipe of `slots`. A `late`
    one stands directly in an `scf.for`, and is committed in the next iteration, as that role's
    products end: the products that it starts then fill the time in which that role works on its
    results.

    ```mlir
    %slot = tile.handoff %p : tensor<64x64xbf16> {role = #scores, slots = 2 : i32}
        -> !tile.shared<tensor<64x64xbf16>>
    ```
  }];
  let arguments = (ins Variadic<Tile_Any>:$tiles, OptionalAttr<Tile_RoleAttr>:$role,
                       Tile_Depth:$slots, UnitAttr:$late);
  let results = (outs Variadic<Tile_Slot>:$buffers);
  let assemblyFormat = "$tiles `:` type($tiles) attr-dict `->` qualified(type($buffers))";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Pipes
//===----------------------------------------------------------------------===//

def Tile_PipeOp : Tile_Op<"pipe"> {
  let summary = "An empty pipe of `depth` slots";
  let description = [{
    One role fills its slots in turn, and the same role, or each of some others, reads them all in
    that order. A `staged` pipe stays within a role, and has two: one is in registers, and can be
    acquired again once it has been waited for.

    ```mlir
    %kv = tile.pipe depth 4 : !tile.pipe<tensor<64x512xf8E4M3FN>>
    ```
  }];
  let arguments = (ins Tile_Depth:$depth, UnitAttr:$staged);
  let results = (outs Res<Tile_PipeType, "", [MemAlloc]>:$result);
  let assemblyFormat = "`depth` $depth attr-dict `:` qualified(type($result))";
}

class Tile_PipeEndOp<string mnemonic, list<Trait> traits = []> : Tile_Op<mnemonic, traits> {
  let arguments = (ins Tile_PipeType:$pipe);
  let assemblyFormat = "$pipe attr-dict `:` qualified(type($pipe))";
}

class Tile_PipeSlotOp<string mnemonic> : Tile_PipeEndOp<mnemonic, [RangedTypesMatchWith<
    "it gives the pipe's buffers", "pipe", "buffers",
    "::llvm::cast<::mla::tile::PipeType>($_self).getBuffers()">]> {
  let results = (outs Variadic<Tile_Slot>:$buffers);
}

def Tile_AcquireOp : Tile_PipeSlotOp<"acquire"> {
  let summary = "The next slot to commit, once every reader has released what it held";
  let description = [{
    ```mlir
    %slot = tile.acquire %kv : !tile.pipe<tensor<64x512xf8E4M3FN>>
    ```
  }];
}

def Tile_CommitOp : Tile_PipeEndOp<"commit"> {
  let summary = "Passes the acquired slot on, as soon as the copies into it have landed";
  let description = [{
    ```mlir
    tile.commit %kv : !tile.pipe<tensor<64x512xf8E4M3FN>>
    ```
  }];
}

def Tile_WaitOp : Tile_PipeSlotOp<"wait"> {
  let summary = "The next slot to release, once it has been committed and is complete";
  let description = [{
    Within one role, copies may be left out at the end of a walk. `filled` then says how many of
    the slots after this one have theirs, for chips that count instructions.

    ```mlir
    %k = tile.wait %kv : !tile.pipe<tensor<64x512xf8E4M3FN>>
    ```
  }];
  let arguments = (ins Tile_PipeType:$pipe, Optional<I32>:$filled);
  let assemblyFormat = "$pipe (`filled` $filled^)? attr-dict `:` qualified(type($pipe))";
}

def Tile_ReleaseOp : Tile_PipeEndOp<"release"> {
  let summary = "Gives back the slot that was waited for";
  let description = [{
    ```mlir
    tile.release %kv : !tile.pipe<tensor<64x512xf8E4M3FN>>
    ```
  }];
}

//===----------------------------------------------------------------------===//
// What pipes are lowered to
//===----------------------------------------------------------------------===//

def Tile_CommitCopiesOp : Tile_Op<"commit_copies"> {
  let summary = "Closes a group of `tile.async_copy`, which may be empty";
  let description = [{
    ```mlir
    tile.commit_copies
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_AwaitCopiesOp : Tile_Op<"await_copies"> {
  let summary = "Waits for this wave's copies in all but the newest `groups` groups";
  let description = [{
    For chips that count instructions: `filled` of those newest groups, or all if that is more, are
    not empty, and in each of them every wave issued at least `copies` instructions.

    ```mlir
    tile.await_copies groups 2 filled %n copies 9
    ```
  }];
  let arguments = (ins Tile_Count:$groups, I32:$filled, Tile_Count:$copies);
  let assemblyFormat = "`groups` $groups `filled` $filled `copies` $copies attr-dict";
}

def Tile_MbarriersOp : Tile_Op<"mbarriers"> {
  let summary = "Sets up `count` mbarriers, each in phase 0, for use after the next barrier";
  let description = [{
    A phase ends when so many `arrivals` have come, and all the bytes that they announced.

    ```mlir
    %full = tile.mbarriers 4 arrivals 1
    ```
  }];
  let arguments = (ins Tile_Depth:$count, Tile_Positive:$arrivals, OptionalAttr<Tile_Count>:$address);
  let results = (outs Tile_Mbarriers:$result);
  let assemblyFormat = "$count `arrivals` $arrivals attr-dict";
}

def Tile_MbarrierArriveOp : Tile_Op<"mbarrier_arrive"> {
  let summary = "Each wave arrives once, after its accesses to shared memory";
  let description = [{
    The role also announces `bytes` of `tile.tma_copy`. With `each_thread`, each thread arrives
    instead. So it does with `copies`, when all of its `tile.async_copy` so far have landed.

    ```mlir
    tile.mbarrier_arrive %full[%i] {bytes = 36864 : i32}
    ```
  }];
  let arguments = (ins Tile_Mbarriers:$barriers, I32:$index,
                       DefaultValuedAttr<Tile_Count, "0">:$bytes, UnitAttr:$copies,
                       UnitAttr:$each_thread);
  let assemblyFormat = "$barriers `[` $index `]` attr-dict";
}

def Tile_MbarrierWaitOp : Tile_Op<"mbarrier_wait"> {
  let summary = "Waits until an mbarrier is not in a phase of that parity";
  let description = [{
    ```mlir
    tile.mbarrier_wait %full[%i] parity %p
    ```
  }];
  let arguments = (ins Tile_Mbarriers:$barriers, I32:$index, I32:$parity);
  let assemblyFormat = "$barriers `[` $index `]` `parity` $parity attr-dict";
}

//===----------------------------------------------------------------------===//
// Barriers and fences
//===----------------------------------------------------------------------===//

def Tile_BarrierOp : Tile_Op<"barrier"> {
  let summary = "Orders the accesses to shared memory of the workgroup, or of the role that it is in";
  let description = [{
    Copies stay in flight. With `global` it orders stores to global memory too, so that a release
    by the leader covers those of all waves. With `all_roles` it meets such a barrier in every role.

    ```mlir
    tile.barrier global
    ```
  }];
  let arguments = (ins UnitAttr:$global, UnitAttr:$all_roles);
  let assemblyFormat = "(`global` $global^)? (`all_roles` $all_roles^)? attr-dict";
}

def Tile_VoteOp : Tile_Op<"vote"> {
  let summary = "A `tile.barrier` that tells whether the condition holds in any wave";
  let description = [{
    ```mlir
    %any = tile.vote %grew
    ```
  }];
  let arguments = (ins I1:$condition);
  let results = (outs I1:$result);
  let assemblyFormat = "$condition attr-dict";
}

def Tile_LeaderOp : Tile_Op<"leader", [RecursiveMemoryEffects, NoRegionArguments,
                                       SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs scalar code in the first thread of the workgroup, or of its role";
  let description = [{
    Only that thread has the results. They reach the others through a `tile.local_store`.

    ```mlir
    %ticket = tile.leader -> i64 {
      %old = tile.atomic add %counter, %one
      tile.yield %old : i64
    }
    ```
  }];
  let results = (outs Variadic<AnySignlessInteger>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` type($results)^)? $region attr-dict";
  let hasRegionVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ParentOneOf<["LeaderOp", "RoleOp"]>]> {
  let summary = "Ends a `tile.role`, or gives a `tile.leader` its results";
  let description = [{
    ```mlir
    tile.yield %old : i64
    ```
  }];
  let arguments = (ins Variadic<AnySignlessInteger>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{}]>];
}

def Tile_AtomicOp : Tile_Op<"atomic"> {
  let summary = "A relaxed atomic access that the whole device sees";
  let description = [{
    It gives the old value.

    ```mlir
    %old = tile.atomic add %counter, %one
    ```
  }];
  let arguments = (ins Tile_AtomicKind:$kind, Tile_Pointer:$address, Optional<I64>:$value);
  let results = (outs I64:$result);
  let assemblyFormat = "$kind $address (`,` $value^)? attr-dict";
  let hasVerifier = 1;
}

def Tile_FenceOp : Tile_Op<"fence"> {
  let summary = "Orders memory between workgroups, or for the matrix units";
  let description = [{
    `release` and `acquire` go with the atomics by which workgroups hand data over. `die` stands
    for either, and leaves the caches alone: it orders atomics, and stores that workgroups on the
    same die then read by `coherent` loads. `operands` lets asynchronous products see what ordinary
    stores and copies have put into shared memory.

    ```mlir
    tile.fence release
    ```
  }];
  let arguments = (ins Tile_FenceKind:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Tile_AwaitPreviousOp : Tile_Op<"await_previous"> {
  let summary = "Waits until the stream's previous kernel has ended, and its writes can be seen";
  let description = [{
    Under programmatic dependent launch a kernel touches no global memory before it.

    ```mlir
    tile.await_previous
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_AdmitNextOp : Tile_Op<"admit_next"> {
  let summary = "Programmatic dependent launch: lets the stream's next kernel start, once every workgroup has said so or ended";
  let description = [{
    ```mlir
    tile.admit_next
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_PauseOp : Tile_Op<"pause"> {
  let summary = "Yields to other waves, in a loop that polls";
  let description = [{
    ```mlir
    tile.pause
    ```
  }];
  let assemblyFormat = "attr-dict";
}

#endif // MLA_TILE_SYNC_OPS_TD
