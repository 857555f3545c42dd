// What a decode's schedule takes of a compute unit: shared memory, registers and time.

#ifndef MLA_DIALECT_MLA_TRANSFORMS_COSTMODEL_H
#define MLA_DIALECT_MLA_TRANSFORMS_COSTMODEL_H

#include "mla/Dialect/MLA/Schedule.h"

namespace mla {

Arithmetic arithmeticOf(const Schedule &s, const KernelSpec &spec);
bool widensCache(const KernelSpec &spec);
/// The bytes of one token in the rings.
int slotBytesPerToken(const KernelSpec &spec);
/// The slots that a ring keeps for tiles that are still to be added up.
int heldSlots(const Schedule &s, const KernelSpec &spec);
int slotsThatFit(const Schedule &s, const KernelSpec &spec);
/// What is left of a lane's registers; negative if the schedule would spill.
int spareRegisters(const Schedule &s, const KernelSpec &spec);
/// The part of a launch's time that depends on its schedule, for the shape in the spec's hints.
double modelCycles(const Schedule &s, const KernelSpec &spec);

} // namespace mla

#endif // MLA_DIALECT_MLA_TRANSFORMS_COSTMODEL_H
