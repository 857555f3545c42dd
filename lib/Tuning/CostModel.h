// What a decode's schedule takes of a compute unit.

#ifndef MLA_TUNING_COSTMODEL_H
#define MLA_TUNING_COSTMODEL_H

#include "mla/Tuning/Schedules.h"

namespace mla {

/// The bytes of one slot of the pipes from the cache.
int slotBytes(const DecodePlan &plan);
/// The shared memory for those pipes, Q and P. Only the allocator knows what else there is.
int operandBytes(const DecodePlan &plan);
/// What is left of a lane's registers; negative if the schedule would spill.
int spareRegisters(const DecodePlan &plan);
/// The part of a launch's time that depends on its schedule, for the shape in the spec's hints.
double modelCycles(const DecodePlan &plan);
/// The blocks of rows of a usual run. A kernel for many query tokens seldom gets them all.
int usualBlocks(const DecodePlan &plan);

/// The tiles that one workgroup gets, by the spec's hints.
double tilesOfRange(const DecodePlan &plan);

} // namespace mla

#endif // MLA_TUNING_COSTMODEL_H
