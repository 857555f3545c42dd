// What a kernel is compiled for. This is the compiler's input and a bundle's lookup key.

#ifndef MLA_BUNDLE_KERNELSPEC_H
#define MLA_BUNDLE_KERNELSPEC_H

#include <cstdint>
#include <string>

namespace mla {

enum class KernelOp : uint8_t {
  Decode,
  Append,   ///< Quantizes new tokens into their cache slots.
  Merge,    ///< Merges partial results by their LSE.
  Amax,     ///< The first half of a dynamic per-tensor quantization.
  Quantize, ///< Per-tensor quantization to fp8.
  Stream,   ///< Reads a buffer and does nothing else: the benchmark's floor.
  Custom,   ///< Written by hand in the tile dialect. Only its author can launch it.
};

/// An index into the table of formats, which goes on beyond these.
enum class KvFormat : uint8_t { BF16, F16, FP8, FP8Fnuz, MXFP4, FP8Block };

enum class ElementType : uint8_t { BF16, F16, FP8, FP8Fnuz, F32, E5M2, E5M2Fnuz, FP4, E8M0 };

/// How a sequence names its tokens.
enum class Indexing : uint8_t { Packed, PageList, BlockTable, Sparse };

enum class Precision : uint8_t { Accurate, Fast };

struct KernelSpec {
  KernelOp op = KernelOp::Decode;
  std::string target = "gfx950";

  int heads = 16;
  /// The most query tokens in one sequence. A kernel for more than one is right for any number.
  int maxQueries = 1;
  int latent = 512;
  int rotary = 64;
  KvFormat kvFormat = KvFormat::BF16;
  ElementType inputType = ElementType::BF16;  ///< Q, or the input of another op.
  ElementType outputType = ElementType::BF16; ///< The output of decode, merge or quantize.
  Indexing indexing = Indexing::Packed;
  int pageSize = 1;
  Precision precision = Precision::Accurate;
  bool causal = true;
  bool softCap = false;
  bool sinks = false;
  bool batchInvariant = false;
  /// Decode: a 16-bit Q is quantized by the caller's scale. Quantize: the scale is an input.
  bool staticScale = false;
  bool window = false;
  bool treeMask = false;
  bool contextParallel = false;
  bool wideIndices = false; ///< Each array of indices may have 64-bit entries.
  /// A sparse decode's second cache; there is none if its page size is 0.
  KvFormat extraKvFormat = KvFormat::BF16;
  int extraPageSize = 0;
  /// Functions as MLIR, which change the scores and hide tokens; empty for none.
  std::string scoreMod, maskMod;
  /// Names a kernel that was compiled from IR, and computes something other than the plain op.
  std::string variant;

  // These choose the schedule. A kernel is right for any batch and length, whatever they say.
  int batchHint = 0;    ///< 0 if unknown.
  int lengthHint = 0;   ///< 0 if unknown.
  std::string schedule; ///< Overrides, as "name=value,name=value".

  bool operator==(const KernelSpec &) const = default;
};

} // namespace mla

#endif // MLA_BUNDLE_KERNELSPEC_H
