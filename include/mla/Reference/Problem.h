// One decode with all of its inputs on the host: read from a file, or drawn at random.

#ifndef MLA_REFERENCE_PROBLEM_H
#define MLA_REFERENCE_PROBLEM_H

#include "mla/Bundle/Bundle.h"
#include "mla/Reference/Safetensors.h"

#include <functional>

namespace mla {

inline constexpr int64_t noSlot = -1;

/// A cache, and the table or list that names its pages or slots.
struct Source {
  CacheShape shape;
  /// `kv` may hold fewer rows than `slots`. They then repeat, so a huge cache costs the host
  /// little.
  int64_t slots = 0;
  std::vector<uint8_t> kv;
  bool isPadded = false; ///< Its rows have the format's longer form.
  float kvScale = 1;
  /// The second rows, wherever the format keeps them: `asideBytes` for each row of `kv`.
  std::vector<uint8_t> aside;
  int64_t asideBytes = 0;

  std::vector<int32_t> indices, lengths;
  int64_t tableRows = 0, tableColumns = 0; ///< The shape of `indices` where it is a table.

  int bytesPerRow() const { return isPadded ? shape.paddedBytes : shape.rowBytes; }
  int64_t storedRows() const { return std::ssize(kv) / bytesPerRow(); }
  /// The values in a slot, with their scales applied.
  std::vector<double> row(int64_t slot) const;
  /// Stores `values` in the cache's format in a row of `kv`, or NaN.
  void setRow(int64_t row, const std::vector<double> &values);
  void poisonRow(int64_t row);

  /// For a format that has a page's second rows after its first ones: whole pages, `stride` bytes
  /// apart, from and to `kv` and `aside`.
  std::vector<uint8_t> pages(int64_t stride) const;
  void setPages(const std::vector<uint8_t> &bytes, int64_t stride);
};

/// The tensors are dense, and mean what the C API says. Their contents are not checked here: the
/// members that follow indices need ones that the runtime's checked mode accepts.
struct Problem : Source {
  KernelSpec spec;
  int64_t tokens = 0; ///< Query tokens.
  /// Above 0, a file had them as [batch, queries], with so many queries.
  int64_t queryAxis = 0;
  std::vector<uint8_t> q;
  float qScale = 1;

  std::vector<int32_t> qoIndptr; ///< Empty: `spec.maxQueries` tokens a sequence.
  std::vector<int32_t> kvIndptr, lastPageLen;
  Source extra; ///< If the spec has a second cache.

  float smScale = 0;
  float softCap = 0;
  std::vector<float> sinks;

  int window = 0;
  std::vector<uint8_t> treeMask; ///< `treeColumns` for each query token.
  int64_t treeColumns = 0;
  int worldSize = 1, rank = 0, interleave = 1;
  std::vector<int32_t> globalLengths;
  /// What the spec's functions compute, since the oracle reads no MLIR.
  std::function<double(double score, int head, int64_t query, int64_t key)> scoreMod;
  std::function<bool(int head, int64_t query, int64_t key)> maskMod;

  int width() const { return spec.latent + spec.rotary; }
  std::vector<const Source *> sources() const;
  /// The sequences. Each query token of a sparse decode is one.
  int64_t batch() const;
  int64_t firstQuery(int64_t sequence) const;
  /// A sequence's positions here, or the entries of its list in a sparse decode. Safe on any
  /// contents.
  int64_t length(int64_t sequence, const Source &source) const;
  int64_t length(int64_t sequence) const { return length(sequence, *this); }
  /// The slots of a sequence's tokens, in order. Each position of a negative page has `noSlot`.
  std::vector<int64_t> slotsOf(int64_t sequence, const Source &source) const;
  std::vector<int64_t> slotsOf(int64_t sequence) const { return slotsOf(sequence, *this); }
  /// Where one of this rank's tokens lies in its whole sequence.
  int64_t positionOf(int64_t token) const;
  /// The bytes of cache that the sequences own, with their second rows.
  int64_t ownedBytes() const;
  /// Sets the spec's hints from the batch and its mean length. It is safe on any contents.
  void setHints();
};

/// Reads a problem file (docs/tools.md gives the format), and checks its types and shapes. The
/// target settles which encoding of fp8 an engine's name or bytes mean.
Problem readProblem(std::istream &stream, const std::string &target = KernelSpec().target);
Problem readProblemFile(const std::string &path, const std::string &target = KernelSpec().target);
std::string writeProblem(const Problem &problem);

/// The bytes that a token takes in a cache, with its second row.
int tokenBytes(const KernelSpec &spec);

/// The safetensors name of a type.
const char *dtypeName(ElementType type);

struct Recipe {
  KernelSpec spec;
  /// For each sequence, over all of its shards. Sparse: for each query token.
  std::vector<int> lengths;
  std::vector<int> queries; ///< Empty: `spec.maxQueries` for each sequence, and no qo_indptr.
  double logitSpread = 3;   ///< Their standard deviation. Real attention is peaked.
  uint64_t seed = 0;
  /// Above 0, the cache repeats this many rows. Otherwise the slots that nobody owns hold NaN.
  int64_t distinctRows = 0;
  /// Above 0, the query tokens of a sparse decode share this many slots, as in a prefill.
  int64_t sharedSlots = 0;
  bool padsRows = false; ///< If the format has a longer form.

  // These count if the spec has the feature.
  std::vector<int> extraLengths; ///< Empty: as `lengths`.
  int window = 100;
  int worldSize = 2, rank = 1, interleave = 1;
};

/// Random values in shuffled pages. The same recipe always gives the same problem.
Problem generateProblem(const Recipe &recipe);

/// "4x1024" is four sequences of 1,024 tokens, and "1x131072+255x1024" a ragged batch.
std::vector<int> parseLengths(std::string_view text);

} // namespace mla

#endif // MLA_REFERENCE_PROBLEM_H
