// The names are those of mlac's Python and C APIs, of AITER's aiter/mla.py and ops/attention.py,
// and of FlashMLA's flash_mla_interface.py. Those of outputs, scratch buffers and split schedules
// are left out, since they cannot change a result.

#include "Arguments.h"

#include "mla/Bundle/Files.h"
#include "mla/Reference/Numbers.h"
#include "mla/Reference/Problem.h"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace mla {
namespace {

using Names = std::vector<std::string_view>;

/// The names of each argument that the reader may ask for, with mlac's first.
const std::vector<Names> readable{
    {"q", "query", "q_nope", "q_nope_buffer"},
    {"q_rotary", "q_rope", "q_rope_buffer", "qrope", "query_rope", "q_pe"},
    {"kv", "kv_buffer", "k_cache", "kv_nope", "kv_nope_buffer"},
    {"kv_rope", "kv_rope_buffer", "kvrope", "kv_buffer_rope"},
    {"q_scale", "descale_q", "q_scale_value"},
    {"kv_scale", "descale_k", "kv_scale_value"},
    {"qo_indptr", "seqlens_qo_indptr", "cu_seqlens_qo"},
    {"kv_indptr", "seqlens_kv_indptr"},
    {"kv_indices", "kv_page_indices"},
    {"kv_last_page_len", "kv_last_page_lens", "last_page_len"},
    {"block_table", "block_tables"},
    {"sparse_indices"},
    {"kv_lens", "lengths"},
    // FlashMLA's two lengths: it reads one in a dense decode, and the other in a sparse one.
    {"cache_seqlens"},
    {"topk_length"},
    {"extra_kv", "extra_k_cache"},
    {"extra_kv_scale", "extra_kv_scale_value"},
    {"extra_kv_rope"},
    {"extra_kv_format", "extra_format"},
    {"extra_page_size"},
    {"extra_sparse_indices", "extra_indices", "extra_indices_in_kvcache"},
    {"extra_kv_lens", "extra_lengths", "extra_topk_length"},
    {"window", "sliding_window"},
    {"tree_mask"},
    {"cp_world_size"},
    {"cp_rank"},
    {"cp_interleave"},
    {"is_cp_round_robin"},
    {"global_lens", "global_lengths"},
    {"g_kv_indptr"},
    {"score_mod"},
    {"mask_mod"},
    {"wide_indices"},
    {"sinks", "attn_sink", "sink"},
    {"sm_scale", "softmax_scale"},
    {"soft_cap", "logit_cap", "logits_soft_cap"},
    {"causal", "is_causal"},
    {"latent", "head_dim_v", "d_v", "v_head_dim", "kv_lora_rank"},
    {"rotary", "qk_rope_head_dim"},
    {"max_queries", "max_seqlen_q", "max_seqlen_qo", "uni_seqlen_qo"},
    {"kv_format", "kv_dtype", "dtype_kv", "dtype_kv_nope", "dtype_kv_rope"},
    {"q_format", "q_dtype", "dtype_q", "dtype_q_nope", "dtype_q_rope"},
    {"out_dtype"},
    {"precision"},
    {"variant"},
    {"static_scale"},
    {"batch_invariant"},
    {"batch_hint"},
    {"length_hint"},
    {"heads", "num_head_qo", "num_heads_per_head_k"},
    {"page_size"},
    {"indexing"},
    {"is_sparse"},
    {"is_fp8_kvcache"},
    {"topk"},
};

/// Arguments that are refused, unless they have the value that turns them off.
struct Unreadable {
  Names names;
  const char *why;
  const char *off = nullptr;
};

const std::vector<Unreadable> unreadable{
    {{"indices"}, "name it kv_indices, block_table or sparse_indices, to say which it is"},
    {{"scale", "k_scale", "v_scale"}, "a decode has only sm_scale, q_scale and kv_scale"},
    {{"cu_seqlens_kv"}, "name it kv_indptr if the tokens are packed"},
    {{"flags"}, "give each flag as a key of its own, such as causal", "0"},
    {{"slots", "parts", "part_lse", "newest_rank"}, "a problem is one decode, and nothing else"},
    {{"nhead_kv", "num_heads_k"}, "a problem has one KV head", "1"},
    {{"mla_version"}, "name the cache's format with kv_format", "0"},
    {{"window_size"}, "give window, which counts the query token's own position too", "-1"},
    {{"alibi_slopes"}, "give such scores as a score_mod"},
};

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t\r\n"));
}

std::string folded(const std::string &name) {
  std::string result = trimmed(name);
  for (char &c : result)
    c = c == '-' ? '_' : c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

/// mlac's word for what Python's `str` makes of a value. Empty for one that says nothing.
std::string inOwnWords(const std::string &text) {
  static const std::map<std::string, std::string> words{{"none", ""},
                                                        {"null", ""},
                                                        {"torch.uint8", ""},
                                                        {"torch.bfloat16", "bf16"},
                                                        {"torch.float16", "f16"},
                                                        {"torch.float32", "f32"},
                                                        {"torch.float8_e4m3fn", "fp8"},
                                                        {"torch.float8_e4m3fnuz", "fp8_fnuz"},
                                                        {"torch.float8_e5m2", "fp8_e5m2"}};
  auto found = words.find(folded(text));
  return found == words.end() ? trimmed(text) : found->second;
}

bool namesACacheFormat(const std::string &text) {
  std::string word = concat(" ", folded(text), " ");
  return std::ranges::any_of(cacheFormats(), [&](const CacheFormat &format) {
    return concat(" ", format.name, " ", format.aliases, " ").find(word) != std::string::npos;
  });
}

template <typename T>
std::optional<T> parse(const std::string &text) {
  T value{};
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// A number or a truth value, as the float32 that a kernel would get.
std::optional<float> valueOf(const std::string &text) {
  if (std::string word = folded(text); word == "true" || word == "false")
    return word == "true";
  return parse<double>(text);
}

bool agree(const std::string &a, const std::string &b) {
  return folded(a) == folded(b) || (valueOf(a) && valueOf(a) == valueOf(b));
}

template <typename T>
std::string shortest(T value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

template <typename T>
std::string elementAs(const HostTensor &tensor) {
  T value;
  std::memcpy(&value, tensor.bytes.data(), sizeof value);
  return shortest(value);
}

std::string onlyElement(const NamedTensor &tensor) {
  if (tensor.elements() != 1)
    tensor.mustBe("one number");
  if (tensor.dtype == "I32")
    return elementAs<int32_t>(tensor);
  if (tensor.dtype == "I64")
    return elementAs<int64_t>(tensor);
  if (tensor.dtype == "F64")
    return elementAs<double>(tensor);
  if (tensor.dtype == "BOOL" || tensor.dtype == "U8")
    return elementAs<uint8_t>(tensor);
  for (auto type : {ElementType::F32, ElementType::BF16, ElementType::F16})
    if (tensor.dtype == dtypeName(type))
      return shortest(loadValue(type, tensor.bytes.data(), 0));
  tensor.mustBe("of type F32, I32 or BOOL");
}

} // namespace

void NamedTensor::mustBe(std::string_view form) const {
  reject(name, " is ", describe(), "; it must be ", form);
}

void Scalar::mustBe(std::string_view value) const {
  reject(name, " is ", quote(text), "; it must be ", value);
}

double Scalar::real() const {
  auto value = parse<double>(text);
  if (!value)
    mustBe("a number");
  return *value;
}

int Scalar::whole() const {
  auto value = parse<int>(text);
  if (!value)
    mustBe("a whole number");
  return *value;
}

bool Scalar::flag() const {
  auto value = valueOf(text);
  if (value != 0 && value != 1)
    mustBe("true or false");
  return value == 1;
}

Arguments::Arguments(std::istream &stream) : file(stream) {
  std::vector<Entry> entries;
  for (const std::string &name : file.names())
    entries.push_back({name, std::nullopt});
  for (const auto &[name, text] : file.metadata())
    if (std::string word = inOwnWords(text); !word.empty())
      entries.push_back({name, word});

  for (const Entry &entry : entries) {
    std::string name = folded(entry.name);
    // This is the C API's name for the cache's format, and safetensors' for the saving framework.
    if (name == "format" && entry.text && namesACacheFormat(*entry.text))
      name = "kv_format";
    for (const Names &names : readable)
      if (std::ranges::count(names, name))
        untaken[std::string(names[0])].push_back(entry);
    for (const auto &[names, why, off] : unreadable)
      if (std::ranges::count(names, name) && !(off && agree(scalarOf(entry).text, off)))
        reject(entry.name, " is given", off ? concat(", and is not ", off) : "", "; ", why);
  }
}

std::vector<Arguments::Entry> Arguments::take(const char *argument) {
  auto node = untaken.extract(argument);
  return node ? std::move(node.mapped()) : std::vector<Entry>();
}

Scalar Arguments::scalarOf(const Entry &entry) const {
  return {entry.name, entry.text ? *entry.text : onlyElement({*file.read(entry.name), entry.name})};
}

std::optional<NamedTensor> Arguments::tensor(const char *argument, const char *synonym) {
  std::vector<Entry> entries = take(argument);
  std::ranges::move(take(synonym), std::back_inserter(entries));
  std::optional<NamedTensor> first;
  for (const Entry &entry : entries) {
    // Tensors come first. A key with the name of one is a note about it.
    if (entry.text && first && entry.name == first->name)
      continue;
    if (entry.text)
      reject(entry.name, " is in the metadata; it must be a tensor");
    NamedTensor next{*file.read(entry.name), entry.name};
    if (!first)
      first = std::move(next);
    else if (static_cast<HostTensor &>(next) != *first)
      reject(first->name, " and ", next.name, " mean the same, but they differ");
  }
  return first;
}

std::optional<Scalar> Arguments::scalar(const char *argument) {
  std::optional<Scalar> first;
  for (const Entry &entry : take(argument)) {
    Scalar next = scalarOf(entry);
    if (!first)
      first = next;
    else if (!agree(first->text, next.text))
      reject(first->name, " is ", quote(first->text), ", but ", next.name, " is also given as ",
             quote(next.text));
  }
  return first;
}

NamedTensor Arguments::need(const char *argument, std::string_view why, const char *synonym) {
  auto found = tensor(argument, synonym);
  if (!found)
    reject("the tensor ", argument, " is missing", why.empty() ? "" : "; ", why);
  return std::move(*found);
}

float Arguments::needScale(const char *argument, const char *why) {
  auto scale = scalar(argument);
  if (!scale)
    reject("the tensor ", argument, " is missing; ", why);
  return scale->real();
}

bool Arguments::hasRows(const char *argument) const {
  auto found = untaken.find(argument);
  return found != untaken.end() && !found->second[0].text &&
         file.read(found->second[0].name)->elements() > 1;
}

void Arguments::skip(const char *argument) { take(argument); }

void Arguments::finish(std::string_view context) const {
  if (!untaken.empty())
    reject(untaken.begin()->second[0].name, " is given; it does not go with ", context);
}

} // namespace mla
