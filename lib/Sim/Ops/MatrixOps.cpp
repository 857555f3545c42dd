//===- MatrixOps.cpp - MFMA -----------------------------------------------===//
//
// CDNA4 ISA §7.1 and §7.2. Products are exact, and are summed in f32 in the order of k; the chip's
// order and inner precision are not documented.
//
//===----------------------------------------------------------------------===//

#include "Error.h"
#include "Isa/Formats.h"
#include "Isa/LaneMaps.h"
#include "Isa/Opcode.h"
#include "Ops/Host.h"
#include "Workgroup.h"

#include <cstring>

namespace mla::sim {
namespace {

/// The first five are numbered as in cbsz and blgp.
enum Element : uint8_t { kE4m3, kE5m2, kE2m3, kE3m2, kE2m1, kE4m3Fnuz, kE5m2Fnuz, kHalf, kBrain };

constexpr unsigned kScaleBlock = 32;

unsigned bitsOf(uint8_t element) { return element >= kHalf ? 16 : element == kE2m1 ? 4 : 8; }

/// One operand as floats, by item and lane.
struct Unpacked {
  alignas(64) float items[32][kLanes];
  /// The rows (or columns) at each k.
  const float *at[128];
};

template <Format F>
[[gnu::always_inline]] inline void unpackAs(Unpacked &__restrict out, const Row *registers,
                                            unsigned count) {
  constexpr unsigned perRegister = 32 / F.bits();
  for (unsigned item = 0; item < count * perRegister; ++item)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      out.items[item][lane] =
          widen<F>(registers[item / perRegister][lane] >> item % perRegister * F.bits());
}

[[gnu::always_inline]] inline void unpack(Unpacked &out, Wave &wave, const Instruction &instruction,
                                          unsigned which) {
  const Row *registers = &wave.vector(instruction.src[which].reg);
  unsigned count = instruction.src[which].dwords, element = instruction.matrixFormat[which];
  switch (element) {
  case kE4m3:
    unpackAs<kFp8>(out, registers, count);
    break;
  case kE5m2:
    unpackAs<kBf8>(out, registers, count);
    break;
  case kE2m1:
    unpackAs<kFp4>(out, registers, count);
    break;
  case kE4m3Fnuz:
    unpackAs<kFp8Fnuz>(out, registers, count);
    break;
  case kE5m2Fnuz:
    unpackAs<kBf8Fnuz>(out, registers, count);
    break;
  case kHalf:
    unpackAs<kF16>(out, registers, count);
    break;
  default:
    unpackAs<kBf16>(out, registers, count);
  }
  // A run of consecutive k fills a lane's registers, or four of them if there are more.
  unsigned rows = instruction.opcode->rows, run = std::min(count, 4u) * 32 / bitsOf(element);
  const auto &map = laneMaps().operand[rows == 32][std::countr_zero(run)];
  for (unsigned k = 0; k < instruction.opcode->depth; ++k)
    out.at[k] = &out.items[map[k].item][map[k].group * rows];
}

/// By lane: the scale of row `lane % rows` in the block of k numbered `lane / rows`.
void readScales(float *scales, Wave &wave, const Operand &operand) {
  for (unsigned lane = 0; lane < kLanes; ++lane)
    scales[lane] = scaleValue(
        operand.isVector() ? wave.vector(operand.reg)[lane] >> 8 * unsigned(operand.part) & 0xff
                           : operand.constant);
}

/// Adds A × B to `result`, in tiles of `Height` rows and 16 columns.
template <unsigned Height, bool Fused>
[[gnu::always_inline]] inline void multiply(Wave &wave, const Instruction &instruction,
                                            Row *result) {
  using Columns = float __attribute__((vector_size(64), aligned(4), may_alias));
  const unsigned rows = instruction.opcode->rows, depth = instruction.opcode->depth;
  Unpacked operands[2];
  float scales[2][kLanes];
  bool scaled = instruction.src[kScaleA].type != Type::None;
#pragma clang loop unroll(disable)
  for (unsigned which = 0; which < 2; ++which) {
    unpack(operands[which], wave, instruction, which);
    if (scaled)
      readScales(scales[which], wave, instruction.src[kScaleA + which]);
  }
  const auto &[a, b] = operands;
  const auto &places = laneMaps().result[rows == 32];
  const unsigned block = scaled ? kScaleBlock : depth;

  for (unsigned column = 0; column < rows; column += 16) {
    for (unsigned row = 0; row < rows; row += Height) {
      for (unsigned first = 0; first < depth; first += block) {
        Columns sums[Height] = {};
        for (unsigned k = first; k < first + block; ++k) {
          Columns right = *reinterpret_cast<const Columns *>(b.at[k] + column);
#pragma unroll
          for (unsigned i = 0; i < Height; ++i) {
            Columns left = a.at[k][row + i] - Columns{};
            if constexpr (Fused)
              sums[i] = __builtin_elementwise_fma(left, right, sums[i]);
            else
              sums[i] += left * right;
          }
        }
#pragma unroll
        for (unsigned i = 0; i < Height; ++i) {
          if (unsigned lanes = first / kScaleBlock * rows; scaled)
            sums[i] *= scales[0][lanes + row + i] *
                       *reinterpret_cast<const Columns *>(&scales[1][lanes + column]);
          auto [group, item] = places[row + i];
          *reinterpret_cast<Columns *>(&result[item][group * rows + column]) += sums[i];
        }
      }
    }
  }
}

[[MLAC_SIM_AVX512]] void multiplyAvx512(Wave &wave, const Instruction &instruction, Row *result) {
  multiply<16, true>(wave, instruction, result);
}
[[MLAC_SIM_AVX2]] void multiplyAvx2(Wave &wave, const Instruction &instruction, Row *result) {
  multiply<4, true>(wave, instruction, result);
}
void multiplyBaseline(Wave &wave, const Instruction &instruction, Row *result) {
  multiply<2, false>(wave, instruction, result);
}

/// An unwritten element of A spoils its row of the result, and one of B its column.
void findUnwritten(Wave &wave, const Instruction &instruction, uint64_t *marks) {
  unsigned rows = instruction.opcode->rows;
  uint64_t groupLanes = (uint64_t(1) << rows) - 1, spoiled[2];
  for (unsigned which = 0; which < 2; ++which) {
    uint64_t lanes = wave.unwritten.inAnyDword(instruction.src[which]) |
                     wave.unwritten.inAnyDword(instruction.src[kScaleA + which]);
    for (unsigned distance = rows; distance < kLanes; distance *= 2)
      lanes |= std::rotl(lanes, distance);
    spoiled[which] = lanes;
  }
  for (unsigned item = 0; item < instruction.dst.dwords; ++item)
    marks[item] = wave.unwritten.inDword(instruction.src[kMatrixC], item) | spoiled[1];
  forEachLane(spoiled[0] & groupLanes, [&](unsigned row) {
    auto [group, item] = laneMaps().result[rows == 32][row];
    marks[item] |= groupLanes << group * rows;
  });
}

template <void (*Multiply)(Wave &, const Instruction &, Row *)>
void runMatrix(Wave &wave, const Instruction &instruction) {
  wave.trace.add(Trace::Matrix, instruction.passes);
  if (wave.exec() != kAllLanes)
    wave.report(Hazard::Instruction,
                format("EXEC is 0x%016lx, but an MFMA reads and writes every lane", wave.exec()));
  const Operand &c = instruction.src[kMatrixC], &d = instruction.dst;
  Row result[16];
  uint64_t marks[16];
  for (unsigned item = 0; item < d.dwords; ++item) {
    if (c.isVector())
      result[item] = wave.vector(c.reg + item);
    else
      result[item].fill(c.constant);
  }
  Multiply(wave, instruction, result);
  findUnwritten(wave, instruction, marks);
  for (unsigned item = 0; item < d.dwords; ++item)
    wave.setVector(d.reg + item, result[item], kAllLanes, marks[item]);
}

void bindScales(Instruction &instruction, const Syntax &syntax) {
  for (unsigned which = 0; which < 2; ++which) {
    Operand &scale = instruction.src[kScaleA + which] = syntax.operand(4 + which, Type::F32);
    if (scale.isRegister() && !scale.isVector())
      throw Unsupported{"a scale must be a VGPR or a constant"};
    scale.part = Part(syntax.field(11 + which, 1) | syntax.field(59 + which, 1) << 1);
    scale.constant = scale.constant >> 23 & 0xff;
  }
}

void bindMatrix(Instruction &instruction, const Syntax &syntax, const Chip &chip) {
  const Opcode &opcode = *instruction.opcode;
  bool mixed = syntax.name.ends_with("f8f6f4");
  if (syntax.has("abid") || (!mixed && (syntax.has("cbsz") || syntax.has("blgp"))))
    throw Unsupported{"an MFMA's broadcasts are not simulated"};
  instruction.dst = syntax.vector(0, opcode.rows * opcode.rows / kLanes);
  bool allFp4 = true;
  for (unsigned which = 0; which < 2; ++which) {
    uint8_t element = mixed ? syntax.number(which ? "blgp" : "cbsz") : opcode.matrixFormat[which];
    if (mixed && element != kE4m3 && element != kE5m2 && element != kE2m1)
      throw Unsupported{"of the f8f6f4 formats, only those of 8 and 4 bits are simulated"};
    if (!chip.cdna4 && element <= kE5m2)
      element += kE4m3Fnuz;
    allFp4 &= element == kE2m1;
    instruction.matrixFormat[which] = element;
    instruction.src[which] =
        syntax.vector(1 + which, opcode.rows * opcode.depth * bitsOf(element) / (32 * kLanes));
  }
  Operand &c = instruction.src[kMatrixC] = syntax.operand(3, Type::F32);
  if (c.isRegister())
    c = syntax.vector(3, instruction.dst.dwords);
  if (syntax.name.starts_with("v_mfma_scale"))
    bindScales(instruction, syntax);
  // Table 28.
  instruction.passes = opcode.rows / 4 * (mixed && !allFp4 ? 2 : 1);
}

} // namespace

void addMatrixOps(OpcodeTable &table) {
  HostVectors host = hostVectors();
  auto run = host == HostVectors::Avx512 ? runMatrix<multiplyAvx512>
             : host == HostVectors::Avx2 ? runMatrix<multiplyAvx2>
                                         : runMatrix<multiplyBaseline>;
  for (uint8_t rows : {16, 32}) {
    // `area` is rows × depth.
    auto add = [&](const char *prefix, unsigned area, const char *type, Element a, Element b) {
      std::string side = std::to_string(rows) + "x";
      table.add(prefix + side + side + std::to_string(area / rows) + "_" + type,
                {.unit = Unit::Matrix,
                 .bind = bindMatrix,
                 .run = run,
                 .rows = rows,
                 .depth = uint8_t(area / rows),
                 .matrixFormat = {a, b}});
    };
    const char *plain = "v_mfma_f32_";
    for (unsigned area : {256, 512}) {
      add(plain, area, "f16", kHalf, kHalf);
      add(plain, area, "bf16", kBrain, kBrain);
    }
    add(plain, 512, "fp8_fp8", kE4m3, kE4m3);
    add(plain, 512, "fp8_bf8", kE4m3, kE5m2);
    add(plain, 512, "bf8_fp8", kE5m2, kE4m3);
    add(plain, 512, "bf8_bf8", kE5m2, kE5m2);
    add(plain, 2048, "f8f6f4", kE4m3, kE4m3);
    add("v_mfma_scale_f32_", 2048, "f8f6f4", kE4m3, kE4m3);
  }
}

} // namespace mla::sim
