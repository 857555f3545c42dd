//===- Wave.cpp - Starts and steps a wave ---------------------------------===//

#include "Wave.h"
#include "Error.h"
#include "Isa/Opcode.h"
#include "Launch.h"
#include "Workgroup.h"

#include <cstring>

namespace mla::sim {

std::string registerName(unsigned reg) {
  if (reg >= kFirstVgpr)
    return format("%c%u", reg >= kFirstAgpr ? 'a' : 'v', reg % 256);
  if (reg / 2 == kVcc / 2 || reg / 2 == kExec / 2)
    return format("%s_%s", reg < kExec ? "vcc" : "exec", reg % 2 ? "hi" : "lo");
  return reg == kM0 ? "m0" : reg == kScc ? "scc" : format("s%u", reg);
}

Wave::Wave(Workgroup &group, unsigned index) : group(group), index(index) {}

void Wave::start() {
  const Launch &launch = group.launch;
  const Kernel &kernel = launch.kernel;
  state = State::Ready;
  next = kernel.entry;
  executed = 0;
  mode = kernel.mode;
  vectorMemory = lds = scalarMemory = {};
  lastPoll = {};
  sleep = 0;
  view = {};
  trace = {};
  fetched.assign(group.program[group.program.size() - 1].address / kLineBytes + 1, false);
  unwritten.reset(group.checks);
  if (group.checks)
    checker.reset();
  scratch.assign(size_t(kernel.privateBytes) * kLanes, kPoisonByte);
  std::memset(scalars.data(), kPoisonByte, kScc * sizeof(uint32_t));
  scalars[kScc] = 0;
  std::memset(&vector(kFirstVgpr), kPoisonByte, kernel.vgprs * sizeof(Row));
  std::memset(&vector(kFirstAgpr), kPoisonByte, kernel.agprs * sizeof(Row));

  unsigned reg = 0;
  auto push = [&](uint32_t value) { setScalar(Operand::ofRegister(reg++, 1), value); };
  for (uint32_t value : launch.userSgprs)
    push(value);
  reg = kernel.userSgprs;
  for (unsigned axis = 0; axis < 3; ++axis)
    if (kernel.workgroupId[axis])
      push(group.id[axis]);
  if (kernel.workgroupInfo)
    push(uint32_t(index == 0) << 31 | index << 20 | launch.wavesPerWorkgroup);

  Row ids;
  uint64_t active = 0;
  const Dim3 &block = launch.shape.block;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    unsigned thread = index * kLanes + lane, row = thread / block[0];
    ids[lane] = thread % block[0] | row % block[1] << 10 | row / block[1] << 20;
    active |= uint64_t(row / block[1] < block[2]) << lane;
  }
  setScalar(Operand::ofRegister(kExec, 2), active);
  setVector(kFirstVgpr, ids, active, 0);
}

void Wave::setVector(unsigned reg, const Row &value, uint64_t lanes, uint64_t unwrittenLanes) {
  Row &target = vector(reg);
  if (lanes == kAllLanes)
    target = value;
  else
    forEachLane(lanes, [&](unsigned lane) { target[lane] = value[lane]; });
  unwritten.setVector(reg, lanes, unwrittenLanes);
}

void Wave::jump(uint64_t address) {
  next = group.program.at(address);
  if (!next)
    fail(Hazard::Instruction, format("it jumps to 0x%lx, where no instruction starts", address));
}

inline void Wave::execute(const Instruction &instruction) {
  const Kernel &kernel = group.launch.kernel;
  if (instruction.vgprsNeeded > kernel.vgprs || instruction.agprsNeeded > kernel.agprs)
    fail(Hazard::Bounds, format("it uses a register beyond the %u VGPRs and %u AGPRs that the "
                                "kernel's descriptor allocates",
                                kernel.vgprs, kernel.agprs));
  if (group.checks && instruction.opcode)
    checker.check(*this, instruction);
  instruction.run(*this, instruction);
  if (instruction.writesExec)
    requireWritten(Operand::ofRegister(kExec, 2), kAllLanes, "EXEC");
}

/// CDNA4 ISA §6.6: M0 holds an index, and says which operands it is added to.
void Wave::executeIndexed(const Instruction &instruction) {
  Instruction moved = instruction;
  Operand *operands[] = {&moved.src[0], &moved.src[1], &moved.src[2], &moved.dst};
  for (unsigned i = 0; i < 4; ++i) {
    if (!operands[i]->isVector() || !(scalars[kM0] >> (12 + i) & 1))
      continue;
    if (operands[i]->reg % 256 + (scalars[kM0] & 0xff) + operands[i]->dwords > 256)
      fail(Hazard::Bounds, "the index in M0 leads out of the vector registers");
    operands[i]->reg += scalars[kM0] & 0xff;
  }
  countRegisters(moved);
  execute(moved);
}

void Wave::run(unsigned budget) {
  uint64_t *executions = group.tally->executions.data();
  yields = false;
  for (; budget && !yields; --budget) {
    current = next++;
    if (auto line = fetched[current->address / kLineBytes]; !line) [[unlikely]] {
      line = true;
      trace.addAccess(Trace::Fetch, 0, current->index);
    }
    unwritten.enter(current);
    ++executed;
    ++executions[current->index];
    if (mode & kModeIndexing && current->unit == Unit::VectorAlu) [[unlikely]]
      executeIndexed(*current);
    else
      execute(*current);
  }
  if (executed > group.launch.options.maxInstructions && state != State::Ended)
    fail(Hazard::Deadlock, format("the wave has run %lu instructions without ending; the option "
                                  "max_instructions raises the limit",
                                  executed));
}

static std::string describe(const Wave &wave, Hazard hazard, const std::string &why) {
  const Workgroup &group = wave.group;
  return format("%s hazard in %s: %s, wave %u of workgroup (%u, %u, %u): %s", hazardName(hazard),
                group.launch.kernel.name.c_str(), group.program.describe(*wave.current).c_str(),
                wave.index, group.id[0], group.id[1], group.id[2], why.c_str());
}

void Wave::report(Hazard hazard, const std::string &why) {
  if (!group.launch.options.keepGoing)
    fail(hazard, why);
  group.launch.record(hazard, *current, describe(*this, hazard, why));
}

void Wave::fail(Hazard hazard, const std::string &why) {
  std::string message = describe(*this, hazard, why);
  group.launch.record(hazard, *current, message);
  throw Error(Status::LaunchFailure, message);
}

void Wave::reportUnwritten(uint64_t lanes, const char *use) {
  Unwritten::Origin origin = unwritten.blame();
  std::string source = origin.reg == Unwritten::kLds ? "LDS" : registerName(origin.reg);
  report(Hazard::Unwritten,
         format("%s depends, in lane %d, on %s that was never written, read by %s", use,
                std::countr_zero(lanes), source.c_str(),
                group.program.describe(*origin.reader).c_str()));
}

} // namespace mla::sim
