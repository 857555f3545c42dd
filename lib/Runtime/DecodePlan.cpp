// The host's part of planning a decode: the grid and the memory. The kernel deals out the tokens.

#include "Checked.h"
#include "Operand.h"
#include "Overlap.h"
#include "mla/Runtime/Plan.h"

#include <atomic>
#include <bit>
#include <random>

namespace mla {
namespace {

/// Room for the widest cache row on either side of the address that an empty tensor is given.
constexpr size_t placeholderBytes = 8192;
/// Kernels find a row of a tree's mask, and a position in a shard, in 32 bits.
constexpr int64_t maxMaskStride = (1 << 23) - 1;
constexpr int maxRanks = 1024, maxInterleave = 1 << 14;

/// A number that no other call has, and that a workspace holds only if this call has put it there.
int64_t nextNonce() {
  // The step is odd, so no value repeats, and large, so that neighbours differ in all bytes.
  constexpr uint64_t step = 0x9e3779b97f4a7c15;
  static std::atomic<uint64_t> last = [] {
    std::random_device source;
    return std::uniform_int_distribution<uint64_t>()(source);
  }();
  return static_cast<int64_t>(last.fetch_add(step, std::memory_order_relaxed));
}

int inRange(const char *name, int value, int least, int most) {
  if (value < least || value > most)
    reject(name, " is ", value, "; it must be from ", least, " to ", most);
  return value;
}

/// A dense vector of indices or lengths, which is the `array` of a batch or a shard.
Operand listOperand(const KernelSpec &spec, const char *name, const mlac_tensor &tensor,
                    int64_t &wide, Property array, const char *form) {
  Operand list = indexOperand(spec, name, tensor, wide, wideBit(array));
  list.withoutUnitAxes(1).hasRank(1, form).isDense();
  return list;
}

void bindTable(const Operand &table, BatchArguments &batch) {
  batch.indices = table.hasRows(table.elementBytes).data;
  batch.indicesSize = table.size(1);
  batch.indicesStride = table.stride(0);
}

/// The arguments that give each query token its slots in one cache, with their names.
struct SparseTensors {
  const char *indicesName, *lengthsName;
  const mlac_tensor &indices, &lengths;
};

/// If Q has a batch axis, each of its sequences has so many `queries`; otherwise that is 0.
void bindSlots(const KernelSpec &spec, const SparseTensors &given, int64_t tokens, int64_t queries,
               BatchArguments &batch) {
  batch.size = tokens;
  batch.maxQueries = batch.tokensPerLength = 1;
  Operand table =
      indexOperand(spec, given.indicesName, given.indices, batch.wide, wideBit(Property::Indices));
  table.withoutUnitAxes(3).withTokens(2).hasRank(2, "[tokens, k]");
  bindTable(table.hasAtLeast(0, tokens, "the tokens of q"), batch);
  if (!isPresent(given.lengths))
    return;
  Operand lengths =
      indexOperand(spec, given.lengthsName, given.lengths, batch.wide, wideBit(Property::Lengths));
  if (queries > 0 && lengths.rank == 2 && lengths.size(1) == queries)
    lengths.withTokens(1);
  else if (queries > 0)
    batch.tokensPerLength = queries;
  lengths.withoutUnitAxes(1).hasRank(1, queries ? "[batch]" : "[tokens]").isDense();
  const char *meaning = batch.tokensPerLength > 1 ? "the batch" : "the tokens of q";
  batch.lengths = lengths.hasAtLeast(0, tokens / batch.tokensPerLength, meaning).data;
}

} // namespace

int evenGrid(int full, int64_t batch) {
  int least = full - full * 7 / 100;
  if (batch <= 0)
    return full;
  if (int parts = std::bit_floor(static_cast<unsigned>(full)); batch == 1 && parts >= least)
    return parts;
  if (batch <= full)
    return full - full % batch >= least ? full - full % batch : full;
  for (int grid = full; grid >= least; --grid)
    if (static_cast<uint32_t>(batch) % grid == 0)
      return grid;
  return full;
}

DecodePlan::DecodePlan(Context &context, const mlac_decode_desc &desc)
    : mlac_plan(context, specFor(desc, context.device().info().target), desc.flags),
      cache(CacheShape::of(spec)), extraCache(CacheShape::of(spec, /*isExtra=*/true)),
      ragged(desc.flags & MLAC_RAGGED_QUERIES),
      fixedGrid(desc.workgroups                       ? desc.workgroups
                : launcher.kernel().launch.workgroups ? launcher.fullGrid()
                                                      : 0) {
  // Fewer query tokens have fewer row blocks, and so may have a wider grid.
  const LaunchManifest &manifest = launcher.kernel().launch;
  size_t workgroups = 0;
  for (int queries = 1; queries <= spec.maxQueries; ++queries)
    workgroups = std::max<size_t>(workgroups, gridFor(queries, 0) * launcher.rowBlocks(queries));
  counterBytes = workgroups * manifest.counterBytesPerWorkgroup;
  workspaceSize = workgroups * manifest.scratchBytesPerWorkgroup + counterBytes;
  zeros = context.device().allocate(placeholderBytes);
  context.device().fill(zeros.get(), 0, placeholderBytes);
  describe(gridFor(spec.maxQueries, desc.batch_hint));
}

int DecodePlan::gridFor(int queries, int64_t batch) const {
  return fixedGrid ? fixedGrid : evenGrid(launcher.fullGrid(queries), batch);
}

void DecodePlan::bindQuery(const mlac_decode_args &args, KernelArguments &run) const {
  auto operandOf = [&](const char *name, const mlac_tensor &tensor, const char *form) {
    Operand part = typedOperand(name, tensor, dtypeOf(spec.inputType));
    part.withTokens(3).hasRank(3, form).hasSize(1, spec.heads, "the plan's heads");
    return part;
  };
  if (isPresent(args.q_rotary)) {
    Operand q = operandOf("q", args.q, "[tokens, heads, latent]");
    q.hasSize(2, spec.latent, "the plan's latent").hasRows(vectorAlignment).bindTo(run.q);
    Operand rotary = operandOf("q_rotary", args.q_rotary, "[tokens, heads, rotary]");
    rotary.hasSize(0, q.size(0), "the tokens of q").hasSize(2, spec.rotary, "the plan's rotary");
    if (spec.rotary > 0) {
      rotary.hasRows(vectorAlignment).bindTo(run.qRotary);
      if (launcher.takes(run, &run.q.data) && !launcher.takes(run, &run.qRotary.data))
        reject("q_rotary is given, but this kernel was compiled for a Q in one piece");
    }
  } else {
    Operand q = operandOf("q", args.q, "[tokens, heads, latent + rotary]");
    q.hasSize(2, spec.latent + spec.rotary, "the plan's latent + rotary").hasRows(vectorAlignment);
    q.bindTo(run.q);
    run.qRotary = run.q;
    run.qRotary.data = static_cast<char *>(q.data) + spec.latent * q.elementBytes;
  }
  if (isFp8(spec.inputType) || spec.staticScale) {
    bindScale("q_scale", args.q_scale, args.q_scale_value, run.qScale.data, run.qScale.value);
    checkScaleValue("q_scale", run, run.qScale.data, run.qScale.value);
  }
}

void DecodePlan::bindCaches(const mlac_decode_args &args, KernelArguments &run) const {
  bindCache(cache, {"kv", "kv_scale", args.kv, args.kv_scale, args.kv_scale_value}, run.kv);
  checkScaleValue("kv_scale", run, run.kv.scale, run.kv.scaleValue);
  if (spec.extraPageSize > 0)
    return bindCache(extraCache,
                     {"extra_kv", "extra_kv_scale", args.extra_kv, args.extra_kv_scale,
                      args.extra_kv_scale_value},
                     run.extraKv);
  requireAbsent(isPresent(args.extra_kv), "extra_kv", "extra_page_size");
  requireAbsent(isPresent(args.extra_indices), "extra_indices", "extra_page_size");
  requireAbsent(isPresent(args.extra_lengths), "extra_lengths", "extra_page_size");
}

void DecodePlan::bindSequences(const mlac_decode_args &args, KernelArguments &run) const {
  BatchArguments &batch = run.batch;
  auto list = [&](const char *name, const mlac_tensor &tensor, Property array, const char *form) {
    return listOperand(spec, name, tensor, batch.wide, array, form);
  };
  if (spec.indexing == Indexing::Sparse) {
    int64_t queries = args.q.rank == 4 ? args.q.shape[1] : 0;
    bindSlots(spec, {"indices", "lengths", args.indices, args.lengths}, run.q.size0, queries,
              batch);
    if (batch.tokensPerLength > 1 && launcher.takes(run, &batch.lengths) &&
        !launcher.takes(run, &batch.tokensPerLength))
      reject("lengths is [batch], but this kernel is of version 1 and needs [batch, queries]");
    if (spec.extraPageSize > 0)
      bindSlots(spec, {"extra_indices", "extra_lengths", args.extra_indices, args.extra_lengths},
                run.q.size0, queries, run.extraBatch);
    return;
  }
  if (spec.indexing == Indexing::BlockTable) {
    Operand lengths = list("lengths", args.lengths, Property::Lengths, "[batch]");
    batch.size = lengths.size(0);
    batch.lengths = lengths.data;
    Operand table =
        indexOperand(spec, "indices", args.indices, batch.wide, wideBit(Property::Indices));
    table.withoutUnitAxes(2).hasRank(2, "[batch, pages]");
    return bindTable(table.hasAtLeast(0, batch.size, "the entries of lengths"), batch);
  }

  Operand starts = list("kv_indptr", args.kv_indptr, Property::KvIndptr, "[batch + 1]");
  batch.kvIndptr = starts.hasAtLeast(0, 1, "the batch plus one").data;
  batch.size = starts.size(0) - 1;
  if (spec.indexing == Indexing::Packed) {
    if (isPresent(args.indices))
      reject("indices is given, but the plan's indexing is MLAC_PACKED");
    return;
  }
  Operand pages = list("indices", args.indices, Property::Indices, "[pages]");
  batch.indices = pages.data;
  batch.indicesSize = pages.size(0);
  if (spec.pageSize > 1)
    batch.lastPageLen = list("last_page_len", args.last_page_len, Property::LastPageLen, "[batch]")
                            .hasAtLeast(0, batch.size, "the batch")
                            .data;
}

void DecodePlan::bindQueryCounts(const mlac_decode_args &args, KernelArguments &run) const {
  BatchArguments &batch = run.batch;
  int64_t tokens = run.q.size0;
  int most = inRange("max_queries", args.max_queries, 0, spec.maxQueries);
  batch.maxQueries = most ? most : spec.maxQueries;
  if (ragged || isPresent(args.qo_indptr)) {
    batch.qoIndptr = listOperand(spec, "qo_indptr", args.qo_indptr, batch.wide, Property::QoIndptr,
                                 "[batch + 1]")
                         .hasAtLeast(0, batch.size + 1, "the batch plus one")
                         .data;
    return;
  }
  if (args.q.rank == 4 && args.q.shape[0] != batch.size)
    reject("q.shape[0] is ", args.q.shape[0], "; without qo_indptr it must be ", batch.size,
           ", the batch");
  if (tokens == batch.size * batch.maxQueries && batch.maxQueries == spec.maxQueries)
    return;
  int64_t each = batch.size ? tokens / batch.size : 0;
  if (each * batch.size != tokens || each > batch.maxQueries)
    reject("q has ", tokens, " tokens for ", batch.size,
           " sequences; without qo_indptr each must have as many, and at most max_queries, ",
           batch.maxQueries);
  if (each > 0 && each != spec.maxQueries && launcher.kernel().launch.rows == 0)
    reject("q has ", each, " tokens a sequence, but this kernel is of version 1, so without ",
           "qo_indptr it needs max_queries, ", spec.maxQueries);
  batch.maxQueries = std::max<int64_t>(each, 1);
}

void DecodePlan::bindMasks(const mlac_decode_args &args, KernelArguments &run) const {
  if (spec.window)
    run.window = inRange("window", args.window, 1, INT32_MAX);
  else
    requireAbsent(args.window != 0, "window", "MLAC_WINDOW");

  if (spec.treeMask) {
    Operand marks("tree_mask", args.tree_mask, {MLAC_U8});
    marks.withTokens(2).hasRank(2, "[tokens, queries]").hasRows(1);
    marks.hasAtLeast(0, run.q.size0, "the tokens of q");
    // A sequence with more query tokens than a row has marks cannot be right.
    marks.hasAtLeast(1, run.batch.qoIndptr ? 1 : run.batch.maxQueries, "a sequence's query tokens");
    run.batch.maxQueries = std::min(run.batch.maxQueries, marks.size(1));
    if (marks.stride(0) > maxMaskStride)
      reject("tree_mask's rows are ", marks.stride(0), " bytes apart; the limit is ",
             maxMaskStride);
    marks.bindTo(run.treeMask);
  } else {
    requireAbsent(isPresent(args.tree_mask), "tree_mask", "MLAC_TREE_MASK");
  }

  if (spec.contextParallel) {
    ShardArguments &shard = run.shard;
    shard.worldSize = inRange("cp_world_size", args.cp_world_size, 1, maxRanks);
    shard.rank = inRange("cp_rank", args.cp_rank, 0, args.cp_world_size - 1);
    shard.interleave = std::max(inRange("cp_interleave", args.cp_interleave, 0, maxInterleave), 1);
    shard.lengths = listOperand(spec, "global_lengths", args.global_lengths, shard.wide,
                                Property::Lengths, "[batch]")
                        .hasAtLeast(0, run.batch.size, "the batch")
                        .data;
  } else {
    requireAbsent(args.cp_world_size > 1, "cp_world_size", "MLAC_CONTEXT_PARALLEL");
    requireAbsent(args.cp_rank != 0, "cp_rank", "MLAC_CONTEXT_PARALLEL");
    requireAbsent(isPresent(args.global_lengths), "global_lengths", "MLAC_CONTEXT_PARALLEL");
  }
}

KernelArguments DecodePlan::bind(const mlac_decode_args &args) const {
  KernelArguments run;
  bindQuery(args, run);
  bindCaches(args, run);
  bindSequences(args, run);
  if (spec.indexing != Indexing::Sparse)
    bindQueryCounts(args, run);
  bindMasks(args, run);
  bindOutputs(spec, args.out, args.lse, run.q.size0, run);

  run.smScale = positive("sm_scale", args.sm_scale);
  if (spec.softCap)
    run.softCap = positive("soft_cap", args.soft_cap);
  else if (args.soft_cap != 0)
    reject("soft_cap is ", args.soft_cap, ", but the plan was made without MLAC_SOFT_CAP");
  if (spec.sinks) {
    Operand sinks("sinks", args.sinks, {MLAC_F32});
    sinks.withoutUnitAxes(1).hasRank(1, "[heads]").hasSize(0, spec.heads, "the plan's heads");
    sinks.isDense().bindTo(run.sinks);
  } else {
    requireAbsent(isPresent(args.sinks), "sinks", "MLAC_SINKS");
  }

  checkWorkspace(args.workspace, args.workspace_size, workspaceSize);
  run.scratch.data = workspaceSize ? args.workspace : nullptr;
  run.scratch.nonce = nextNonce();
  if (counterBytes)
    run.scratch.counters = static_cast<char *>(args.workspace) + (workspaceSize - counterBytes);
  requireApart(
      {{"out", args.out}, {"lse", args.lse}, {"workspace", run.scratch.data, workspaceSize}}, args);
  // A smaller grid pays only if the lengths are equal, which some kernels find out for themselves.
  run.workgroups = run.evenWorkgroups = gridFor(run.batch.maxQueries, run.batch.size);
  if (launcher.takes(run, &run.evenWorkgroups))
    run.workgroups = gridFor(run.batch.maxQueries, 0);

  // An empty tensor has no address that an index could be clamped to.
  void *placeholder = static_cast<char *>(zeros.get()) + placeholderBytes / 2;
  for (auto [kv, shape] : {std::pair(&run.kv, &cache), {&run.extraKv, &extraCache}})
    if (kv->pages == 0 && shape->pageSize > 0) {
      kv->data = placeholder;
      kv->pageStride = kv->tokenStride = kv->scaleStride = kv->scalePageStride = 0;
      kv->scale = shape->aside == CacheFormat::None ? kv->scale : placeholder;
    }
  for (BatchArguments *batch : {&run.batch, &run.extraBatch})
    if (batch->indicesSize == 0) {
      batch->indices = placeholder;
      batch->indicesStride = 0;
    }
  return run;
}

void DecodePlan::run(const mlac_decode_args &args) const {
  KernelArguments arguments = bind(args);
  if (arguments.batch.size == 0 || arguments.q.size0 == 0)
    return;
  if (checked) {
    beginChecks(launcher.device(), arguments, args.stream);
    checkDecodeContents(launcher.device(), spec, arguments);
  }
  if (counterBytes)
    launcher.device().clear(arguments.scratch.counters, counterBytes, args.stream);
  launcher.launch(arguments, args.stream);
}

} // namespace mla
