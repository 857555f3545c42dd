// Faults of LLVM 22 and of the chips that would give wrong results with no error. A kernel that is
// compiled on a user's machine never meets the simulator, so its machine code is searched for them.

#ifndef MLA_TARGET_AMDGPU_FAULTS_H
#define MLA_TARGET_AMDGPU_FAULTS_H

#include "MachineCode.h"
#include "llvm/IR/Module.h"

namespace mla::amdgpu {

struct Fault {
  /// What is wrong with an instruction that `find` returns.
  const char *description;
  /// An instruction of `routine`, which is one of `all`, that has the fault; or null.
  const Instruction *(*find)(const Routine &routine, llvm::ArrayRef<Routine> all);
  /// Changes the IR so that LLVM's code is free of the fault, at some cost in speed.
  void (*avoid)(llvm::Module &module);
};

extern const Fault earlyLdsUse, earlyMfmaUseOnGfx942, earlyMfmaUseOnGfx950, partialExec, packedF32;

} // namespace mla::amdgpu

#endif // MLA_TARGET_AMDGPU_FAULTS_H
