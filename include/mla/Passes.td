#ifndef MLA_PASSES_TD
#define MLA_PASSES_TD

include "mlir/Pass/PassBase.td"

class KernelPass<string flag, string brief> : Pass<flag, "::mlir::func::FuncOp"> {
  let summary = brief;
  let dependentDialects = ["::mla::tile::TileDialect"];
}

//===----------------------------------------------------------------------===//
// Within mla
//===----------------------------------------------------------------------===//

def SelectSchedule : KernelPass<"mla-select-schedule", "Attach the target and a schedule"> {
  let description = [{
    Takes the kernel's own `mla.schedule` if it has one, else the cost model's choice, and then
    applies the overrides. A tuning table reaches it as overrides. It refuses a schedule that the
    target or the precision does not allow, so the later passes may rely on theirs. It also names
    the arguments by their roles, for the runtime.
  }];
  let options = [
    Option<"target", "target", "std::string", "", "gfx950, gfx942 or sm_90a">,
    Option<"schedule", "schedule", "std::string", "", "Overrides, as name=value,name=value">,
    Option<"batch", "batch", "int", "0", "The usual number of sequences; 0 if unknown">,
    Option<"length", "kv-len", "int", "0", "Their usual length; 0 if unknown">
  ];
}

def SplitKV : Pass<"mla-split-kv", "::mlir::ModuleOp"> {
  let summary = "Split-KV: give each workgroup a range of tiles";
  let dependentDialects = ["::mla::tile::TileDialect"];
  let description = [{
    Replaces `mla.decode` by an `mla.problem` and one workgroup's loop over its range of all tiles.
    Only the first and last sequences of a range can have splits in other workgroups. Those two are
    published and merged, and the others are stored directly. Partials are normalized and carry their
    LSE, so their merge is the softmax over all of the tokens, wherever the cuts fall. With
    `second_launch` the merge is a kernel of its own.
  }];
}

def TileSoftmax : KernelPass<"mla-tile-softmax", "Turn attention into a loop of online softmax"> {
  let description = [{
    Replaces `mla.attend` by a loop over each KV source's tiles, which carries a reference, a sum and
    an accumulator. A softmax does not change when one number is subtracted from all of a row's scores, so the
    reference may move as long as the sum and the accumulator are rescaled with it. Scales that are
    constant along a row are taken out of the products, and multiply the scores or the result once.
  }];
}

//===----------------------------------------------------------------------===//
// From mla to tile
//===----------------------------------------------------------------------===//

def LowerQuantize : KernelPass<"mla-lower-quantize", "Lower the reading and quantization of Q"> {
  let description = [{
    Loads Q in the layout in which it multiplies, or with `share_query` once for all waves, and
    splits it into terms of the keys' type (a hi/lo split). A row's own scale is a power of two, so dividing by it
    is exact, and it leaves room for the largest element to round up. Each further term holds the
    exact remainder of those before it, rounded.
  }];
}

def LowerPages : KernelPass<"mla-lower-pages", "Lower the reading and widening of the cache"> {
  let description = [{
    Turns `mla.load_page` into a `tile.fetch` of each token's row, or a `tile.tma_fetch` of boxes,
    and lowers `mla.dequantize`, `mla.scale` and the ops on holes. Positions in the page list are
    clamped. Rows past the length, and those whose index lies outside the cache, are zeros and are
    not read, so what an unowned slot holds cannot reach a product. Offsets of pages have 64 bits.
  }];
}

def LowerScores : KernelPass<"mla-lower-scores", "Lower Q times K to matrix products"> {
  let description = [{
    Gives each pair of a term of Q and a part of K a `tile.mma`. Waves may split the channels: a sum
    does not depend on the order of its terms, and their shares are added before the softmax. A
    block's f32 scale is the same for all of its channels, so it multiplies the block's sum.
  }];
}

def LowerSoftmax : KernelPass<"mla-lower-softmax", "Lower the mask and the online softmax"> {
  let description = [{
    The mask replaces scores by −inf and adds nothing to them, so it also stops a NaN. The reference
    moves only when a score would take its weight out of its type's range; any other reference gives
    the same quotient. It starts finite, so a row that sees no key keeps a sum of 0 and ends as
    zeros with an LSE of −inf. Waves that split a row vote, and so keep one reference. With
    `score_waves`, a `tile.handoff` takes the weights to the waves that do PV.
  }];
}

def LowerAccumulate : KernelPass<"mla-lower-accumulate", "Lower P times V to a matrix product"> {
  let description = [{
    Gives `mla.accumulate` a `tile.mma` in which the waves split V's columns, so that their results
    are disjoint. The tokens keep the order in which the scores left them: P and V take it from one
    tiling, and a sum does not depend on it.
  }];
}

def LowerMerge : KernelPass<"mla-lower-merge", "Lower the writing of results, and the split reduce"> {
  let description = [{
    Stores results, and merges the split-KV partials of a sequence by their LSE. They are added in the
    order of their numbers, so the bits do not depend on which workgroup merges them. Within one
    launch a workgroup reads them only after a release and an acquire on the sequence's counter, and
    waits only for workgroups that it has seen running, so the launch cannot deadlock. The counter
    lies in the workspace, and the first to come zeroes it.
  }];
}

def LowerMergeParts : KernelPass<"mla-lower-merge-parts", "Lower the merge of given partials"> {
  let description = [{
    Gives each row of `mla.merge_parts` to one workgroup, which adds its parts in the order of their
    numbers. A part whose LSE is infinite has no weight and is not read, so it may hold anything.
  }];
}

def LowerDeal : KernelPass<"mla-lower-deal", "Lower the tile scheduler (stream-K), and the reading of lengths"> {
  let description = [{
    With N tiles and W workgroups, range w starts at tile ⌊w · N ÷ W⌋. Every workgroup reads the
    same lengths and computes this in integers, so the ranges cover each tile once, and all agree on
    who has a split of a sequence, with no exchange. An empty sequence counts as one tile, so that
    its zeros are written. Whatever is read from the batch is clamped to the buffers' sizes.
  }];
}

def LowerAppend : KernelPass<"mla-lower-append", "Lower the writing of new tokens to the cache"> {
  let description = [{
    Stores each of a format's parts in turn, from the same list of parts that the decode reads by. A
    block's scale is chosen so that its largest magnitude fits the type. A token whose slot is
    negative or outside the cache is masked, and neither read nor written.
  }];
}

def LowerSweeps : KernelPass<"mla-lower-sweeps", "Lower the grid-stride loops over a flat buffer"> {
  let description = [{
    Lowers `mla.amax`, `mla.quantize_tensor` and `mla.stream`. The workgroups take chunks in turn,
    so each element is visited once on any grid, and only the last chunk needs a mask. A maximum
    does not depend on the order, so the scale is the same on any grid too.
  }];
}

def DropArguments : KernelPass<"mla-drop-arguments", "Drop the arguments that nothing uses now"> {
  let description = [{
    The lowerings add the pointers, sizes and strides that they need, and leave the memrefs, the
    cache and the batch unused. This drops the unused arguments, and puts those of 64 bits first.
    Under the schedule's `preload`, those that are used first come before all others, marked
    `llvm.inreg`. The runtime binds arguments by name, so none of this changes what the kernel is given.
  }];
}

//===----------------------------------------------------------------------===//
// Within tile
//===----------------------------------------------------------------------===//

def ShareOperands : KernelPass<"tile-share-operands", "Make warpgroups' products asynchronous"> {
  let description = [{
    Turns each `tile.mma` that names a warpgroup's instruction into `tile.async_mma`. An operand from
    a pipe is read where it lies, and any other gets a buffer. A tile never changes, so one store
    serves all its uses. An operand that stays in registers is cut into slices along k, each computed
    from slices of what it is made of. A `tile.async_mma` that names no tiling gets one, or becomes a
    `tile.mma` if no such instruction fits.
  }];
}

def SpecializeWarps : KernelPass<"tile-specialize-warps", "Warp specialization: give each role a program"> {
  let description = [{
    Each role that a fetch, a handoff or a `tile.role` attribute names gets a copy of the kernel, and
    keeps the effects that name it and what they need. Fetches and handoffs become pipes. All roles
    work out the same scalars from memory that the launch does not write, so they take the same
    paths, and meet each pipe's slots in the same order. It fails if a role needs data that another
    makes and does not hand off.
  }];
}

def AssignLayouts : KernelPass<"tile-assign-layouts", "Give every tile a register layout"> {
  let description = [{
    A product or a pin fixes a tile's layout, and elementwise ops, reductions and loops hand it on.
    Any other tile is computed again in each layout that a user wants, which is right because its op
    writes nothing and a read of memory that may change keeps its place. Where a user wants a fixed
    tile in another layout it gets a `tile.convert_layout`, as does a reduction across waves.
  }];
}

def AwaitProducts : KernelPass<"tile-await-products", "Place the waits for asynchronous products"> {
  let description = [{
    Puts a `tile.mma_wait` before each use of a product's sum, and before whatever may overwrite its
    operands, with the largest `pending` that covers it. Then it moves each `tile.release` up to the
    last read of its slot.
  }];
}

def PipelineLoops : KernelPass<"tile-pipeline-loops", "Software pipelining: run fetches ahead"> {
  let description = [{
    Turns the `tile.fetch` ops of a loop into copies into a pipe, which start `slots − 1` iterations
    early, and run on into the enclosing loop's next iteration. Fetches, and the indices that their
    addresses depend on, read memory that the launch does not write, so they may happen at any time.
    A loop with `staged` fetches is unrolled, with a pipe for each tile that waits in registers.

    In a loop with `tile.bursts = 2`, half of the first fetch starts only after the body's last branch.
    A `tile.async_copy` to such a part of a slot addresses the whole tile, and fills only that part.
    The pass marks its own branches with `tile.expect`, the value that their condition usually has.
  }];
}

def LowerPipes : KernelPass<"tile-lower-pipes", "Lower each pipe by what its ends are"> {
  let description = [{
    | ends | lowering |
    |---|---|
    | one role | a ring of slots, a counted wait for the copies, and a barrier |
    | one role, `staged` | tiles that the loops carry in registers, and one buffer |
    | several roles | a ring, and a full and an empty mbarrier for each slot, with a byte count for TMA |
    | two roles, on a chip without mbarriers | a ring, and one barrier of both for each slot |

    `--tile-form-rings` runs `tile-pipeline-loops` and this pass.
  }];
}

def ExchangeLayouts
    : KernelPass<"tile-exchange-layouts", "Pass tiles that change threads through shared memory"> {
  let description = [{
    Turns each `tile.convert_layout` that moves elements between threads into a store to a buffer of
    its own and a load from it. Nothing else uses that buffer, so the store may come as soon as its
    value is ready, and exchanges can share a barrier. A large one goes in pieces, whose buffers
    can take turns. `tile-insert-barriers` orders all of these accesses.
  }];
}

def AllocateShared : KernelPass<"tile-allocate-shared", "Place and swizzle the shared buffers"> {
  let description = [{
    Gives each buffer an address, and the order and swizzle under which its accesses meet the fewest
    bank conflicts, or those that matrix units and TMA require. Every access takes its addresses from
    them, so they change only the speed. Where they would not fit otherwise, large buffers whose lives
    do not meet share addresses. It fails if the buffers do not fit the target.
  }];
}

def InsertBarriers : KernelPass<"tile-insert-barriers", "Order the accesses to shared buffers"> {
  let description = [{
    Follows, over all paths and around loops, which buffers were read and written since the last
    barrier, and puts a barrier before each access that would conflict. Rings keep their own waits
    and barriers. It also places the fences for operands of asynchronous products, and the wait for
    the previous kernel. It fails on a barrier, an arrival or an asynchronous product in a branch or a
    loop that not all waves may take.
  }];
}

def CheckSync : KernelPass<"tile-check-sync", "Check waits, barriers and fences, with no GPU"> {
  let description = [{
    Plays two waves of each role through the kernel with vector clocks, and changes nothing. It fails
    on an access to shared memory that is not ordered with another, on a wait that never ends or can
    meet the wrong phase, on a missing fence, and on a sum that is used before its wait.

    It is a test and no proof. A loop with unknown bounds runs often enough to wrap every ring twice,
    once, and not at all, and an unknown condition takes its outcomes in turn. Scalars that are
    computed alike are equal, in any role. If the roles' paths depend on scalars that are computed in
    different ways, a fault is only a warning, as is a slot that is filled again before it has been
    read. Global memory is not checked.
  }];
}

//===----------------------------------------------------------------------===//
// From tile to one thread's code
//===----------------------------------------------------------------------===//

def ConvertTileToROCDL : Pass<"convert-tile-to-rocdl", "::mlir::ModuleOp"> {
  let summary = "Distribute the kernels for AMD targets to lanes, as ROCDL";
  let description = [{
    Rewrites the workgroup's program as one thread's: a tile becomes the registers that its layout
    gives that thread. LLVM is told that copies to LDS alias no other access, so it does not drain
    them. That is right because each `tile.await_copies` becomes a count of `vmcnt`: loads return in order,
    so a group has landed when no more instructions are outstanding than the later groups have.
  }];
  let dependentDialects = ["::mlir::ROCDL::ROCDLDialect", "::mla::tile::TileDialect"];
}

def ConvertTileToNVVM : Pass<"convert-tile-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Distribute the kernels for NVIDIA targets to lanes, as NVVM";
  let description = [{
    Rewrites the workgroup's program as one thread's: a tile becomes the registers that its layout
    gives that thread, and a role a range of warps. Each wait, fence and barrier becomes the
    instruction of that meaning. `math` ops are expanded in place, and need no device library.
  }];
  let dependentDialects = ["::mlir::NVVM::NVVMDialect", "::mla::tile::TileDialect"];
}

#endif // MLA_PASSES_TD
