// A host application: it compiles a decode kernel, loads it, fills a paged fp8 cache and decodes.
//
//   decode-example [TARGET]      on the GPU, or for an AMD target with none, on the simulator

#include <mlac/mlac.hpp>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

namespace {

constexpr int heads = 16, latent = 512, rotary = 64, width = latent + rotary;
constexpr int pages = 4, pageSize = 64;

mlac::Context openContext(const char *target) {
  try {
    return mlac::Context(target);
  } catch (const mlac::Error &error) {
    if (error.status() != MLAC_NO_DEVICE || std::strncmp(target, "gfx", 3) != 0)
      throw;
    std::printf("%s; using the simulator\n", error.what());
    return mlac::Context(target, MLAC_BACKEND_SIMULATOR);
  }
}

int run(const char *target) {
  mlac::Context context = openContext(target);
  std::vector<mlac::Buffer> buffers;
  auto tensor = [&](const auto &values, int32_t dtype, std::initializer_list<int64_t> shape) {
    buffers.push_back(context.upload(values.data(), values.size() * sizeof values[0]));
    return mlac::dense(buffers.back().get(), dtype, shape);
  };

  // Plans are made once. This is where kernels are compiled, or found in a bundle or the cache.
  int32_t format = std::strcmp(target, "gfx942") == 0 ? MLAC_KV_FP8_FNUZ : MLAC_KV_FP8;
  auto appendDesc = mlac::make<mlac_append_desc>();
  appendDesc.cache = {format, latent, rotary, pageSize};
  appendDesc.input_dtype = MLAC_F32;
  mlac::Plan append = context.plan(appendDesc);

  auto decodeDesc = mlac::make<mlac_decode_desc>();
  decodeDesc.cache = appendDesc.cache;
  decodeDesc.heads = heads;
  decodeDesc.max_queries = 1;
  decodeDesc.q_dtype = MLAC_BF16;
  decodeDesc.out_dtype = MLAC_F32;
  decodeDesc.indexing = MLAC_PAGE_LIST;
  mlac::Plan decode = context.plan(decodeDesc);
  mlac::Buffer workspace = context.allocate(decode.workspaceSize());

  // One sequence of 100 tokens in pages 2 and 0. Token i holds i % 4 in all of its latent values.
  constexpr int tokens = 100;
  const std::vector<int32_t> pageList{2, 0};
  std::vector<float> values;
  std::vector<int32_t> slots;
  for (int i = 0; i < tokens; ++i) {
    values.insert(values.end(), latent, static_cast<float>(i % 4));
    slots.push_back(pageList[i / pageSize] * pageSize + i % pageSize);
  }
  auto store = mlac::make<mlac_append_args>();
  store.latent = tensor(values, MLAC_F32, {tokens, latent});
  store.rotary = tensor(std::vector<float>(tokens * rotary), MLAC_F32, {tokens, rotary});
  store.slots = tensor(slots, MLAC_I32, {tokens});
  store.kv =
      tensor(std::vector<uint8_t>(pages * pageSize * width), MLAC_U8, {pages, pageSize, width});
  store.kv_scale_value = 0.25f;
  append.run(store);

  // A query of zeros weighs all tokens alike, so the output is their mean, 1.5.
  std::vector<float> out(heads * latent), lse(heads);
  auto step = mlac::make<mlac_decode_args>();
  step.q = tensor(std::vector<uint16_t>(heads * width), MLAC_BF16, {1, heads, width});
  step.kv = store.kv;
  step.kv_scale_value = store.kv_scale_value;
  step.kv_indptr = tensor(std::vector<int32_t>{0, 2}, MLAC_I32, {2});
  step.indices = tensor(pageList, MLAC_I32, {2});
  step.last_page_len = tensor(std::vector<int32_t>{tokens - pageSize}, MLAC_I32, {1});
  step.out = tensor(out, MLAC_F32, {1, heads, latent});
  step.lse = tensor(lse, MLAC_F32, {1, heads});
  step.sm_scale = 1 / std::sqrt(float{width});
  step.workspace = workspace.get();
  step.workspace_size = decode.workspaceSize();
  decode.run(step);

  context.synchronize();
  context.download(out.data(), step.out.data, out.size() * sizeof(float));
  context.download(lse.data(), step.lse.data, lse.size() * sizeof(float));
  std::printf("on %s: out = %.2f, lse = %.2f\n", context.info().name, out.back(), lse.back());
  return std::abs(out.back() - 1.5) < 0.01 && std::abs(lse.back() - std::log(tokens)) < 0.01 ? 0
                                                                                             : 1;
}

} // namespace

int main(int argc, char **argv) {
  try {
    return run(argc > 1 ? argv[1] : "gfx950");
  } catch (const mlac::Error &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
