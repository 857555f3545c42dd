//===- Instruction.h - A decoded instruction, ready to run ------*- C++ -*-===//

#ifndef MLA_SIM_ISA_INSTRUCTION_H
#define MLA_SIM_ISA_INSTRUCTION_H

#include "Chip.h"

#include <array>
#include <cstdint>

namespace mla::sim {

struct Opcode;
struct Wave;

/// One numbering covers every register. Scalar ones keep the numbers of their encoding.
constexpr unsigned kVcc = 106, kM0 = 124, kExec = 126, kScc = 128, kScalarRegisters = 130;
constexpr unsigned kFirstVgpr = 256, kFirstAgpr = 512, kRegisters = 768;

/// One vector register.
struct alignas(64) Row : std::array<uint32_t, kLanes> {};

enum class Unit : uint8_t {
  Control,
  ScalarAlu,
  ScalarMemory,
  VectorAlu,
  Matrix,
  Lds,
  VectorMemory
};

/// How an ALU reads an operand, which decides what its constants and modifiers mean.
enum class Type : uint8_t { None, B8, B16, B32, B64, I64, F16, F32, F64, F16x2, Bf16x2, Bit };

/// A part of a register, numbered as in SDWA.
enum class Part : uint8_t { Byte0, Byte1, Byte2, Byte3, Word0, Word1, Dword };

/// What a write to a part does with the other bits, numbered as in SDWA.
enum class Unused : uint8_t { Zero, SignExtend, Preserve };

struct Operand {
  uint64_t constant = 0;
  uint16_t reg = 0;
  uint8_t dwords = 0; ///< 0 for a constant, or for no operand.
  Type type = Type::None;
  Part part = Part::Dword;
  bool neg = false, abs = false, signExtend = false;

  static Operand ofRegister(unsigned reg, unsigned dwords, Type type = Type::None) {
    return {.reg = uint16_t(reg), .dwords = uint8_t(dwords), .type = type};
  }
  bool isRegister() const { return dwords != 0; }
  bool isVector() const { return dwords != 0 && reg >= kFirstVgpr; }
};

/// Where the operands of a memory instruction are in `Instruction::src`.
enum MemoryOperand : unsigned { kAddress, kData, kSecondData, kBase, kScalarOffset, kLdsBase };

/// Where the operands of a matrix instruction are in `Instruction::src`.
enum MatrixOperand : unsigned { kMatrixA, kMatrixB, kMatrixC, kScaleA, kScaleB };

struct Instruction {
  void (*run)(Wave &, const Instruction &) = nullptr;
  const Opcode *opcode = nullptr; ///< Null if the simulator cannot run it.
  Unit unit = Unit::Control;
  uint8_t size = 4;
  uint16_t vgprsNeeded = 0, agprsNeeded = 0;
  uint32_t index = 0;   ///< In the program.
  uint64_t address = 0; ///< As a disassembler shows it.

  Operand dst;
  Operand secondDst; ///< A lane mask, SCC, or the other register of a swap.
  /// A packed instruction has the sources of its low half in 0 to 2, and of its high half in 3
  /// to 5.
  std::array<Operand, 6> src;
  bool writesExec = false;
  uint8_t idleStates = 0; ///< The wait states that an s_nop adds to its own.

  Unused unused = Unused::Zero;
  bool clamp = false;
  uint8_t table = 0; ///< The truth table of a bitop3 or a comparison.
  float outputScale = 1;

  bool dpp = false, boundControl = false;
  uint16_t dppControl = 0;
  uint64_t dppLanes = 0; ///< The lanes that the row and bank masks enable.

  int32_t offset = 0, secondOffset = 0;
  bool sc1 = false, nt = false, offen = false, idxen = false, toLds = false;

  uint8_t passes = 0;                    ///< Of four cycles, in the matrix core.
  std::array<uint8_t, 2> matrixFormat{}; ///< Of A and B.
};

} // namespace mla::sim

#endif // MLA_SIM_ISA_INSTRUCTION_H
