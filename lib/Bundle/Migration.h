// The schedules in bundles, tuning tables and spec lists of version 1.

#ifndef MLA_LIB_BUNDLE_MIGRATION_H
#define MLA_LIB_BUNDLE_MIGRATION_H

#include <string>

namespace mla {

/// Whether it has a field or a value that only version 1 had.
bool isOfVersion1(const std::string &schedule);
/// Today's nearest schedule. The compiler chooses the fields that it leaves out.
std::string migrateSchedule(const std::string &schedule);

} // namespace mla

#endif // MLA_LIB_BUNDLE_MIGRATION_H
