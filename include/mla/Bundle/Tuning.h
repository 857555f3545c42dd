// Tuning tables: the best known schedule for each of some shapes. docs/tools.md gives the format.
// Whatever can fail here throws mla::Error.

#ifndef MLA_BUNDLE_TUNING_H
#define MLA_BUNDLE_TUNING_H

#include "mla/Bundle/KernelSpec.h"

#include <string_view>
#include <vector>

namespace mla {

inline constexpr int tuningVersion = 2;
inline constexpr size_t maxTuningBytes = 16 << 20;

struct TuningEntry {
  KernelSpec spec; ///< The operation, the shape as its hints, and the winning schedule.
  double microseconds = 0;
  std::string basis; ///< Where the time comes from, such as "measured on NVIDIA H100 80GB HBM3".
};

class TuningTable {
public:
  static TuningTable parse(std::string_view text);
  static TuningTable readFile(const std::string &path);
  std::string print() const;

  /// Of two entries for one operation and shape, the later counts.
  void add(const TuningEntry &entry);
  void add(const TuningTable &table);

  /// The entry for a canonical `spec` whose shape is nearest its hints, if one is within a doubling
  /// of them, or else one without hints. If its own operation has none, that of another which the
  /// same schedule suits serves.
  const TuningEntry *find(const KernelSpec &spec) const;
  /// `spec` with the table's schedule, unless it has overrides of its own or the table has none.
  KernelSpec apply(KernelSpec spec) const;

  const std::vector<TuningEntry> &entries() const { return list; }

private:
  std::vector<TuningEntry> list;
};

} // namespace mla

#endif // MLA_BUNDLE_TUNING_H
