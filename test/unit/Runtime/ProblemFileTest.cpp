// Problem files in each form that PyTorch and numpy save, and files that are wrong.

#include "Support.h"
#include "mla/Reference/Oracle.h"

#include <cstring>

namespace mla::test {
namespace {

Problem parse(const std::string &bytes, const char *target = "gfx950") {
  std::istringstream stream(bytes);
  return readProblem(stream, target);
}

std::string withHeader(const std::string &header, const std::string &data = "") {
  uint64_t size = header.size();
  return std::string(reinterpret_cast<const char *>(&size), sizeof size) + header + data;
}

bool sameSolution(const Problem &a, const Problem &b) {
  return std::ranges::equal(solve(a), solve(b), [](const ExactRow &x, const ExactRow &y) {
    return x.index == y.index && x.out == y.out && x.lse == y.lse;
  });
}

template <typename T>
HostTensor tensorOf(const char *dtype, const std::vector<T> &values) {
  auto *bytes = reinterpret_cast<const uint8_t *>(values.data());
  return {dtype, {std::ssize(values)}, {bytes, bytes + values.size() * sizeof(T)}};
}

/// A problem's file, taken apart so that a test can save it in another form.
struct Parts {
  explicit Parts(KvFormat format, Indexing indexing = Indexing::PageList, int pageSize = 4)
      : Parts(KernelSpec{
            .heads = 2, .kvFormat = format, .indexing = indexing, .pageSize = pageSize}) {}
  explicit Parts(const KernelSpec &spec, std::vector<int> lengths = {8, 4})
      : original(generateProblem({.spec = spec, .lengths = std::move(lengths)})) {
    std::istringstream stream(writeProblem(original));
    TensorFile file(stream);
    for (const std::string &name : file.names())
      tensors[name] = *file.read(name);
  }

  HostTensor &operator[](const char *name) { return tensors[name]; }
  void rename(const char *from, const char *to) {
    tensors[to] = tensors.at(from);
    tensors.erase(from);
  }
  void widen(const char *name) {
    HostTensor &tensor = tensors[name];
    std::vector<uint8_t> wide(2 * tensor.bytes.size());
    for (int64_t i = 0; i < tensor.elements(); ++i) {
      int32_t narrow;
      std::memcpy(&narrow, &tensor.bytes[4 * i], 4);
      int64_t value = narrow == -1 ? INT64_MIN : narrow;
      std::memcpy(&wide[8 * i], &value, 8);
    }
    tensor = {"I64", tensor.shape, wide};
  }
  Problem read(const char *target = "gfx950") const {
    return parse(writeTensorFile(tensors, metadata), target);
  }
  bool readsTheSame() const { return sameSolution(read(), original); }

  Problem original;
  std::map<std::string, HostTensor> tensors;
  Metadata metadata;
};

TEST(ProblemFile, EveryFeatureSurvivesSavingAndReading) {
  int count = 0;
  for (const CacheFormat &entry : cacheFormats()) {
    auto format = parseName<KvFormat>(entry.name, "");
    for (int indexing = 0; indexing < 4; ++indexing, ++count) {
      Recipe recipe{.lengths = {9, 0, 5}, .queries = {2, 1, 0}};
      recipe.spec = {.heads = 3, .maxQueries = 2, .rotary = entry.rotary.value_or(count % 3 * 64)};
      recipe.spec.latent = entry.latent.value_or(128);
      recipe.padsRows = count % 2;
      recipe.spec.kvFormat = format;
      recipe.spec.inputType = static_cast<ElementType>(count / 2 % 4);
      recipe.spec.indexing = static_cast<Indexing>(indexing);
      recipe.spec.pageSize = indexing == 0 ? 1 : 4;
      recipe.spec.causal = count % 3;
      recipe.spec.softCap = count % 5;
      recipe.spec.sinks = count % 7;
      recipe.spec.outputType = count % 2 ? ElementType::F32 : ElementType::F16;
      recipe.spec.precision = count % 3 ? Precision::Fast : Precision::Accurate;
      recipe.spec.variant = count % 2 ? "" : "Doubled";
      recipe.spec.wideIndices = count % 3;
      recipe.window = 4, recipe.interleave = 2;
      if (recipe.spec.indexing == Indexing::Sparse) {
        recipe.spec.extraKvFormat = format;
        recipe.spec.extraPageSize = 3;
      } else {
        recipe.spec.window = count % 3 == 1;
        recipe.spec.treeMask = count % 5 == 1;
        recipe.spec.contextParallel = count % 7 < 3;
      }
      Problem problem = generateProblem(recipe), again = parse(writeProblem(problem));
      EXPECT_TRUE(sameSolution(again, problem)) << toJson(recipe.spec);
      EXPECT_TRUE(sameOperation(again.spec, problem.spec)) << toJson(again.spec);
    }
  }
}

TEST(ProblemFile, OptionalPartsAndWideIndicesChangeNothing) {
  Parts parts(KvFormat::FP8);
  EXPECT_TRUE(parts.readsTheSame());
  for (const char *name : {"qo_indptr", "kv_indptr", "kv_indices", "kv_last_page_len"})
    parts.widen(name);
  EXPECT_TRUE(parts.readsTheSame());
  parts["kv"].shape = {6, 4, 1, 576};
  parts["kv_scale"].shape = {};
  parts["a_mask"] = {"BOOL", {3}, {1, 0, 1}};
  parts.metadata = {{"format", "pt"}, {"kv_format", " FP8\r\n"}};
  parts.tensors.erase("qo_indptr");
  parts.tensors.erase("kv_last_page_len");
  EXPECT_TRUE(parts.readsTheSame());
}

TEST(ProblemFile, PackedTokensMayComeInPages) {
  Parts parts(KvFormat::BF16, Indexing::Packed, 1);
  for (const std::vector<int64_t> &shape : {std::vector<int64_t>{15, 576}, {3, 5, 576}}) {
    parts["kv"].shape = shape;
    EXPECT_TRUE(parts.readsTheSame());
  }
}

TEST(ProblemFile, AtPageSizeOneTheLastPageLengthMayBeAnything) {
  Parts parts(KvFormat::BF16, Indexing::PageList, 1);
  parts["kv_last_page_len"] = {"F32", {1}, {1, 2, 3, 4}};
  EXPECT_TRUE(parts.readsTheSame());
}

TEST(ProblemFile, PyTorchsOwnTypeNamesAreRead) {
  Parts fp4(KvFormat::MXFP4);
  EXPECT_TRUE(fp4.readsTheSame());
  fp4["kv"] = {"F4", {6, 4, 576}, fp4["kv"].bytes};
  fp4["kv_scale"].dtype = "F8_E8M0";
  fp4["kv_scale"].shape[0] += 8;
  fp4["kv_scale"].bytes.resize(32 * 18);
  EXPECT_TRUE(fp4.readsTheSame());

  Parts block(KvFormat::FP8Block);
  block["kv"].dtype = "F8_E4M3";
  EXPECT_TRUE(block.readsTheSame());
}

TEST(ProblemFile, AnFp8EncodingIsNeverGuessed) {
  Parts parts(KvFormat::FP8Fnuz);
  EXPECT_EQ(parts["kv"].dtype, "F8_E4M3FNUZ");
  EXPECT_TRUE(parts.readsTheSame());
  parts["kv"].dtype = "U8";
  EXPECT_REFUSED(parts.read(), "may be fp8, fp8_fnuz or fp8_e5m2; kv_format must say which");
  parts.metadata["kv_format"] = "fp8_fnuz";
  EXPECT_TRUE(parts.readsTheSame());
  parts["kv"].dtype = "F8_E4M3";
  EXPECT_REFUSED(parts.read(), "kv_format is fp8_fnuz, which a kv of type F8_E4M3 cannot hold");
}

TEST(ProblemFile, AWidthThatFitsTwoModelsNeedsLatent) {
  Parts parts(KvFormat::BF16);
  parts["q"] = {"BF16", {2, 2, 512}, std::vector<uint8_t>(4096)};
  parts["kv"] = {"BF16", {6, 4, 512}, std::vector<uint8_t>(24 * 1024)};
  EXPECT_REFUSED(parts.read(), "latent must give the width of V");
  parts.metadata = {{"rotary", "0"}};
  EXPECT_EQ(parts.read().spec.latent, 512);
  parts.metadata["latent"] = "448";
  EXPECT_REFUSED(parts.read(), "latent and rotary, 448 + 0");

  parts.metadata = {{"head_dim_v", "512"}};
  for (const char *dtype : {"U8", "F8_E4M3"}) {
    parts["kv"] = {dtype, {6, 4, 528}, std::vector<uint8_t>(24 * 528)};
    EXPECT_REFUSED(parts.read(), "528 bytes may be fp8_block, v41_interleaved or v41_paged");
  }
  parts.metadata["kv_format"] = "fp8_block";
  EXPECT_EQ(parts.read().spec.kvFormat, KvFormat::FP8Block);
}

TEST(ProblemFile, TensorsAreReadUnderThePeersNames) {
  Parts list(KvFormat::FP8);
  list["kv_last_page_len"] = tensorOf<int32_t>("I32", {3, 2});
  list.original.lastPageLen = {3, 2};
  list.rename("q", "Q");
  list.rename("kv", "kv_buffer");
  list.rename("kv_scale", "descale_k");
  list.rename("kv_indices", "kv_page_indices");
  list.rename("kv_last_page_len", "kv_last_page_lens");
  list["attn_sink"] = tensorOf<float>("F32", list.original.sinks = {4, 5});
  list.original.spec.sinks = true;
  list["kv_lens"] = tensorOf<int64_t>("I64", {7, 2});
  EXPECT_TRUE(list.readsTheSame());
  list["last_page_len"] = list["kv_last_page_lens"];
  EXPECT_TRUE(list.readsTheSame());

  Parts table(KvFormat::BF16, Indexing::BlockTable);
  table.rename("kv_lens", "cache_seqlens");
  EXPECT_TRUE(table.readsTheSame());

  Parts sparse(KvFormat::BF16, Indexing::Sparse);
  sparse["topk_length"] = tensorOf<int32_t>("I32", sparse.original.lengths = {5, 3});
  EXPECT_TRUE(sparse.readsTheSame());
  sparse.rename("topk_length", "cache_seqlens");
  EXPECT_REFUSED(sparse.read(), "cache_seqlens is given; it does not go with sparse_indices");
}

TEST(ProblemFile, AnEnginesNameForAFormatIsUnderstoodOrRefused) {
  auto formatOn = [](Parts &parts, const char *target) {
    return nameOf(parts.read(target).spec.kvFormat);
  };
  Parts v32(KvFormat::FP8Block);
  EXPECT_REFUSED(v32.read("gfx942"), "may be fp8_block or fp8_block_fnuz");
  v32.metadata["kv_dtype"] = "fp8_ds_mla";
  EXPECT_STREQ(formatOn(v32, "sm_90a"), "fp8_block");
  EXPECT_STREQ(formatOn(v32, "gfx942"), "fp8_block_fnuz");

  Parts v4(KernelSpec{.rotary = 0,
                      .kvFormat = parseName<KvFormat>("v4", ""),
                      .indexing = Indexing::Sparse,
                      .pageSize = 4});
  v4.metadata = {{"head_dim_v", "512"}};
  EXPECT_TRUE(v4.readsTheSame());
  v4.metadata["kv_format"] = "fp8_ds_mla";
  EXPECT_TRUE(v4.readsTheSame());
  EXPECT_REFUSED(v4.read("gfx942"), "'fp8_ds_mla', which may mean v4 or v4_fnuz");
}

TEST(ProblemFile, AitersV4IsKnownByItsSecondTensor) {
  Parts parts(KernelSpec{.rotary = 0, .kvFormat = parseName<KvFormat>("v4_aiter", "")});
  parts.metadata = {{"latent", "512"}};
  parts["kv"].dtype = "F8_E4M3";
  parts.rename("kv_scale", "kvrope");
  EXPECT_TRUE(parts.readsTheSame());
}

TEST(ProblemFile, AFlashMlaCallWithTwoCachesIsRead) {
  KvFormat v4 = parseName<KvFormat>("v4", "");
  Parts parts({.heads = 2,
               .rotary = 0,
               .kvFormat = v4,
               .indexing = Indexing::Sparse,
               .pageSize = 4,
               .extraKvFormat = v4,
               .extraPageSize = 2},
              {5, 5, 5, 5});
  parts.metadata = {{"head_dim_v", "512"}, {"is_fp8_kvcache", "True"}};
  parts["q"].shape = {2, 2, 2, 512};
  parts["sparse_indices"].shape = parts["extra_sparse_indices"].shape = {2, 2, 5};
  parts.rename("extra_kv", "extra_k_cache");
  parts.rename("extra_sparse_indices", "extra_indices_in_kvcache");
  parts["extra_topk_length"] = tensorOf<int32_t>("I32", {1, 4});
  parts.original.extra.lengths = {1, 1, 4, 4};
  EXPECT_TRUE(parts.readsTheSame());
  parts.tensors.erase("extra_k_cache");
  EXPECT_REFUSED(parts.read(), "the tensor extra_kv is missing");
}

TEST(ProblemFile, QMayBeAPair) {
  Parts parts(KernelSpec{.heads = 1, .latent = 192, .rotary = 32});
  std::vector<uint8_t> latent, rotary;
  for (size_t i = 0; i < parts["q"].bytes.size(); ++i)
    (i % 448 < 384 ? latent : rotary).push_back(parts["q"].bytes[i]);
  parts.tensors.erase("q");
  parts["q_nope"] = {"BF16", {2, 1, 192}, latent};
  parts["q_rope"] = {"BF16", {2, 1, 32}, rotary};
  EXPECT_TRUE(parts.readsTheSame());
}

TEST(ProblemFile, AitersShardsAreRead) {
  Parts parts(KernelSpec{.maxQueries = 2, .contextParallel = true});
  parts.metadata = {{"cp_world_size", "2"}, {"cp_rank", "1"}, {"is_cp_round_robin", "True"}};
  parts.tensors.erase("global_lens");
  EXPECT_REFUSED(parts.read(), "global_lens is missing");
  parts["g_kv_indptr"] = tensorOf<int32_t>("I32", {0, 8, 12});
  EXPECT_TRUE(parts.readsTheSame());
}

TEST(ProblemFile, FunctionsAreKeptAsText) {
  Problem problem =
      generateProblem({.spec = {.scoreMod = "a\n  b", .maskMod = "c"}, .lengths = {1}});
  EXPECT_TRUE(sameOperation(parse(writeProblem(problem)).spec, problem.spec));
  EXPECT_REFUSED(solve(problem), "cannot evaluate a score_mod");
}

TEST(ProblemFile, ANumberMayBeAKeyOrATensor) {
  Parts parts(KvFormat::FP8);
  parts.tensors.erase("kv_scale");
  parts.metadata = {{"kv_scale", "0.25"}, {"Softmax_Scale", "0.1"}, {"is_causal", "False"}};
  parts["logit_cap"] = tensorOf<int64_t>("I64", {30});
  parts["batch_invariant"] = {"BOOL", {}, {1}};
  parts["sm_scale"] = tensorOf<float>("F32", {0.1f});
  Problem problem = parts.read();
  EXPECT_EQ(problem.kvScale, 0.25);
  EXPECT_EQ(problem.smScale, 0.1f);
  EXPECT_EQ(problem.softCap, 30);
  EXPECT_TRUE(problem.spec.softCap && problem.spec.batchInvariant && !problem.spec.causal);
}

TEST(ProblemFile, MaxQueriesCountsTheTokensWithoutQoIndptr) {
  Parts parts(KvFormat::BF16);
  parts.tensors.erase("qo_indptr");
  parts["q"].shape = {4, 1, 576};
  EXPECT_REFUSED(parts.read(), "q has 4 tokens for 2 sequences");
  parts.metadata["max_seqlen_q"] = "2";
  EXPECT_EQ(parts.read().firstQuery(1), 2);
}

TEST(ProblemFile, ArgumentsThatChangeNothingAreAccepted) {
  Parts parts(KvFormat::FP8);
  parts.metadata = {{"nhead_kv", "1"},     {"cp_world_size", "1"}, {"is_cp_round_robin", "False"},
                    {"attn_sink", "None"}, {"page_size", "4"},     {"q_dtype", "torch.bfloat16"},
                    {"topk", "-1"},        {"num_kv_splits", "8"}, {"kv", "from layer 3"}};
  parts["work_indptr"] = parts["out"] = parts["kv_indptr"];
  EXPECT_TRUE(parts.readsTheSame());
}

TEST(ProblemFile, NoOtherArgumentIsIgnored) {
  for (const char *name :
       {"indices",       "scale",       "extra_k_cache", "g_kv_indptr", "global_lens",
        "tree_mask",     "window_size", "alibi_slopes",  "kv_rope",     "cp_world_size",
        "cp_rank",       "nhead_kv",    "topk",          "topk_length", "kv_lens",
        "cache_seqlens", "lengths",     "last_page_len", "page_size",   "heads",
        "indexing",      "is_sparse",   "q_dtype",       "kv_dtype",    "q_rope",
        "flags",         "mla_version", "precision",     "out_dtype"}) {
    SCOPED_TRACE(name);
    Parts asKey(KvFormat::BF16), asTensor(KvFormat::BF16);
    asKey.metadata[name] = "3";
    EXPECT_REFUSED(asKey.read(), name);
    asTensor[name] = tensorOf<int32_t>("I32", {3, 3});
    EXPECT_REFUSED(asTensor.read(), name);
  }

  Parts table(KvFormat::BF16, Indexing::BlockTable), list(KvFormat::BF16);
  table["kv_indptr"] = list["kv_indptr"];
  EXPECT_REFUSED(table.read(), "kv_indptr is given; it does not go with block_table");
  list.metadata = {{"sm_scale", "0.1"}, {"softmax_scale", "0.2"}};
  EXPECT_REFUSED(list.read(), "softmax_scale is also given as '0.2'");
  list.metadata = {{"format", "fp8"}};
  EXPECT_REFUSED(list.read(), "format is fp8");
  list.metadata.clear();
  list.tensors.erase("kv_indices");
  EXPECT_REFUSED(list.read(), "kv_last_page_len is given; it does not go with packed tokens");
}

TEST(ProblemFile, AWrongTensorIsNamed) {
  auto refused = [](const std::function<void(Parts &)> &change, const char *words) {
    Parts parts(KvFormat::FP8);
    change(parts);
    EXPECT_REFUSED(parts.read(), words);
  };
  refused([](Parts &p) { p.tensors.erase("q"); }, "the tensor q is missing");
  refused([](Parts &p) { p.tensors.erase("kv_scale"); }, "kv_scale is missing; an fp8 cache");
  refused([](Parts &p) { p["q"].shape = {4, 576}; }, "q is BF16 [4, 576]; it must be [tokens,");
  refused([](Parts &p) { p.metadata["latent"] = "224"; }, "so latent is 224");
  refused([](Parts &p) { p["q"] = {"F32", {2, 1, 576}, p["q"].bytes}; }, "of type BF16, F16");
  refused([](Parts &p) { p["kv"].shape = {6, 8, 288}; },
          "no format is a cache of fp8 with rows of 288 bytes");
  refused([](Parts &p) { p["kv"].dtype = "U16"; }, "kv has type 'U16'");
  refused([](Parts &p) { p["kv_indptr"].dtype = "F32"; }, "kv_indptr is F32 [3]; it must be I32");
  refused([](Parts &p) { p["qo_indptr"] = p["kv_last_page_len"]; }, "it must be I32 or I64 [3]");
  refused([](Parts &p) { p["block_table"] = p["kv_indices"]; }, "give only one of");
  refused([](Parts &p) { p.metadata["sm_scale"] = "0,04"; }, "sm_scale is '0,04'");
  refused([](Parts &p) { p.metadata["causal"] = "maybe"; }, "causal is 'maybe'");
}

TEST(ProblemFile, DamagedFilesAreRefused) {
  std::string whole = writeProblem(Parts(KvFormat::BF16).original);
  EXPECT_REFUSED(parse(""), "not a safetensors file");
  EXPECT_REFUSED(parse("PK\x03\x04 a file of torch.save"), "not a safetensors file");
  EXPECT_REFUSED(parse(whole.substr(0, whole.size() / 2)), "the file is truncated");
  EXPECT_REFUSED(parse(withHeader("[]")), "no JSON object");
  EXPECT_REFUSED(parse(withHeader(R"({"q":7})")), "has no dtype");
  EXPECT_REFUSED(parse(withHeader(R"({"q":{"dtype":"U8","shape":[-1]}})")), "the shape of q");
  EXPECT_REFUSED(
      parse(withHeader(R"({"q":{"dtype":"U8","shape":[2],"data_offsets":[1,0]}})", "ab")),
      "must span 2 bytes");
}

TEST(ProblemFile, LimitsAreCheckedBeforeMemoryIsSpent) {
  EXPECT_REFUSED(parse(withHeader(std::string(maxTensorHeaderBytes + 1, ' '))), "the limit is");
  EXPECT_REFUSED(parse(withHeader(std::string(1 << 20, '['))), "nested more than 8");
  EXPECT_REFUSED(parse(withHeader(R"({"q":{"dtype":"U8","shape":[0,4294967296,4294967296]}})")),
                 "which no file can hold");
  EXPECT_REFUSED(parse(withHeader(R"({"q":{"dtype":"U8","shape":[68719476736],)"
                                  R"("data_offsets":[0,68719476736]}})")),
                 "the file is truncated");
}

} // namespace
} // namespace mla::test
