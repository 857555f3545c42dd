// LLVM's fatal errors, in a host process that goes on. The compiler's C API takes only specs, and
// no valid spec fails so. The IR therefore enters by mla::compile, which that API wraps.

#include "mla/Bundle/Bundle.h"
#include "mla/Compiler/Compiler.h"
#include "mlac/compiler.h"

#include <gtest/gtest.h>

#include <thread>

namespace mla::test {
namespace {

std::string bundleFor(const std::string &target) {
  char *bundle = nullptr, *message = nullptr;
  size_t size = 0;
  std::string spec = toJson(KernelSpec{.op = KernelOp::Merge, .target = target});
  EXPECT_EQ(mlac_compiler_compile(spec.c_str(), &bundle, &size, &message), 0) << message;
  std::string bytes(bundle, size);
  mlac_compiler_free(bundle);
  mlac_compiler_free(message);
  return bytes;
}

/// `intrinsic` is another vendor's, so the target's instruction selection gives up on it.
void expectToSurvive(const std::string &target, const std::string &intrinsic) {
  Source source{.spec = {.target = target}, .name = "fatal.mlir"};
  source.text =
      concat("llvm.func @kernel() attributes {tile.params = [], ",
             "tile.launch = {threads = 64 : i32}, ", "tile.target = #tile.target<\"", target,
             "\">} {\n", "llvm.call_intrinsic \"", intrinsic, "\"() : () -> ()\nllvm.return }");
  auto failAndGoOn = [&, before = bundleFor(target)] {
    try {
      compile(source);
      ADD_FAILURE() << "it compiled";
    } catch (const Error &error) {
      EXPECT_EQ(error.status(), MLAC_COMPILE_FAILED);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "LLVM failed: Cannot select", error.what());
    }
    EXPECT_TRUE(bundleFor(target) == before);
  };
  failAndGoOn();
  failAndGoOn();
  // A lock that the error had left held would stop another thread.
  std::thread(failAndGoOn).join();
}

TEST(FatalError, LeavesTheAmdCompilerUsable) { expectToSurvive("gfx950", "llvm.nvvm.membar.gl"); }

TEST(FatalError, LeavesTheNvidiaCompilerUsable) {
  expectToSurvive("sm_90a", "llvm.amdgcn.s.barrier");
}

} // namespace
} // namespace mla::test
