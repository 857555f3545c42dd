//===- ControlOps.cpp - Branches, waits, barriers and modes ---------------===//

#include "Isa/Opcode.h"
#include "Launch.h"
#include "Workgroup.h"

namespace mla::sim {
namespace {

/// CDNA4 ISA §5.8.
constexpr unsigned kModeRegister = 1, kXccIdRegister = 20;

void bindImmediate(Instruction &instruction, const Syntax &syntax, const Chip &) {
  instruction.offset = int16_t(syntax.field(0, 16));
}

Operand scalarOperand(const Syntax &syntax, size_t index, Type type = Type::B32) {
  Operand operand = syntax.operand(index, type);
  if (operand.isVector())
    throw Unsupported{"a scalar instruction cannot use a vector register"};
  return operand;
}

void idle(Wave &wave, const Instruction &instruction) {
  wave.trace.scalar(1 + instruction.idleStates);
}

void branch(Wave &wave, const Instruction &instruction) {
  wave.trace.scalar(Trace::kTakenBranchSlots);
  wave.jump(instruction.address + 4 + 4 * instruction.offset);
}

template <unsigned Reg>
void bindConditional(Instruction &instruction, const Syntax &syntax, const Chip &chip) {
  bindImmediate(instruction, syntax, chip);
  instruction.src[0] = Operand::ofRegister(Reg, Reg == kScc ? 1 : 2);
}

template <bool IfSet>
void branchIf(Wave &wave, const Instruction &instruction) {
  uint64_t value = wave.scalar(instruction.src[0]),
           unwritten = wave.unwritten.bits(instruction.src[0]);
  if (unwritten && !(value & ~unwritten))
    wave.reportUnwritten(unwritten, "the branch");
  if ((value != 0) == IfSet)
    branch(wave, instruction);
  else
    wave.trace.scalar();
}

/// s_getpc writes the address of the next instruction, s_setpc jumps, and s_swappc does both.
template <bool Saves, bool Jumps>
void bindProgramCounter(Instruction &instruction, const Syntax &syntax, const Chip &) {
  if (Saves && (instruction.dst = syntax.destination(0, 2)).isVector())
    throw Unsupported{"a scalar instruction cannot use a vector register"};
  if (Jumps)
    instruction.src[0] = scalarOperand(syntax, Saves, Type::B64);
}

template <bool Jumps>
void moveProgramCounter(Wave &wave, const Instruction &instruction) {
  wave.trace.scalar(Jumps ? Trace::kTakenBranchSlots : 1);
  uint64_t base = wave.group.launch.code.image->start;
  if (Jumps) {
    wave.requireWritten(instruction.src[0], kAllLanes, "the branch");
    wave.jump(wave.scalar(instruction.src[0]) - base);
  }
  wave.setScalar(instruction.dst, base + instruction.address + instruction.size);
}

/// CDNA4 ISA §4.4. Vector memory and LDS each complete in order. Scalar loads do not, so only a
/// count of zero covers them.
void waitForCounts(Wave &wave, const Instruction &instruction) {
  unsigned counts = instruction.offset;
  unsigned vmcnt = (counts & 15) | (counts >> 14 & 3) << 4, lgkmcnt = counts >> 8 & 15;
  wave.trace.scalar();
  if (vmcnt < Wave::kMaxVmcnt) {
    wave.vectorMemory.waitFor(vmcnt);
    wave.trace.add(Trace::WaitVector, vmcnt);
  }
  if (lgkmcnt < Wave::kMaxLgkmcnt) {
    wave.lds.waitFor(lgkmcnt);
    wave.trace.add(Trace::WaitLds, lgkmcnt);
  }
  if (lgkmcnt == 0)
    wave.scalarMemory.waitFor(0);
}

void arriveAtBarrier(Wave &wave, const Instruction &) {
  wave.trace.add(Trace::Barrier);
  wave.state = Wave::State::AtBarrier;
  wave.yields = true;
}

void endProgram(Wave &wave, const Instruction &) {
  wave.vectorMemory.waitFor(0);
  wave.lds.waitFor(0);
  wave.state = Wave::State::Ended;
  wave.yields = true;
}

void sleep(Wave &wave, const Instruction &instruction) {
  wave.sleep = instruction.offset & 0x7f;
  wave.trace.add(Trace::Sleep, wave.sleep);
  wave.group.noteSpin(wave);
}

/// The bits of its register that an s_getreg or s_setreg names.
uint32_t namedField(const Instruction &instruction, unsigned &shift) {
  shift = instruction.offset >> 6 & 31;
  return uint32_t((uint64_t(2) << (instruction.offset >> 11 & 31)) - 1) << shift;
}

template <bool Sets>
void bindRegister(Instruction &instruction, const Syntax &syntax, const Chip &chip) {
  bindImmediate(instruction, syntax, chip);
  if (unsigned reg = syntax.field(0, 6); reg != kModeRegister && (Sets || reg != kXccIdRegister))
    throw Unsupported{"of the hardware registers, only MODE and reads of XCC_ID are simulated"};
  if (Sets)
    instruction.src[0] = scalarOperand(syntax, 1);
  else
    instruction.dst = syntax.destination(0, 1);
}

void setMode(Wave &wave, const Instruction &instruction) {
  wave.trace.scalar();
  wave.requireWritten(instruction.src[0], kAllLanes, "the mode");
  unsigned shift = 0;
  uint32_t field = namedField(instruction, shift);
  wave.mode = (wave.mode & ~field) | (wave.scalar(instruction.src[0]) << shift & field);
  if (wave.mode & kModeRounding)
    wave.fail(Hazard::Instruction, "only rounding to nearest even is simulated");
}

void getRegister(Wave &wave, const Instruction &instruction) {
  wave.trace.scalar();
  unsigned shift = 0;
  uint32_t field = namedField(instruction, shift);
  uint32_t value = (instruction.offset & 63) == kModeRegister ? wave.mode : dieOf(wave.group.index);
  wave.setScalar(instruction.dst, (value & field) >> shift);
}

void bindIndexing(Instruction &instruction, const Syntax &syntax, const Chip &) {
  instruction.dst = Operand::ofRegister(kM0, 1);
  instruction.src[0] = scalarOperand(syntax, 0);
  instruction.offset = syntax.field(8, 4);
}

void startIndexing(Wave &wave, const Instruction &instruction) {
  wave.trace.scalar();
  wave.requireWritten(instruction.src[0], kAllLanes, "the index");
  wave.mode |= kModeIndexing;
  wave.setScalar(instruction.dst, (wave.scalars[kM0] & ~0xf0ff) | instruction.offset << 12 |
                                      (wave.scalar(instruction.src[0]) & 0xff));
}

void stopIndexing(Wave &wave, const Instruction &) {
  wave.trace.scalar();
  wave.mode &= ~kModeIndexing;
}

} // namespace

void addControlOps(OpcodeTable &table) {
  auto add = [&](const char *name, decltype(Opcode::run) run,
                 decltype(Opcode::bind) bind = bindImmediate) {
    table.add(name, {Unit::Control, bind, run});
  };
  add("s_nop", idle, [](Instruction &instruction, const Syntax &syntax, const Chip &) {
    instruction.idleStates = syntax.field(0, 4);
  });
  for (const char *name : {"v_nop", "s_setprio", "s_wakeup", "s_icache_inv"})
    add(name, idle);
  add("s_endpgm", endProgram);
  add("s_trap", [](Wave &wave, const Instruction &) {
    wave.fail(Hazard::Instruction, "the kernel trapped");
  });
  add("s_waitcnt", waitForCounts);
  add("s_barrier", arriveAtBarrier);
  add("s_sleep", sleep);

  add("s_branch", branch);
  add("s_cbranch_scc0", branchIf<false>, bindConditional<kScc>);
  add("s_cbranch_scc1", branchIf<true>, bindConditional<kScc>);
  add("s_cbranch_vccz", branchIf<false>, bindConditional<kVcc>);
  add("s_cbranch_vccnz", branchIf<true>, bindConditional<kVcc>);
  add("s_cbranch_execz", branchIf<false>, bindConditional<kExec>);
  add("s_cbranch_execnz", branchIf<true>, bindConditional<kExec>);
  add("s_getpc_b64", moveProgramCounter<false>, bindProgramCounter<true, false>);
  add("s_setpc_b64", moveProgramCounter<true>, bindProgramCounter<false, true>);
  add("s_swappc_b64", moveProgramCounter<true>, bindProgramCounter<true, true>);

  add("s_setreg_b32", setMode, bindRegister<true>);
  add("s_setreg_imm32_b32", setMode, bindRegister<true>);
  add("s_getreg_b32", getRegister, bindRegister<false>);
  add("s_set_gpr_idx_on", startIndexing, bindIndexing);
  add("s_set_gpr_idx_off", stopIndexing);
}

} // namespace mla::sim
