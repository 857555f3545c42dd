// On gfx950, one wave's MFMA can make another wave's v_pk_add_f32, v_pk_mul_f32 or v_pk_fma_f32
// read a stale register (llvm/llvm-project, issue 206825). Kernels without an MFMA are not safe
// either: the other wave may be another stream's, and sums made of v_pk_fma_f32 have been seen to
// lose terms (ROCm/rocMLIR, pull request 2459).

#include "Faults.h"

using namespace llvm;

namespace mla::amdgpu {
namespace {

const Instruction *findPackedF32(const Routine &routine, ArrayRef<Routine>) {
  for (const Instruction &each : routine.code)
    if (each.is("V_PK_ADD_F32") || each.is("V_PK_MUL_F32") || each.is("V_PK_FMA_F32"))
      return &each;
  return nullptr;
}

/// A function's own features replace the target machine's, and the last mention of one counts.
void turnOffPackedF32(Module &module) {
  for (Function &function : module)
    if (!function.isDeclaration()) {
      StringRef own = function.getFnAttribute("target-features").getValueAsString();
      function.addFnAttr("target-features",
                         (own + (own.empty() ? "" : ",") + "-packed-fp32-ops").str());
    }
}

} // namespace

const Fault packedF32{"a packed f32 instruction may read a stale register on this chip",
                      findPackedF32, turnOffPackedF32};

} // namespace mla::amdgpu
