// An MFMA's result may be used only after some wait states, which LLVM 22 counts along one path to
// the use. Where a branch offers a shorter one, it puts in too few.

#include "Faults.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

namespace mla::amdgpu {
namespace {

/// Searches the paths that take a branch within `missing` wait states.
const Instruction *findUseOf(ArrayRef<Instruction> code, const Operand &result, unsigned from,
                             int missing, bool hasJumped) {
  auto touches = [&](const Operand &operand) { return operand.overlaps(result); };
  for (unsigned at : code[from].successors) {
    const Instruction &next = code[at];
    bool jumps = hasJumped || at != from + 1;
    int left = missing - 1 - (next.is("S_NOP") ? static_cast<int>(next.sources[0].constant) : 0);
    if (any_of(next.sources, touches) || any_of(next.results, touches)) {
      if (jumps && !next.is("V_MFMA"))
        return &next;
    } else if (const Instruction *use =
                   left > 0 ? findUseOf(code, result, at, left, jumps) : nullptr) {
      return use;
    }
  }
  return nullptr;
}

/// The ISA asks for a wait state for each pass, and `beyondPasses` more.
template <int beyondPasses>
const Instruction *findEarlyUse(const Routine &routine, ArrayRef<Routine>) {
  for (auto [at, each] : enumerate(routine.code))
    if (each.is("V_MFMA")) {
      // With an operand of 8 bits, the one for all narrow formats takes twice the passes.
      auto isWide = [](const Operand &operand) { return operand.count == 8; };
      int passes = each.opcode.contains("F8F6F4") && any_of(each.sources, isWide) ? 8 : 4;
      passes *= each.opcode.contains("_32X32X") ? 2 : 1;
      if (const Instruction *use =
              findUseOf(routine.code, each.results[0], at, passes + beyondPasses, false))
        return use;
    }
  return nullptr;
}

/// Each block that has MFMAs ends them, and then pauses for as long as any needs.
void pauseBeforeBranches(Module &module) {
  auto isMfma = [](const Value *value) {
    const auto *call = dyn_cast<IntrinsicInst>(value);
    return call && call->getCalledFunction()->getName().starts_with("llvm.amdgcn.mfma.");
  };
  for (Function &function : module)
    for (BasicBlock &block : function) {
      IRBuilder<> builder(block.getTerminator());
      auto append = [&](StringRef text, ArrayRef<Value *> inputs) {
        auto types = map_to_vector(inputs, [](Value *input) { return input->getType(); });
        auto *type = FunctionType::get(builder.getVoidTy(), types, /*isVarArg=*/false);
        builder.CreateCall(
            InlineAsm::get(type, text, inputs.empty() ? "" : "v", /*hasSideEffects=*/true), inputs);
      };
      auto continuesSum = [&](User *user) {
        return isMfma(user) && cast<llvm::Instruction>(user)->getParent() == &block;
      };
      auto last = filter_to_vector(make_pointer_range(block), [&](llvm::Instruction *each) {
        return isMfma(each) && none_of(each->users(), continuesSum);
      });
      for (Value *each : last)
        append("", each);
      auto isLarge = [](Value *each) {
        return cast<IntrinsicInst>(each)->getCalledFunction()->getName().contains("32x32x");
      };
      if (!last.empty())
        append(any_of(last, isLarge) ? "s_nop 11\ns_nop 7" : "s_nop 11", {});
    }
}

constexpr const char *description = "after a branch, an MFMA's result is used too early";

} // namespace

const Fault earlyMfmaUseOnGfx942{description, findEarlyUse<3>, pauseBeforeBranches},
    earlyMfmaUseOnGfx950{description, findEarlyUse<4>, pauseBeforeBranches};

} // namespace mla::amdgpu
