// Problems to safetensors files.

#include "CacheFile.h"

#include <charconv>

namespace mla {
namespace {

std::string exactText(float value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), double{value}).ptr};
}

} // namespace

std::string writeProblem(const Problem &problem) {
  const KernelSpec &spec = problem.spec;
  auto truth = [](bool value) { return value ? "true" : "false"; };
  Metadata metadata{{"latent", std::to_string(spec.latent)},
                    {"sm_scale", exactText(problem.smScale)},
                    {"soft_cap", exactText(problem.softCap)},
                    {"max_queries", std::to_string(spec.maxQueries)},
                    {"out_dtype", nameOf(spec.outputType)},
                    {"precision", nameOf(spec.precision)},
                    {"variant", spec.variant},
                    {"score_mod", spec.scoreMod},
                    {"mask_mod", spec.maskMod},
                    {"causal", truth(spec.causal)},
                    {"static_scale", truth(spec.staticScale)},
                    {"batch_invariant", truth(spec.batchInvariant)},
                    {"wide_indices", truth(spec.wideIndices)}};
  std::map<std::string, HostTensor> tensors;
  auto addList = [&](const std::string &name, const std::vector<int32_t> &values) {
    tensors[name] = tensorOf("I32", {std::ssize(values)}, values);
  };

  tensors["q"] =
      tensorOf(dtypeName(spec.inputType), {problem.tokens, spec.heads, problem.width()}, problem.q);
  tensors["q_scale"] = tensorOf("F32", {1}, std::vector{problem.qScale});
  std::vector<int32_t> starts;
  for (int64_t i = 0; i <= problem.batch(); ++i)
    starts.push_back(problem.firstQuery(i));
  addList("qo_indptr", starts);

  bool isSparse = spec.indexing == Indexing::Sparse;
  for (const Source *source : problem.sources()) {
    std::string prefix = source == &problem ? "" : "extra_";
    writeCache(*source, prefix, tensors, metadata);
    if (!problem.kvIndptr.empty())
      continue;
    tensors[prefix + (isSparse ? "sparse_indices" : "block_table")] =
        tensorOf("I32", {source->tableRows, source->tableColumns}, source->indices);
    if (!isSparse || !source->lengths.empty())
      addList(prefix + "kv_lens", source->lengths);
  }
  if (!problem.kvIndptr.empty())
    addList("kv_indptr", problem.kvIndptr);
  if (spec.indexing == Indexing::PageList) {
    addList("kv_indices", problem.indices);
    addList("kv_last_page_len", problem.lastPageLen);
  }

  if (spec.sinks)
    tensors["sinks"] = tensorOf("F32", {spec.heads}, problem.sinks);
  if (spec.window)
    metadata["window"] = std::to_string(problem.window);
  if (spec.treeMask)
    tensors["tree_mask"] =
        tensorOf("BOOL", {problem.tokens, problem.treeColumns}, problem.treeMask);
  if (spec.contextParallel) {
    addList("global_lens", problem.globalLengths);
    metadata["cp_world_size"] = std::to_string(problem.worldSize);
    metadata["cp_rank"] = std::to_string(problem.rank);
    metadata["cp_interleave"] = std::to_string(problem.interleave);
  }
  return writeTensorFile(tensors, metadata);
}

} // namespace mla
