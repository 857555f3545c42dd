// Every tunable choice of a kernel. Any legal schedule gives a right result.

#ifndef MLA_DIALECT_MLA_SCHEDULE_H
#define MLA_DIALECT_MLA_SCHEDULE_H

#include "mla/Bundle/KernelSpec.h"
#include "mla/Target/TargetInfo.h"

#include <algorithm>
#include <span>

namespace mla {

struct Schedule {
  int waves = 4;
  int perUnit = 1;
  int workgroups = 0;
  int overlap = 0;
  int prefetch = 0;
  int unroll = 4;
  int rows = 16;
  int tokens = 32;
  int slots = 3;
  int stages = 0;
  int rowWaves = 1;
  int channelWaves = 1;
  int splitSoftmax = 0;
  int splitValues = 0;
  int widenOnce = 0;
  int batchReads = 0;
  int shareQuery = 0;
  int groupProducts = 0;
  int leadRegisters = 0;
  int fp8Scores = 0;
  int fp8Values = 0;
  int narrowParts = 0;
  int mergeParts = 8;
  int dealChunk = 256;

  /// The waves that share one group of rows: they split QK by tokens and channels, PV by columns.
  int columnWaves() const { return waves / rowWaves; }
  int tokenWaves() const { return columnWaves() / channelWaves; }
  /// The waves that split PV's columns.
  int valueWaves() const { return splitValues ? waves : columnWaves(); }
  bool hasLead() const { return leadRegisters > 0; }
  bool sharesQuery() const { return shareQuery || (groupProducts && !hasLead()); }
  /// Whether the deal is guessed while the previous kernel still runs.
  bool guessesDeal() const { return overlap > 1; }
  bool operator==(const Schedule &) const = default;

  struct Field {
    const char *name;
    int Schedule::*member;
    int least, most;
    bool isPowerOfTwo;
    const char *meaning;
  };
  static std::span<const Field> fields();

  /// Sets one field by name. Gives the reason if it cannot, and else an empty string.
  std::string set(std::string_view name, int64_t value);
  /// Applies "name=value,name=value", in the same way.
  std::string apply(std::string_view overrides);
  /// All fields, in the form that `apply` takes.
  std::string str() const;
};

/// The number formats in which a decode multiplies.
struct Arithmetic {
  ElementType latent, rotary; ///< Of Q times K, for the two parts of a row.
  ElementType values;         ///< Of P times V.
  bool scalesKeys = false;    ///< The matrix units take the latent keys as fp4, with their scales.

  static Arithmetic of(KvFormat format, ElementType query, const Schedule &schedule,
                       const TargetInfo &target);
};

/// How many terms of type `term` it takes to hold a value of type `source`.
int termsFor(ElementType source, ElementType term, Precision precision);
/// The latent width as the tiles have it.
int paddedLatent(int latent);

/// The modelled cycles for which one token of a long sequence occupies each part of a compute unit.
struct TokenCost {
  double memory, matrix, shared, issue;

  double bound() const { return std::max({memory, matrix, shared, issue}); }
};
TokenCost modelToken(const Schedule &schedule, const KernelSpec &spec);

/// Why `schedule` cannot serve `spec`; empty if it can.
std::string checkSchedule(const Schedule &schedule, const KernelSpec &spec);
/// The choice for a shape that no table has, with the fields in `spec.schedule` taken as given.
Schedule chooseSchedule(const KernelSpec &spec);
/// What to try, in order, if that choice spills.
std::vector<Schedule> fallbackSchedules(const KernelSpec &spec);
/// The legal schedules that are worth timing.
std::vector<Schedule> candidateSchedules(const KernelSpec &spec);

} // namespace mla

#endif // MLA_DIALECT_MLA_SCHEDULE_H
