// The host's part of planning a decode: the grid and the memory. The kernel deals out the tokens.

#include "Checked.h"
#include "Operand.h"
#include "Overlap.h"
#include "mla/Runtime/Plan.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <random>

namespace mla {
namespace {

/// Room for the widest cache row on either side of the address that an empty tensor is given.
constexpr size_t placeholderBytes = 4096;

float positive(const char *name, float value) {
  if (!std::isfinite(value) || value <= 0)
    reject(name, " is ", value, "; it must be finite and above 0");
  return value;
}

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
      ragged(desc.flags & MLAC_RAGGED_QUERIES),
      grid(desc.workgroups ? desc.workgroups : launcher.fullGrid()),
      gridIsFixed(desc.workgroups || launcher.kernel().launch.workgroups) {
  const LaunchManifest &manifest = launcher.kernel().launch;
  size_t workgroups = static_cast<size_t>(grid) * launcher.rowBlocks();
  counterBytes = workgroups * manifest.counterBytesPerWorkgroup;
  workspaceSize = workgroups * manifest.scratchBytesPerWorkgroup + counterBytes;
  zeros = context.device().allocate(placeholderBytes);
  context.device().fill(zeros.get(), 0, placeholderBytes);
  describe(gridIsFixed ? grid : evenGrid(grid, desc.batch_hint));
}

void DecodePlan::bindBatch(const mlac_decode_args &args, KernelArguments &run) const {
  if (spec.indexing == Indexing::Packed || spec.indexing == Indexing::PageList) {
    Operand starts = vectorOperand("kv_indptr", args.kv_indptr, MLAC_I32, "[batch + 1]");
    run.kvIndptr = starts.hasAtLeast(0, 1, "the batch plus one").data;
    run.batch = starts.size(0) - 1;
  } else {
    bool sparse = spec.indexing == Indexing::Sparse;
    run.batch = run.qTokens;
    if (!sparse || isPresent(args.lengths)) {
      Operand lengths = vectorOperand("lengths", args.lengths, MLAC_I32, "[batch]");
      if (sparse)
        lengths.hasAtLeast(0, run.qTokens, "the tokens of q");
      else
        run.batch = lengths.size(0);
      run.lengths = lengths.data;
    }
    Operand table("indices", args.indices, {MLAC_I32});
    table.hasRank(2, sparse ? "[tokens, k]" : "[batch, pages]").hasRows(sizeof(int32_t));
    table.hasAtLeast(0, run.batch, sparse ? "the tokens of q" : "the entries of lengths");
    run.indices = table.data;
    run.indicesSize = table.size(1);
    run.indicesStride = table.stride(0);
  }

  if (spec.indexing == Indexing::Packed && isPresent(args.indices))
    reject("indices is given, but the plan's indexing is MLAC_PACKED");
  if (spec.indexing == Indexing::PageList) {
    Operand pages = vectorOperand("indices", args.indices, MLAC_I32, "[pages]");
    run.indices = pages.data;
    run.indicesSize = pages.size(0);
    if (spec.pageSize > 1)
      run.lastPageLen = vectorOperand("last_page_len", args.last_page_len, MLAC_I32, "[batch]")
                            .hasAtLeast(0, run.batch, "the batch")
                            .data;
  }

  if (spec.indexing == Indexing::Sparse)
    return;
  if (ragged || isPresent(args.qo_indptr))
    run.qoIndptr = vectorOperand("qo_indptr", args.qo_indptr, MLAC_I32, "[batch + 1]")
                       .hasAtLeast(0, run.batch + 1, "the batch plus one")
                       .data;
  else if (run.qTokens != run.batch * spec.maxQueries)
    reject("q.shape[0] is ", run.qTokens, "; without qo_indptr it must be ",
           run.batch * spec.maxQueries, ", the batch times the plan's max_queries");
}

KernelArguments DecodePlan::bind(const mlac_decode_args &args) const {
  KernelArguments run;
  auto type = static_cast<int32_t>(spec.inputType);
  Operand q =
      isFp8(spec.inputType) ? Operand("q", args.q, {type, MLAC_U8}) : Operand("q", args.q, {type});
  q.hasRank(3, "[tokens, heads, latent + rotary]").hasSize(1, spec.heads, "the plan's heads");
  q.hasSize(2, spec.latent + spec.rotary, "the plan's latent + rotary").hasRows(vectorAlignment);
  run.q = q.data;
  run.qTokens = q.size(0);
  run.qRotary = static_cast<char *>(q.data) + spec.latent * bytesOf(spec.inputType);
  run.qStride0 = run.qRotaryStride0 = q.stride(0);
  run.qStride1 = run.qRotaryStride1 = q.stride(1);
  run.maxQueries = spec.maxQueries;
  if (isFp8(spec.inputType) || spec.staticScale)
    run.qScale = scalarOperand("q_scale", args.q_scale);

  bindCache(spec, args.kv, args.kv_scale, run);
  bindBatch(args, run);
  bindOutputs(spec, args.out, args.lse, run.qTokens, run);

  run.smScale = positive("sm_scale", args.sm_scale);
  if (spec.softCap)
    run.softCap = positive("soft_cap", args.soft_cap);
  else if (args.soft_cap != 0)
    reject("soft_cap is ", args.soft_cap, ", but the plan was made without MLAC_SOFT_CAP");
  if (spec.sinks)
    run.sinks = vectorOperand("sinks", args.sinks, MLAC_F32, "[heads]")
                    .hasSize(0, spec.heads, "the plan's heads")
                    .data;
  else if (isPresent(args.sinks))
    reject("sinks is given, but the plan was made without MLAC_SINKS");

  checkWorkspace(args.workspace, args.workspace_size, workspaceSize);
  run.scratch = workspaceSize ? args.workspace : nullptr;
  run.nonce = nextNonce();
  if (counterBytes)
    run.counters = static_cast<char *>(args.workspace) + (workspaceSize - counterBytes);
  requireApart({{"out", args.out}, {"lse", args.lse}, {"workspace", run.scratch, workspaceSize}},
               {{"q", args.q},
                {"q_scale", args.q_scale},
                {"kv", args.kv},
                {"kv_scale", args.kv_scale},
                {"qo_indptr", args.qo_indptr},
                {"kv_indptr", args.kv_indptr},
                {"indices", args.indices},
                {"last_page_len", args.last_page_len},
                {"lengths", args.lengths},
                {"sinks", args.sinks}});
  run.workgroups = gridIsFixed ? grid : evenGrid(grid, run.batch);

  // An empty tensor has no address that an index could be clamped to.
  void *placeholder = static_cast<char *>(zeros.get()) + placeholderBytes / 2;
  if (run.kvPages == 0) {
    run.kv = placeholder;
    run.kvPageStride = run.kvTokenStride = run.kvScaleStride = run.kvScalePageStride = 0;
    if (spec.kvFormat == KvFormat::MXFP4)
      run.kvScale = placeholder;
  }
  if (run.indicesSize == 0) {
    run.indices = placeholder;
    run.indicesStride = 0;
  }
  return run;
}

void DecodePlan::run(const mlac_decode_args &args) const {
  KernelArguments arguments = bind(args);
  if (arguments.batch == 0 || arguments.qTokens == 0)
    return;
  if (checked) {
    beginChecks(launcher.device(), arguments, args.stream);
    checkDecodeContents(launcher.device(), spec, arguments);
  }
  if (counterBytes)
    launcher.device().clear(arguments.counters, counterBytes, args.stream);
  launcher.launch(arguments, args.stream);
}

} // namespace mla
