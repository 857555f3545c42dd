//===- GlobalOps.cpp - Global, buffer, scratch and scalar memory opcodes --===//
//
// Flat opcodes run as global ones: a flat address in LDS or scratch is outside every allocation.
//
//===----------------------------------------------------------------------===//

#include "Error.h"
#include "Launch.h"
#include "Ops/GlobalMemory.h"
#include "Workgroup.h"

namespace mla::sim {
namespace {

/// The addresses of an instruction. Enabled lanes that are not among them read zeros and write
/// nothing, and those in `partial` do so for their last dwords.
struct Addressed : GlobalAccess {
  uint64_t partial = 0;
  std::array<uint8_t, kLanes> dwordsInRange;
};

void addressGlobal(Wave &wave, const Instruction &instruction, Addressed &access) {
  const Operand &vector = instruction.src[kAddress];
  uint64_t base = wave.scalar(instruction.src[kBase]) + instruction.offset;
  const Row &low = wave.vector(vector.reg), &high = wave.vector(vector.reg + vector.dwords - 1);
  uint64_t keep = vector.dwords == 2 ? kAllLanes : 0;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    access.addresses[lane] = base + ((uint64_t(high[lane]) << 32 & keep) | low[lane]);
}

/// CDNA4 ISA §9.1.5 and §9.1.8.
void addressBuffer(Wave &wave, const Instruction &instruction, Addressed &access) {
  const uint32_t *resource = &wave.scalars[instruction.src[kBase].reg];
  uint64_t base = (uint64_t(resource[1] & 0xffff) << 32 | resource[0]) +
                  uint32_t(wave.scalar(instruction.src[kScalarOffset]));
  uint32_t stride = resource[1] >> 16 & 0x3fff, records = resource[2];
  if (resource[1] >> 31 || resource[3] >> 23 & 1)
    wave.fail(Hazard::Instruction, "swizzled and per-lane buffers are not simulated");
  if (resource[3] >> 30)
    wave.fail(Hazard::Instruction, "its resource is not of the buffer type");
  // A data format of 0 marks an unbound resource.
  if (!(resource[3] >> 15 & 15))
    records = 0;

  unsigned reg = instruction.src[kAddress].reg, dwords = (access.bytes + 3) / 4;
  forEachLane(access.lanes, [&](unsigned lane) {
    uint32_t index = instruction.idxen ? wave.vector(reg)[lane] : 0;
    uint32_t offset =
        instruction.offset + (instruction.offen ? wave.vector(reg + instruction.idxen)[lane] : 0);
    access.addresses[lane] = base + uint64_t(index) * stride + offset;
    unsigned inRange = instruction.idxen && stride ? (index < records ? dwords : 0)
                       : offset < records
                           ? std::min<uint64_t>(dwords, (uint64_t(records) - offset + 3) / 4)
                           : 0;
    if (inRange == dwords)
      return;
    access.lanes &= ~(uint64_t(1) << lane);
    access.partial |= uint64_t(inRange != 0) << lane;
    access.dwordsInRange[lane] = inRange;
  });
}

/// Runs `move` on the whole lanes of an access, and then on each partial lane.
template <typename Move>
unsigned forEachPiece(const Addressed &access, Move move) {
  unsigned segments = move(access);
  forEachLane(access.partial, [&](unsigned lane) {
    GlobalAccess piece = access;
    piece.lanes = uint64_t(1) << lane;
    piece.bytes = 4 * access.dwordsInRange[lane];
    segments += move(piece);
  });
  return segments;
}

/// CDNA4 ISA §9.1.9 and §10.3: the instruction's offset moves the LDS address too.
void landInLds(Wave &wave, const Instruction &instruction, const LaneData &data) {
  unsigned bytes = std::max<unsigned>(instruction.opcode->bytes, 4), stride = bytes > 4 ? 16 : 4;
  Row addresses;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    addresses[lane] = (wave.scalars[kM0] & 0x3fffc) + instruction.offset + lane * stride;
  writeLds(wave, addresses, wave.exec(), bytes, data);
}

void requireWrittenAddress(Wave &wave, const Instruction &instruction) {
  for (unsigned operand : {kAddress, kBase, kScalarOffset, kLdsBase})
    wave.requireWritten(instruction.src[operand], wave.exec(), "the address");
}

void traceAccess(Wave &wave, Trace::Kind kind, unsigned segments) {
  wave.trace.addAccess(kind, segments, wave.current->index);
}

template <void (*Address)(Wave &, const Instruction &, Addressed &)>
void runVectorMemory(Wave &wave, const Instruction &instruction) {
  const Opcode &opcode = *instruction.opcode;
  wave.vectorMemory.push(Wave::kMaxVmcnt);
  requireWrittenAddress(wave, instruction);
  Addressed access;
  access.lanes = wave.exec();
  access.bytes = opcode.bytes;
  Address(wave, instruction, access);

  LaneData data;
  if (opcode.direction == Opcode::Load) {
    std::memset(data.bytes, 0, sizeof(data.bytes));
    unsigned segments = forEachPiece(
        access, [&](const GlobalAccess &piece) { return loadGlobal(wave, piece, data); });
    traceAccess(wave, instruction.toLds ? Trace::LoadToLds : Trace::Load, segments);
    if (instruction.toLds)
      landInLds(wave, instruction, data);
    else
      writeRegisters(wave, opcode, instruction.dst.reg, data, wave.exec());
    return;
  }

  wave.requireWritten(instruction.src[kData], access.lanes, "the data stored");
  readRegisters(wave, opcode, instruction.src[kData], data);
  if (opcode.direction == Opcode::Store)
    return traceAccess(wave, Trace::Store, forEachPiece(access, [&](const GlobalAccess &piece) {
                         return storeGlobal(wave, piece, data);
                       }));

  LaneData compare;
  for (unsigned lane = 0; opcode.compares && lane < kLanes; ++lane)
    copyBytes(compare.bytes[lane], &data.bytes[lane][opcode.bytes], opcode.bytes);
  traceAccess(wave, Trace::Store, updateGlobal(wave, access, data, compare));
  forEachLane(~access.lanes,
              [&](unsigned lane) { std::memset(data.bytes[lane], 0, opcode.bytes); });
  if (instruction.dst.isRegister())
    writeRegisters(wave, opcode, instruction.dst.reg, data, wave.exec());
}

/// A lane's scratch is its own. Whether it was written is not followed.
void runScratch(Wave &wave, const Instruction &instruction) {
  const Opcode &opcode = *instruction.opcode;
  wave.vectorMemory.push(Wave::kMaxVmcnt);
  ++wave.group.tally->counts[kScratchInstructions];
  requireWrittenAddress(wave, instruction);
  bool loads = opcode.direction == Opcode::Load;
  wave.trace.segments = opcode.bytes * kLanes / kSegmentBytes;
  traceAccess(wave, loads ? Trace::Load : Trace::Store, wave.trace.segments);
  LaneData data{};
  if (!loads)
    readRegisters(wave, opcode, instruction.src[kData], data);
  uint64_t size = wave.scratch.size() / kLanes;
  const Operand &vector = instruction.src[kAddress];
  forEachLane(wave.exec(), [&](unsigned lane) {
    uint32_t offset = wave.scalar(instruction.src[kBase]) + instruction.offset +
                      (vector.isVector() ? wave.vector(vector.reg)[lane] : 0);
    if (uint64_t(offset) + opcode.bytes > size)
      wave.fail(Hazard::Bounds,
                format("lane %u accesses scratch at %u, and has %lu bytes", lane, offset, size));
    uint8_t *memory = &wave.scratch[lane * size + offset];
    copyBytes(loads ? data.bytes[lane] : memory, loads ? memory : data.bytes[lane], opcode.bytes);
  });
  if (loads)
    writeRegisters(wave, opcode, instruction.dst.reg, data, wave.exec());
}

/// CDNA4 ISA §8.2.1. Each dword goes through the global path as a lane of its own.
void runScalarLoad(Wave &wave, const Instruction &instruction) {
  wave.scalarMemory.push(UINT32_MAX);
  for (unsigned operand : {kBase, kScalarOffset})
    wave.requireWritten(instruction.src[operand], kAllLanes, "the address");
  uint64_t address = wave.scalar(instruction.src[kBase]) + instruction.offset +
                     uint32_t(wave.scalar(instruction.src[kScalarOffset]));
  unsigned dwords = instruction.dst.dwords;
  GlobalAccess access;
  access.lanes = (uint64_t(1) << dwords) - 1;
  access.bytes = 4;
  for (unsigned i = 0; i < dwords; ++i)
    access.addresses[i] = (address & ~uint64_t(3)) + 4 * i;
  LaneData data;
  traceAccess(wave, Trace::ScalarLoad, loadGlobal(wave, access, data));
  for (unsigned i = 0; i < dwords; ++i) {
    uint32_t value = 0;
    std::memcpy(&value, data.bytes[i], 4);
    wave.setScalar(Operand::ofRegister(instruction.dst.reg + i, 1), value);
  }
}

/// CDNA4 ISA tables 51 and 52: without sc1, neither does anything.
void runWriteBack(Wave &wave, const Instruction &instruction) {
  wave.vectorMemory.push(Wave::kMaxVmcnt);
  traceAccess(wave, Trace::WriteBack, 0);
  if (instruction.sc1 && wave.group.checks)
    Coherence::writeBack(wave);
}

void runInvalidate(Wave &wave, const Instruction &instruction) {
  if (!instruction.sc1)
    return wave.trace.scalar();
  traceAccess(wave, Trace::Invalidate, 0);
  if (wave.group.checks)
    Coherence::invalidate(wave);
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

Operand scalarOperand(const Syntax &syntax, size_t index, unsigned dwords) {
  Operand operand = syntax.operand(index);
  if (operand.isVector() || (operand.isRegister() ? operand.dwords != dwords : dwords > 2))
    throw Unsupported{"its address is not in the scalar registers that it needs"};
  return operand;
}

void bindModifiers(Instruction &instruction, const Syntax &syntax, const Chip &) {
  instruction.offset = syntax.number("offset");
  instruction.sc1 = syntax.has("sc1");
  instruction.nt = syntax.has("nt");
  instruction.toLds = syntax.has("lds") || syntax.name.find("_lds_") != std::string::npos;
  if (!instruction.toLds)
    return;
  instruction.src[kLdsBase] = Operand::ofRegister(kM0, 1);
  const Opcode &opcode = *instruction.opcode;
  if (opcode.direction != Opcode::Load || opcode.signExtends || opcode.part != Part::Dword ||
      opcode.bytes == 8)
    throw Unsupported{"this form of load to LDS is not simulated"};
}

unsigned resultDwords(const Opcode &opcode) { return (opcode.bytes + 3) / 4; }
unsigned dataDwords(const Opcode &opcode) { return resultDwords(opcode) << opcode.compares; }

/// `[result,] address, [data,] [base]`, for global, flat and scratch opcodes.
void bindFlat(Instruction &instruction, const Syntax &syntax, const Chip &chip) {
  const Opcode &opcode = *instruction.opcode;
  bindModifiers(instruction, syntax, chip);
  bool isScratch = opcode.run == runScratch;
  size_t next = 0;
  if (opcode.direction == Opcode::Atomic ? syntax.has("sc0")
                                         : opcode.direction == Opcode::Load && !instruction.toLds)
    instruction.dst = syntax.vector(next++, resultDwords(opcode));
  instruction.src[kAddress] = isScratch ? syntax.operand(next) : syntax.vector(next);
  ++next;
  if (opcode.direction != Opcode::Load)
    instruction.src[kData] = syntax.vector(next++, dataDwords(opcode));
  if (next < syntax.operandCount())
    instruction.src[kBase] = scalarOperand(syntax, next, isScratch ? 1 : 2);
  if (isScratch && instruction.toLds)
    throw Unsupported{"this form of load to LDS is not simulated"};
}

/// `[data,] address, resource, offset`.
void bindBuffer(Instruction &instruction, const Syntax &syntax, const Chip &chip) {
  const Opcode &opcode = *instruction.opcode;
  bindModifiers(instruction, syntax, chip);
  size_t next = 0;
  if (opcode.direction != Opcode::Load)
    instruction.src[kData] = syntax.vector(next++, dataDwords(opcode));
  else if (!instruction.toLds)
    instruction.dst = syntax.vector(next++, resultDwords(opcode));
  if (opcode.direction == Opcode::Atomic && syntax.has("sc0"))
    instruction.dst = Operand::ofRegister(instruction.src[kData].reg, resultDwords(opcode));
  instruction.offen = syntax.has("offen");
  instruction.idxen = syntax.has("idxen");
  if (unsigned dwords = instruction.offen + instruction.idxen)
    instruction.src[kAddress] = syntax.vector(next, dwords);
  instruction.src[kBase] = scalarOperand(syntax, next + 1, 4);
  instruction.src[kScalarOffset] = scalarOperand(syntax, next + 2, 1);
}

void bindScalarLoad(Instruction &instruction, const Syntax &syntax, const Chip &) {
  instruction.dst = syntax.destination(0, resultDwords(*instruction.opcode));
  if (instruction.dst.isVector())
    throw Unsupported{"a scalar load cannot write a vector register"};
  instruction.src[kBase] = scalarOperand(syntax, 1, 2);
  instruction.offset = syntax.number("offset");
  if (Operand offset = scalarOperand(syntax, 2, 1); offset.isRegister())
    instruction.src[kScalarOffset] = offset;
  else
    instruction.offset = offset.constant;
  // A scalar load's glc bit takes it past the caches, as sc1 does a vector load.
  instruction.sc1 = syntax.has("glc");
}

void addFamily(OpcodeTable &table, const std::string &prefix, decltype(Opcode::bind) bind,
               decltype(Opcode::run) run) {
  auto add = [&](const std::string &name, Opcode::Direction direction, unsigned bytes) -> Opcode & {
    return table.add(prefix + name, {.unit = Unit::VectorMemory,
                                     .bind = bind,
                                     .run = run,
                                     .direction = direction,
                                     .bytes = uint8_t(bytes)});
  };
  for (const auto &[size, bytes] : {std::pair<std::string, unsigned>("dword", 4),
                                    {"dwordx2", 8},
                                    {"dwordx3", 12},
                                    {"dwordx4", 16}}) {
    add("load_" + size, Opcode::Load, bytes);
    add("load_lds_" + size, Opcode::Load, bytes);
    add("store_" + size, Opcode::Store, bytes);
  }
  for (const auto &[size, bytes] : {std::pair<std::string, unsigned>("byte", 1), {"short", 2}}) {
    add("load_u" + size, Opcode::Load, bytes);
    add("load_lds_u" + size, Opcode::Load, bytes);
    add("load_s" + size, Opcode::Load, bytes).signExtends = true;
    add("store_" + size, Opcode::Store, bytes);
    add("store_" + size + "_d16_hi", Opcode::Store, bytes).part = Part::Word1;
  }
  for (const auto &[suffix, part] :
       {std::pair<std::string, Part>("_d16", Part::Word0), {"_d16_hi", Part::Word1}}) {
    for (std::string size : {"ubyte", "sbyte", "short"}) {
      Opcode &opcode = add("load_" + size + suffix, Opcode::Load, size == "short" ? 2 : 1);
      opcode.signExtends = size == "sbyte";
      opcode.part = part;
    }
  }
  for (unsigned bytes : {4, 8}) {
    for (const AtomicName &atomic : atomicsOf(bytes)) {
      std::string name = atomic.global;
      name += name.ends_with("_f") ? std::to_string(8 * bytes) : bytes == 8 ? "_x2" : "";
      Opcode &opcode = add("atomic_" + name, Opcode::Atomic, bytes);
      opcode.atomic = atomic.function;
      opcode.compares = atomic.compares;
    }
  }
}

} // namespace

void addGlobalOps(OpcodeTable &table) {
  addFamily(table, "global_", bindFlat, runVectorMemory<addressGlobal>);
  addFamily(table, "flat_", bindFlat, runVectorMemory<addressGlobal>);
  addFamily(table, "scratch_", bindFlat, runScratch);
  addFamily(table, "buffer_", bindBuffer, runVectorMemory<addressBuffer>);
  table.add("buffer_wbl2", {Unit::VectorMemory, bindModifiers, runWriteBack});
  table.add("buffer_inv", {Unit::VectorMemory, bindModifiers, runInvalidate});
  for (unsigned dwords : {1, 2, 4, 8, 16})
    table.add(dwords == 1 ? "s_load_dword" : format("s_load_dwordx%u", dwords),
              {.unit = Unit::ScalarMemory,
               .bind = bindScalarLoad,
               .run = runScalarLoad,
               .bytes = uint8_t(4 * dwords)});
}

} // namespace mla::sim
