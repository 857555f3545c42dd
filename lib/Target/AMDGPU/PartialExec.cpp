// An MFMA needs the whole wave, but LLVM 22 does not mark the scaled ones as convergent, and sinks
// them into divergent branches (llvm/llvm-project, pull request 178627).
//
// LLVM saves and restores EXEC with bitwise instructions. So the proof that EXEC is full is carried
// backward along every path, as a claim that some masks together cover all lanes:
//
//   instruction                        the claim before it
//   s_and_saveexec_b64 s[0:1], vcc     {exec}, which is true when a kernel starts
//   s_xor_b64 s[0:1], exec, s[0:1]     {exec, s[0:1]}
//   s_or_b64 exec, exec, s[0:1]        {exec, s[0:1]}
//   v_mfma ...                         {exec}
//
// A mask that an instruction makes in any other way leaves the claim, which only makes the claim
// harder to meet. An empty one is a fault.

#include "Faults.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

#include <set>

using namespace llvm;

namespace mla::amdgpu {
namespace {

/// Half a mask: in a scalar register, or spilled to a lane of a vector register or of scratch.
struct Place {
  int reg, lane = 0;
  auto operator<=>(const Place &) const = default;
};
using Claim = std::set<Place>;

constexpr Operand exec{execLo, 2};

/// A word of scratch counts as one more vector register.
Operand scratchAt(const Operand &offset) {
  return {registerCount + static_cast<int>(offset.constant), 1};
}

/// Rewrites a claim from after one instruction to before it.
class Step {
public:
  Step(const Instruction &instruction, const Claim &after) : before(after), after(after) {
    ArrayRef<Operand> in = instruction.sources, out = instruction.results;
    auto isAny = [&](std::initializer_list<StringRef> names) {
      return any_of(names, [&](StringRef name) { return instruction.is(name); });
    };
    if (instruction.is("V_WRITELANE") && in[1].count == 0) {
      if (before.erase({out[0].first, static_cast<int>(in[1].constant)}))
        add(in[0], {0});
      return;
    }
    if (instruction.is("SCRATCH_STORE_DWORD_ST")) {
      forget(scratchAt(in[1]));
      copy(scratchAt(in[1]), in[0]);
      return;
    }
    for (const Operand &result : out)
      forget(result);
    if (before.size() == after.size())
      return;

    if (instruction.is("V_READLANE") && in[1].count == 0) {
      add(in[0], {0, static_cast<int>(in[1].constant)});
    } else if (instruction.is("SCRATCH_LOAD_DWORD_ST")) {
      copy(out[0], scratchAt(in[0]));
    } else if (isAny({"S_MOV_B", "V_MOV_B32_e32", "V_ACCVGPR_"})) {
      // LLVM moves a vector register that holds spills with all lanes on.
      copy(out[0], in[0]);
    } else if (instruction.opcode.contains("_SAVEEXEC_")) {
      copy(out[0], exec);
      combine(instruction, exec, in[0], exec);
    } else if (isAny({"S_OR_B", "S_XOR_B", "S_ANDN2_B"})) {
      combine(instruction, out[0], in[0], in[1]);
    }
  }

  Claim before;
  bool isProven = false;

private:
  const Claim &after;

  /// The claim's places within `operand`, counted from its first register.
  SmallVector<Place> partsOf(const Operand &operand) const {
    SmallVector<Place> parts;
    for (Place place : after)
      if (operand.overlaps({place.reg, 1}))
        parts.push_back({place.reg - operand.first, place.lane});
    return parts;
  }

  void forget(const Operand &result) {
    for (Place part : partsOf(result))
      before.erase({result.first + part.reg, part.lane});
  }

  void add(const Operand &source, Place part) {
    if (source.count)
      before.insert({source.first + part.reg, part.lane});
    else
      isProven |= static_cast<int32_t>(source.constant >> 32 * part.reg) == -1;
  }

  void copy(const Operand &result, const Operand &source) {
    for (Place part : partsOf(result))
      add(source, part);
  }

  /// a & ~b and a ^ b have all the lanes of a but for those of b, which the claim may have anyway.
  void combine(const Instruction &instruction, const Operand &result, const Operand &a,
               const Operand &b) {
    bool isOr = instruction.is("S_OR_"), isXor = instruction.is("S_XOR_");
    for (Place part : partsOf(result)) {
      auto has = [&](const Operand &each) {
        return each.count && before.contains({each.first + part.reg});
      };
      if (isOr || ((isXor || instruction.is("S_ANDN2_")) && has(b)))
        add(a, part);
      if (isOr || (isXor && has(a)))
        add(b, part);
    }
  }
};

/// Proves that EXEC is full at one instruction after another. What one proof has met, the later
/// ones take as true.
class Prover {
public:
  explicit Prover(ArrayRef<Instruction> code) : code(code), met(code.size()) {}

  bool isFullAt(unsigned start) {
    SmallVector<std::pair<unsigned, Claim>> work{{start, {{execLo}}}, {start, {{execLo + 1}}}};
    while (!work.empty()) {
      auto [at, claim] = work.pop_back_val();
      if (any_of(met[at], [&](const Claim &each) { return std::ranges::includes(claim, each); }))
        continue;
      // A workgroup is whole waves, so each starts with a full EXEC.
      if (claim.empty() || (at == 0 && !claim.contains({execLo}) && !claim.contains({execLo + 1})))
        return false;
      for (unsigned previous : code[at].predecessors)
        if (Step step(code[previous], claim); !step.isProven)
          work.emplace_back(previous, std::move(step.before));
      met[at].push_back(std::move(claim));
    }
    return true;
  }

private:
  ArrayRef<Instruction> code;
  std::vector<SmallVector<Claim, 0>> met;
};

bool isMfma(const Instruction &each) { return each.is("V_MFMA") || each.is("V_SMFMA"); }

const Instruction *findPartialExec(const Routine &routine, ArrayRef<Routine> all) {
  // A function's own proof takes it to start with a full EXEC, and its callers answer for that.
  bool callsMayMultiply =
      any_of(all, [](const Routine &each) { return each.returns && any_of(each.code, isMfma); });
  Prover prover(routine.code);
  for (auto [at, each] : enumerate(routine.code))
    if ((isMfma(each) || (callsMayMultiply && each.is("S_SWAPPC"))) && !prover.isFullAt(at))
      return &each;
  return nullptr;
}

/// An instruction is not sunk past a use, so each scaled MFMA gets one that emits nothing.
void pinScaledMfmas(Module &module) {
  for (Function &function : module)
    for (llvm::Instruction &each : instructions(function))
      if (auto *call = dyn_cast<IntrinsicInst>(&each);
          call && call->getCalledFunction()->getName().starts_with("llvm.amdgcn.mfma.scale.")) {
        IRBuilder<> builder(call->getNextNode());
        auto *type = FunctionType::get(builder.getVoidTy(), call->getType(), /*isVarArg=*/false);
        builder.CreateCall(InlineAsm::get(type, "", "v", /*hasSideEffects=*/true), call);
      }
}

} // namespace

const Fault partialExec{"an MFMA may run with a partial EXEC; it needs the whole wave, so each "
                        "branch around it must be provably uniform, as after a readfirstlane",
                        findPartialExec, pinScaledMfmas};

} // namespace mla::amdgpu
