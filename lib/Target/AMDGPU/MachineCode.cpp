#include "MachineCode.h"
#include "mla/Bundle/Error.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCExpr.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ELFObjectFile.h"

using namespace llvm;

namespace mla::amdgpu {
namespace {

constexpr int wordBytes = 4;
/// The trap of llvm.trap in the HSA ABI. The wave goes on after others.
constexpr int abortTrap = 2;

template <typename T>
T checked(Expected<T> value) {
  if (!value)
    fail(MLAC_COMPILE_FAILED, "LLVM made a bad object file: ", toString(value.takeError()));
  return std::move(*value);
}

/// LLVM does not install its tables of this target's registers, but their names say enough, as in
/// VGPR4_VGPR5 and EXEC_HI. Special registers other than VCC and EXEC come out as the constant 0.
Operand registersNamed(StringRef name) {
  int count = name.count("GPR"), index = 0;
  for (auto [file, first] : {std::pair("VGPR", firstVgpr), {"SGPR", 0}, {"AGPR", firstAgpr}})
    if (name.consume_front(file) && !name.consumeInteger(10, index))
      return {first + index, count};
  for (auto [pair, low] : {std::pair("VCC", vccLo), {"EXEC", execLo}})
    if (name.consume_front(pair))
      return {low + (name == "_HI"), name.empty() ? 2 : 1};
  return {};
}

Instruction describe(const MCInst &decoded, uint64_t offset, const TargetMachine &machine) {
  const MCRegisterInfo &registers = *machine.getMCRegisterInfo();
  const MCInstrDesc &description = machine.getMCInstrInfo()->get(decoded.getOpcode());
  Instruction instruction{machine.getMCInstrInfo()->getName(decoded.getOpcode()), offset};
  for (auto [index, each] : enumerate(decoded)) {
    Operand operand;
    if (each.isReg())
      operand = registersNamed(registers.getName(each.getReg()));
    else if (each.isImm())
      operand.constant = each.getImm();
    else if (each.isExpr()) // A literal that an inline constant could have held.
      each.getExpr()->evaluateAsAbsolute(operand.constant);
    if (index < description.getNumDefs())
      instruction.results.push_back(operand);
    else
      instruction.sources.push_back(operand);
  }
  for (MCPhysReg implicit : description.implicit_defs())
    instruction.results.push_back(registersNamed(registers.getName(implicit)));
  return instruction;
}

/// The offset that the instruction at `at` may jump to.
std::optional<uint64_t> targetOf(ArrayRef<Instruction> code, unsigned at) {
  const Instruction &jump = code[at];
  if (jump.is("S_BRANCH") || jump.is("S_CBRANCH"))
    return jump.offset + wordBytes * (1 + static_cast<int16_t>(jump.sources[0].constant));
  // Beyond 128 KiB a branch is s_getpc, s_add, s_addc and s_setpc. So is a tail call, but its
  // distance is 0 until it is linked.
  if (jump.is("S_SETPC") && at >= 3 && code[at - 3].is("S_GETPC") && code[at - 2].is("S_ADD_U32"))
    if (auto distance = static_cast<int32_t>(code[at - 2].sources[1].constant))
      return code[at - 2].offset + distance;
  return std::nullopt;
}

void connect(Routine &routine) {
  std::vector<Instruction> &code = routine.code;
  for (auto [at, instruction] : enumerate(code)) {
    bool aborts = instruction.is("S_TRAP") && instruction.sources[0].constant == abortTrap;
    bool fallsThrough = !aborts && !instruction.is("S_ENDPGM") && !instruction.is("S_BRANCH") &&
                        !instruction.is("S_SETPC");
    if (fallsThrough && at + 1 < code.size())
      instruction.successors.push_back(at + 1);
    // A branch may also go to an empty block that ends the function, for code that is unreachable.
    if (std::optional<uint64_t> target = targetOf(code, at); target && target <= code.back().offset)
      instruction.successors.push_back(
          partition_point(code, [&](const Instruction &each) { return each.offset < target; }) -
          code.begin());
    else
      routine.returns |= instruction.is("S_SETPC");
    for (unsigned next : instruction.successors)
      code[next].predecessors.push_back(at);
  }
}

} // namespace

std::vector<Routine> disassemble(StringRef object, const TargetMachine &machine) {
  const MCSubtargetInfo *chip = machine.getMCSubtargetInfo();
  MCContext context(machine.getTargetTriple(), machine.getMCAsmInfo(), machine.getMCRegisterInfo(),
                    chip);
  std::unique_ptr<MCDisassembler> decoder(machine.getTarget().createMCDisassembler(*chip, context));
  auto file = checked(object::ELF64LEObjectFile::create(MemoryBufferRef(object, "kernel.o")));

  std::vector<Routine> routines;
  for (object::ELFSymbolRef symbol : file.symbols()) {
    if (symbol.getELFType() != ELF::STT_FUNC || symbol.getSize() == 0)
      continue;
    StringRef section = checked(checked(symbol.getSection())->getContents());
    ArrayRef<uint8_t> bytes =
        arrayRefFromStringRef(section.substr(checked(symbol.getValue()), symbol.getSize()));
    Routine &routine = routines.emplace_back();
    routine.name = checked(symbol.getName());
    routine.code.reserve(bytes.size() / wordBytes);
    for (uint64_t offset = 0, size = 0; offset < bytes.size(); offset += size) {
      MCInst decoded;
      if (!decoder->getInstruction(decoded, size, bytes.drop_front(offset), offset, nulls()))
        fail(MLAC_COMPILE_FAILED, "the machine code cannot be checked: there is no instruction at ",
             routine.name, "+0x", std::hex, offset);
      routine.code.push_back(describe(decoded, offset, machine));
    }
    connect(routine);
  }
  return routines;
}

} // namespace mla::amdgpu
