//===- VectorAlu.cpp - Operands and results of the vector ALU -------------===//

#include "Ops/VectorAlu.h"
#include "Workgroup.h"

#include <cmath>

namespace mla::sim {
namespace {

constexpr Row kZeros{};
const bool kUseAvx2 = hostVectors() != HostVectors::Baseline;

unsigned shiftOf(Part part) {
  return part < Part::Word0 ? 8 * unsigned(part) : 16 * (unsigned(part) - 4);
}
unsigned widthOf(Part part) { return part < Part::Word0 ? 8 : 16; }

/// The lane that DPP reads for `lane`, or -1 if that is out of range (CDNA4 ISA table 94).
int dppSource(unsigned control, int lane) {
  int row = lane & ~15, place = lane & 15, amount = control & 15;
  if (control < 0x100)
    return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
  switch (control & ~15) {
  case 0x100:
    return place + amount < 16 ? lane + amount : -1;
  case 0x110:
    return place >= amount ? lane - amount : -1;
  case 0x120:
    return row | ((place - amount) & 15);
  case 0x150:
    return row | amount;
  }
  switch (control) {
  case 0x130:
    return lane < 63 ? lane + 1 : -1;
  case 0x134:
    return (lane + 1) & 63;
  case 0x138:
    return lane - 1;
  case 0x13c:
    return (lane - 1) & 63;
  case 0x140:
    return lane ^ 15;
  case 0x141:
    return lane ^ 7;
  case 0x142:
    return row - 1;
  case 0x143:
    return lane > 31 ? 31 : -1;
  }
  throw Unsupported{"its DPP control is reserved"};
}

void bindDpp(Instruction &instruction, const Syntax &syntax) {
  if (!instruction.src[0].isVector() ||
      instruction.src[0].dwords != (isWide(instruction.src[0].type) ? 2 : 1))
    throw Unsupported{"DPP needs a vector register"};
  instruction.dpp = true;
  instruction.dppControl = syntax.field(40, 9);
  instruction.boundControl = syntax.field(51, 1);
  dppSource(instruction.dppControl, 0);
  for (unsigned lane = 0; lane < kLanes; ++lane)
    instruction.dppLanes |=
        u64(syntax.field(60 + lane / 16, 1) & syntax.field(56 + lane / 4 % 4, 1)) << lane;
}

void bindSdwa(Instruction &instruction, const Syntax &syntax) {
  auto part = [&](unsigned low) {
    if (syntax.field(low, 3) > unsigned(Part::Dword))
      throw Unsupported{"its SDWA selector is reserved"};
    return Part(syntax.field(low, 3));
  };
  instruction.src[0].part = part(48);
  if (syntax.has("src1_sel"))
    instruction.src[1].part = part(56);
  if (syntax.has("dst_sel")) {
    instruction.dst.part = part(40);
    instruction.unused = Unused(std::min(syntax.field(43, 2), 2u));
  }
}

/// An opcode with only the VOP3 encoding picks the parts of its narrow operands with op_sel, and
/// keeps the rest of its destination.
void bindOpSel(Instruction &instruction, unsigned opSel) {
  for (unsigned i = 0; i < 3; ++i) {
    Operand &source = instruction.src[i];
    if (source.type == Type::B8)
      source.part = Part(opSel & 3);
    else if (isHalfWord(source.type) && opSel >> i & 1)
      source.part = Part::Word1;
  }
  if (instruction.dst.type == Type::B8)
    instruction.dst.part = Part(opSel >> 2);
  else if (isHalfWord(instruction.dst.type))
    instruction.dst.part = opSel >> 3 ? Part::Word1 : Part::Word0;
  instruction.unused = Unused::Preserve;
}

/// Gathers one instruction's operands into a batch, runs it, and applies the output modifiers.
class Evaluation {
public:
  Evaluation(Wave &wave, const Instruction &instruction)
      : wave(wave), instruction(instruction), opcode(*instruction.opcode), lanes(wave.exec()) {
    batch.context = {instruction.clamp, bool(wave.mode & kModeSaturate), !wave.group.chip.cdna4,
                     instruction.table};
  }

  /// Evaluates the opcode on the sources from `first` on.
  [[gnu::always_inline]] void run(unsigned first) {
    unsigned count = opcode.sourceCount();
    for (unsigned i = 0; i < count; ++i)
      gather(i, instruction.src[first + i]);
    opcode.vectorFunction(batch);
    if (opcode.result == Type::F32 || opcode.result == Type::F16)
      finishFloat();
    else if (opcode.result == Type::F64 && instruction.clamp)
      clampDoubles();
    findUnwritten(count);
  }

  Wave &wave;
  const Instruction &instruction;
  const Opcode &opcode;
  u64 lanes;
  LaneBatch batch;
  /// The lanes of each dword of the result that depend on unwritten values.
  u64 unwritten[2];

private:
  /// Replaces a dword of source `i` with `change` of it.
  template <typename Change>
  [[gnu::always_inline]] void modify(unsigned i, unsigned dword, Change change) {
    Row changed;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      changed[lane] = change(batch.sources[i][dword][lane]);
    batch.sources[i][dword] = (copies[i][dword] = changed).data();
  }

  [[gnu::always_inline]] void gather(unsigned i, const Operand &source) {
    if (source.type == Type::Bit) {
      u64 mask = wave.scalar(source);
      for (unsigned lane = 0; lane < kLanes; ++lane)
        copies[i][0][lane] = mask >> lane & 1;
      batch.sources[i][0] = copies[i][0].data();
      marks[i][0] = marks[i][1] = wave.unwritten.bits(source);
      return;
    }
    unsigned top = isWide(source.type);
    marks[i][1] = 0;
    for (unsigned dword = 0; dword <= top; ++dword) {
      marks[i][dword] = wave.unwritten.inDword(source, dword);
      if (source.isVector()) {
        batch.sources[i][dword] =
            (dword < source.dwords ? wave.vector(source.reg + dword) : kZeros).data();
      } else {
        copies[i][dword].fill(wave.scalar(source) >> 32 * dword);
        batch.sources[i][dword] = copies[i][dword].data();
      }
      if (instruction.dpp && i == 0)
        moveAcrossLanes(dword);
    }
    if (source.part != Part::Dword) {
      unsigned down = 32 - widthOf(source.part), up = down - shiftOf(source.part);
      if (source.signExtend)
        modify(i, 0, [=](u32 bits) { return u32(i32(bits << up) >> down); });
      else
        modify(i, 0, [=](u32 bits) { return bits << up >> down; });
    }
    if (source.neg || source.abs) {
      u32 sign = isHalfWord(source.type) ? 0x8000 : kSignBit;
      u32 keep = source.abs ? ~sign : ~0u, flip = source.neg ? sign : 0;
      modify(i, top, [=](u32 bits) { return (bits & keep) ^ flip; });
    }
    if (source.type == Type::F32 && !(wave.mode & kModeKeepInputDenormals))
      modify(i, 0, [](u32 bits) { return flushDenormal(bits); });
  }

  void moveAcrossLanes(unsigned dword) {
    const u32 *values = batch.sources[0][dword];
    u64 exec = wave.exec(), moved = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      int from = dppSource(instruction.dppControl, lane);
      bool valid = from >= 0 && exec >> from & 1;
      copies[0][dword][lane] = valid ? values[from] : 0;
      moved |= u64(valid && marks[0][dword] >> from & 1) << lane;
      lanes &= ~(u64(!valid && !instruction.boundControl) << lane);
    }
    lanes &= instruction.dppLanes;
    batch.sources[0][dword] = copies[0][dword].data();
    marks[0][dword] = moved;
  }

  double clamped(double value) const {
    if (std::isnan(value) && !(wave.mode & kModeClampNan))
      return value;
    return value > 0 ? std::min(value, 1.0) : 0;
  }

  void clampDoubles() {
    auto &[low, high] = batch.result;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      u64 bits =
          Codec<double>::encode(clamped(Codec<double>::decode(u64(high[lane]) << 32 | low[lane])));
      low[lane] = bits;
      high[lane] = bits >> 32;
    }
  }

  [[gnu::always_inline]] void finishFloat() {
    bool isHalf = opcode.result == Type::F16;
    if (instruction.clamp || instruction.outputScale != 1) {
      // The output modifier does nothing in IEEE mode, or while denormal results are kept.
      u32 keepsDenormals = kModeKeepOutputDenormals << 2 * isHalf;
      float scale = wave.mode & (kModeIeee | keepsDenormals) ? 1 : instruction.outputScale;
      for (u32 &bits : batch.result[0]) {
        float value = (isHalf ? widen<kF16>(bits) : toFloat(bits)) * scale;
        if (instruction.clamp)
          value = clamped(value);
        bits = isHalf ? narrow<kF16>(value) : toBits(value);
      }
    }
    if (!isHalf && !(wave.mode & kModeKeepOutputDenormals))
      for (u32 &bits : batch.result[0])
        bits = flushDenormal(bits);
  }

  [[gnu::always_inline]] void findUnwritten(unsigned count) {
    unwritten[0] = unwritten[1] = 0;
    for (unsigned i = 0; i < count; ++i) {
      unwritten[0] |= marks[i][0];
      unwritten[1] |= marks[i][0] | marks[i][1];
    }
    // Carries run upwards, so the low dword of a 64-bit result may ignore the high ones.
    if (!isWide(opcode.result))
      unwritten[0] = unwritten[1];
    if (unwritten[0] && opcode.is(kSelects | kPermutesBytes)) [[unlikely]]
      unwritten[0] = marksOfChosenSources();
  }

  u64 marksOfChosenSources() const {
    u64 used[2] = {};
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      u32 choice = batch.sources[2][0][lane];
      if (opcode.is(kSelects))
        used[choice] |= u64(1) << lane;
      else
        for (unsigned byte = 0; byte < 4; ++byte)
          if (u8 pick = choice >> 8 * byte; pick < 12)
            used[pick < 4 || pick == 8 || pick == 9] |= u64(1) << lane;
    }
    return (marks[0][0] & used[0]) | (marks[1][0] & used[1]) | marks[2][0];
  }

  Row copies[4][2];
  u64 marks[4][2];
};

/// Moves a result to its part of the destination.
[[gnu::always_inline]] inline void place(Row &result, const Row &old, Part part, Unused unused) {
  unsigned shift = shiftOf(part), spare = 32 - widthOf(part);
  u32 keep = unused == Unused::Preserve ? ~(~0u >> spare << shift) : 0;
  u32 take = unused == Unused::SignExtend ? ~0u : ~0u >> spare << shift;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    result[lane] = (u32(i32(result[lane] << spare) >> spare) << shift & take) | (old[lane] & keep);
}

[[gnu::always_inline]] inline void execute(Wave &wave, const Instruction &instruction) {
  wave.trace.vector(instruction.opcode->is(kQuarterRate)      ? 4
                    : instruction.opcode->is(kTranscendental) ? 2
                                                              : 1);
  Evaluation evaluation(wave, instruction);
  evaluation.run(0);
  LaneBatch &batch = evaluation.batch;
  const Operand &dst = instruction.dst;
  if (dst.isRegister() && dst.part != Part::Dword)
    place(batch.result[0], wave.vector(dst.reg), dst.part, instruction.unused);
  for (unsigned dword = 0; dword < dst.dwords; ++dword)
    wave.setVector(dst.reg + dword, batch.result[dword], evaluation.lanes,
                   evaluation.unwritten[dword]);
  if (!instruction.opcode->hasFlag)
    return;
  u64 mask = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    mask |= u64(batch.flags[lane]) << lane;
  mask &= evaluation.lanes;
  u64 unwritten = evaluation.unwritten[1] & evaluation.lanes;
  wave.setScalar(instruction.secondDst, mask, unwritten);
  if (instruction.opcode->is(kWritesExec))
    wave.setScalar(Operand::ofRegister(kExec, 2), mask, unwritten);
}

[[gnu::always_inline]] inline void executePacked(Wave &wave, const Instruction &instruction) {
  if (instruction.dst.dwords == 2)
    wave.trace.add(Trace::PackedF32);
  else
    wave.trace.vector();
  Evaluation low(wave, instruction), high(wave, instruction);
  low.run(0);
  high.run(3);
  const Operand &dst = instruction.dst;
  if (dst.dwords == 2) {
    wave.setVector(dst.reg, low.batch.result[0], low.lanes, low.unwritten[0]);
    wave.setVector(dst.reg + 1, high.batch.result[0], low.lanes, high.unwritten[0]);
    return;
  }
  // One good half is reason enough to write the register.
  place(high.batch.result[0], low.batch.result[0], Part::Word1, Unused::Preserve);
  wave.setVector(dst.reg, high.batch.result[0], low.lanes, low.unwritten[0] & high.unwritten[0]);
}

[[MLAC_SIM_AVX2]] void runPackedAvx2(Wave &wave, const Instruction &instruction) {
  executePacked(wave, instruction);
}

void runPackedBaseline(Wave &wave, const Instruction &instruction) {
  executePacked(wave, instruction);
}

[[MLAC_SIM_AVX2]] void runVectorAluAvx2(Wave &wave, const Instruction &instruction) {
  execute(wave, instruction);
}

void runVectorAlu(Wave &wave, const Instruction &instruction) { execute(wave, instruction); }

} // namespace

void runPacked(Wave &wave, const Instruction &instruction) {
  (kUseAvx2 ? runPackedAvx2 : runPackedBaseline)(wave, instruction);
}

static void bindVectorAlu(Instruction &instruction, const Syntax &syntax, const Chip &) {
  const Opcode &opcode = *instruction.opcode;
  size_t next = 0;
  if (opcode.result != Type::None) {
    instruction.dst = syntax.vector(next++, isWide(opcode.result) ? 2 : 1);
    instruction.dst.type = opcode.result;
  }
  if (opcode.hasFlag && (instruction.secondDst = syntax.destination(next++, 2)).isVector())
    throw Unsupported{"its mask is not a scalar register"};
  unsigned count = opcode.sourceCount();
  for (unsigned i = 0; i < count - opcode.is(kAccumulates | kImplicitVcc); ++i) {
    Operand &source = instruction.src[i] = syntax.operand(next++, opcode.sources[i]);
    if (source.type == Type::Bit && source.isVector())
      throw Unsupported{"its mask is not a scalar register"};
  }
  if (opcode.is(kAccumulates))
    instruction.src[count - 1] = instruction.dst;
  if (opcode.is(kImplicitVcc))
    instruction.src[count - 1] = Operand::ofRegister(kVcc, 2, Type::Bit);

  instruction.table = syntax.has("bitop3") ? syntax.number("bitop3") : opcode.table;
  instruction.clamp = syntax.has("clamp");
  instruction.outputScale = syntax.has("mul") ? syntax.number("mul") : syntax.has("div") ? 0.5 : 1;
  bool isFloat = opcode.result == Type::F32 || opcode.result == Type::F16;
  bool clamps = isFloat || opcode.result == Type::F64 || opcode.is(kHandlesClamp);
  if ((instruction.outputScale != 1 && !isFloat) || (instruction.clamp && !clamps))
    throw Unsupported{"its output modifier is not simulated"};
  if (syntax.has("neg_lo") || syntax.has("neg_hi"))
    throw Unsupported{"its input modifier is not simulated"};

  constexpr unsigned vop3 = 0x34, vop3p = 0x1a7;
  if (syntax.encoding == "sdwa")
    bindSdwa(instruction, syntax);
  else if (syntax.encoding == "dpp")
    bindDpp(instruction, syntax);
  else if (syntax.encoding.empty() && syntax.field(26, 6) == vop3 && syntax.field(23, 9) != vop3p &&
           syntax.name.find("legacy") == std::string::npos)
    bindOpSel(instruction, syntax.field(11, 4));
  else if (syntax.has("op_sel") || syntax.has("op_sel_hi"))
    throw Unsupported{"op_sel is not simulated for this encoding"};
}

Opcode &detail::addVectorOp(OpcodeTable &table, std::string_view name,
                            const std::array<Type, 4> &sources, Type result, bool hasFlag,
                            void (*baseline)(LaneBatch &), void (*avx2)(LaneBatch &),
                            uint32_t traits) {
  return table.add(std::string(name), {.unit = Unit::VectorAlu,
                                       .bind = bindVectorAlu,
                                       .run = kUseAvx2 ? runVectorAluAvx2 : runVectorAlu,
                                       .traits = traits,
                                       .sources = sources,
                                       .result = result,
                                       .hasFlag = hasFlag,
                                       .vectorFunction = kUseAvx2 ? avx2 : baseline});
}

} // namespace mla::sim
