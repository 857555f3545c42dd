// LLVM 22 counts global_load_lds in lgkmcnt, and the hardware does not (llvm/llvm-project, pull
// request 179305). So after a ds_read and such a copy, LLVM awaits the read with lgkmcnt(1), which
// waits for nothing.

#include "Faults.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsAMDGPU.h"

using namespace llvm;

namespace mla::amdgpu {
namespace {

/// lgkmcnt is in bits 8 to 11 of the operand of s_waitcnt.
constexpr int lgkmcntShift = 8, maxLgkmcnt = 15, awaitOnlyLgkm = 0xc07f;

/// LDS instructions end in order, so lgkmcnt(n) covers one that n others have followed. Scalar
/// loads share the counter, but may overtake, and so do not help.
const Instruction *findEarlyUseOf(ArrayRef<Instruction> code, const Instruction &read) {
  auto touches = [&](const Operand &operand) { return operand.overlaps(read.results[0]); };
  // The fewest LDS instructions that lie between the read and an instruction, on any path so far.
  SmallDenseMap<unsigned, int, 64> fewest;
  SmallVector<std::pair<unsigned, int>> work;
  auto leave = [&](const Instruction &instruction, int younger) {
    for (unsigned next : instruction.successors)
      if (auto [known, isNew] = fewest.try_emplace(next, younger); isNew || younger < known->second)
        work.emplace_back(next, known->second = younger);
  };
  for (leave(read, 0); !work.empty();) {
    auto [at, younger] = work.pop_back_val();
    const Instruction &instruction = code[at];
    bool isLds = instruction.is("DS_");
    if (any_of(instruction.sources, touches) || (!isLds && any_of(instruction.results, touches)))
      return &instruction;
    // A function starts by waiting for everything.
    bool covers = instruction.is("S_SWAPPC") ||
                  (instruction.is("S_WAITCNT") &&
                   (instruction.sources[0].constant >> lgkmcntShift & maxLgkmcnt) <= younger);
    if (!covers)
      leave(instruction, younger + isLds);
  }
  return nullptr;
}

const Instruction *findEarlyUse(const Routine &routine, ArrayRef<Routine>) {
  for (const Instruction &read : routine.code)
    if (read.is("DS_") && !read.results.empty())
      if (const Instruction *use = findEarlyUseOf(routine.code, read))
        return use;
  return nullptr;
}

/// No read is in flight across a copy, so no wait counts one. The second wait keeps later reads
/// from being scheduled between the first and the copy.
void drainAroundCopies(Module &module) {
  for (Function &function : module)
    for (llvm::Instruction &each : make_early_inc_range(instructions(function)))
      if (auto *copy = dyn_cast<IntrinsicInst>(&each);
          copy && is_contained({Intrinsic::amdgcn_global_load_lds, Intrinsic::amdgcn_load_to_lds},
                               copy->getIntrinsicID()))
        for (llvm::Instruction *place : {&each, each.getNextNode()}) {
          IRBuilder<> builder(place);
          builder.CreateIntrinsic(Intrinsic::amdgcn_s_waitcnt, {builder.getInt32(awaitOnlyLgkm)});
        }
}

} // namespace

const Fault earlyLdsUse{"the result of an LDS read is used before an s_waitcnt that covers it",
                        findEarlyUse, drainAroundCopies};

} // namespace mla::amdgpu
