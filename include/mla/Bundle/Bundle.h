// Kernel specs as text, and bundles: files of compiled kernels. docs/tools.md gives both formats.
// Whatever can fail here throws mla::Error.

#ifndef MLA_BUNDLE_BUNDLE_H
#define MLA_BUNDLE_BUNDLE_H

#include "mla/Bundle/Error.h"
#include "mla/Bundle/Formats.h"
#include "mla/Bundle/Kernel.h"

#include <string_view>

namespace mla {

inline constexpr uint32_t bundleVersion = 2;
inline constexpr size_t maxBundleBytes = size_t{2} << 30;
inline constexpr int maxWorkgroups = 1024; ///< The largest x extent of any kernel's grid.
inline constexpr int maxSequenceTokens = 1 << 25;
inline constexpr int maxPositions = 1 << 30; ///< Of a sequence, over all of its shards.
inline constexpr int maxQueryTokens = 128;
inline constexpr size_t maxParams = 64;

/// The same kernels in the same order always give the same bytes.
std::string writeBundle(const std::vector<Kernel> &kernels);
std::vector<Kernel> readBundle(std::string_view bytes);
std::vector<Kernel> readBundleFile(const std::string &path);

/// One line with every field, the same for equal specs.
std::string toJson(const KernelSpec &spec);
/// Absent fields take their defaults. The result is canonical and valid.
KernelSpec specFromJson(std::string_view text);
/// The same for a line of a spec list, which an earlier release may have written.
KernelSpec specFromList(std::string_view line);
/// A kernel's spec, manifest, resources and schedule, without its code.
std::string toJson(const Kernel &kernel);

/// Refuses a spec that no target could serve, naming the field and what is allowed.
void validate(const KernelSpec &spec);
/// Normalizes the target and schedule, and resets the fields that the kernel does not depend on, so
/// that specs which mean one kernel compare equal.
KernelSpec canonical(KernelSpec spec);
/// The spec that is compiled to serve this one. Its query tokens are rounded up, so that a few
/// kernels serve every count. All counts of a batch-invariant decode get one kernel.
KernelSpec roundedUp(KernelSpec spec);

/// How far the shape that `offered` was scheduled for is from the one `wanted`, in doublings of the
/// batch and of the length. An unknown hint is far from every known one, and nearest the largest.
double hintDistance(const KernelSpec &wanted, const KernelSpec &offered);
/// Whether two specs differ in nothing but their hints and schedules.
bool sameOperation(KernelSpec a, KernelSpec b);

const char *nameOf(KernelOp value);
const char *nameOf(KvFormat value);
const char *nameOf(ElementType value);
const char *nameOf(Indexing value);
const char *nameOf(Precision value);
const char *nameOf(ParamType value);

/// The inverse of nameOf, in any case and with '-' for '_'. `argument` is named in the error.
template <typename Enum>
Enum parseName(std::string_view name, std::string_view argument);

/// "GFX942:sramecc+:xnack-" gives "gfx942", and "sm_90" gives "sm_90a".
std::string normalizeTarget(std::string_view target);
inline bool isAmdTarget(std::string_view target) { return target.starts_with("gfx"); }

inline int bytesOf(ElementType type) { return bitsOf(type) / 8; }
inline bool isFp8(ElementType type) {
  return type == ElementType::FP8 || type == ElementType::FP8Fnuz;
}

} // namespace mla

#endif // MLA_BUNDLE_BUNDLE_H
