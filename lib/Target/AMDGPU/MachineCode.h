// The functions of an AMD object file, decoded into control-flow graphs.

#ifndef MLA_TARGET_AMDGPU_MACHINECODE_H
#define MLA_TARGET_AMDGPU_MACHINECODE_H

#include "llvm/Target/TargetMachine.h"

namespace mla::amdgpu {

/// The 32-bit registers have one numbering: that of the ISA's source operands, and then the AGPRs.
inline constexpr int vccLo = 106, execLo = 126, firstVgpr = 256, firstAgpr = 512,
                     registerCount = 768;

/// A run of registers, or a constant if `count` is 0.
struct Operand {
  int first = 0, count = 0;
  int64_t constant = 0;

  bool overlaps(const Operand &other) const {
    return std::max(first, other.first) < std::min(first + count, other.first + other.count);
  }
};

struct Instruction {
  llvm::StringRef opcode; ///< LLVM's name, which ends with the encoding, as S_OR_B64_vi does.
  uint64_t offset;        ///< From the start of the function.
  llvm::SmallVector<Operand, 2> results; ///< The implicit ones come last.
  llvm::SmallVector<Operand, 4> sources;
  llvm::SmallVector<unsigned, 2> successors, predecessors;

  bool is(llvm::StringRef prefix) const { return opcode.starts_with(prefix); }
};

struct Routine {
  std::string name;
  std::vector<Instruction> code;
  bool returns = false; ///< It is called by other code, and so is no kernel.
};

std::vector<Routine> disassemble(llvm::StringRef object, const llvm::TargetMachine &machine);

} // namespace mla::amdgpu

#endif // MLA_TARGET_AMDGPU_MACHINECODE_H
