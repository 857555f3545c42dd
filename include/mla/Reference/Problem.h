// One decode with all of its inputs on the host: read from a file, or drawn at random.

#ifndef MLA_REFERENCE_PROBLEM_H
#define MLA_REFERENCE_PROBLEM_H

#include "mla/Bundle/Bundle.h"
#include "mla/Reference/Safetensors.h"

namespace mla {

inline constexpr int64_t noSlot = -1;

/// The tensors are dense, and mean what the C API says. Their contents are not checked here: the
/// members that follow indices need ones that the runtime's checked mode accepts.
struct Problem {
  KernelSpec spec;
  int64_t tokens = 0; ///< Query tokens.
  std::vector<uint8_t> q;
  float qScale = 1;

  /// `kv` may hold fewer rows than `slots`. They then repeat, so a huge cache costs the host
  /// little.
  int64_t slots = 0;
  std::vector<uint8_t> kv;
  float kvScale = 1;
  std::vector<uint8_t> blockScales; ///< mxfp4: `scaleColumns` for each row of `kv`.
  int64_t scaleColumns = 0;
  /// A file had fp8_block's rows as bytes, and did not say that they hold OCP e4m3.
  bool encodingIsAssumed = false;

  std::vector<int32_t> qoIndptr; ///< Empty: `spec.maxQueries` tokens a sequence.
  std::vector<int32_t> kvIndptr, indices, lastPageLen, lengths;
  int64_t tableRows = 0, tableColumns = 0; ///< The shape of `indices` where it is a table.

  float smScale = 0;
  float softCap = 0;
  std::vector<float> sinks;

  int width() const { return spec.latent + spec.rotary; }
  int bytesPerRow() const { return rowBytes(spec.kvFormat, spec.latent, spec.rotary); }
  int64_t storedRows() const { return std::ssize(kv) / bytesPerRow(); }
  /// The sequences. Each query token of a sparse decode is one.
  int64_t batch() const;
  int64_t firstQuery(int64_t sequence) const;
  /// A sequence's positions, or the entries of its list in a sparse decode. Safe on any contents.
  int64_t length(int64_t sequence) const;
  /// The slots of a sequence's tokens, in order. Each position of a negative page has `noSlot`.
  std::vector<int64_t> slotsOf(int64_t sequence) const;
  /// The bytes of cache that the sequences own, with mxfp4's scales.
  int64_t ownedBytes() const;
  /// Sets the spec's hints from the batch and its mean length. It is safe on any contents.
  void setHints();

  /// The values in a slot, with their scales applied.
  std::vector<double> row(int64_t slot) const;
  /// Stores `values` in the cache's format in a row of `kv`, or NaN.
  void setRow(int64_t row, const std::vector<double> &values);
  void poisonRow(int64_t row);
};

/// Reads a problem file (docs/tools.md gives the format), and checks its types and shapes.
Problem readProblem(std::istream &stream);
Problem readProblemFile(const std::string &path);
std::string writeProblem(const Problem &problem);

/// The bytes that a token takes in a cache, with mxfp4's scales.
int tokenBytes(const KernelSpec &spec);

/// The safetensors name of a type.
const char *dtypeName(ElementType type);

struct Recipe {
  KernelSpec spec;
  std::vector<int> lengths; ///< For each sequence. Sparse: for each query token.
  std::vector<int> queries; ///< Empty: `spec.maxQueries` for each sequence, and no qo_indptr.
  double logitSpread = 3;   ///< Their standard deviation. Real attention is peaked.
  uint64_t seed = 0;
  /// Above 0, the cache repeats this many rows. Otherwise the slots that nobody owns hold NaN.
  int64_t distinctRows = 0;
};

/// Random values in shuffled pages. The same recipe always gives the same problem.
Problem generateProblem(const Recipe &recipe);

/// "4x1024" is four sequences of 1,024 tokens, and "1x131072+255x1024" a ragged batch.
std::vector<int> parseLengths(std::string_view text);

} // namespace mla

#endif // MLA_REFERENCE_PROBLEM_H
