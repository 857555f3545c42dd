// From LLVM IR to code that a GPU's driver loads. Whatever can fail here throws mla::Error.

#ifndef MLA_TARGET_EMIT_H
#define MLA_TARGET_EMIT_H

#include "mla/Bundle/Error.h"
#include "mla/Bundle/Kernel.h"
#include "mla/Target/TargetInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mla {

/// The code would be right, but much slower than its schedule promises.
struct SlowCode : Error {
  explicit SlowCode(const std::string &why) : Error(MLAC_COMPILE_FAILED, why) {}
};

class Emitter {
public:
  static std::unique_ptr<Emitter> create(const TargetInfo &target);
  virtual ~Emitter() = default;

  /// Links what the module calls, and optimizes it.
  void prepare(llvm::Module &module);
  /// AMD's assembly, or PTX.
  virtual std::string assembly(llvm::Module &module);
  /// Fills in the code and the resources of `kernel`.
  virtual void emit(llvm::Module &module, Kernel &kernel) = 0;

protected:
  Emitter(llvm::StringRef triple, llvm::StringRef chip, llvm::StringRef features);
  /// Adds what MLIR could not, before the module is optimized.
  virtual void complete(llvm::Module &module) = 0;
  std::string generate(llvm::Module &module, llvm::CodeGenFileType type);

  std::unique_ptr<llvm::TargetMachine> machine;
};

std::unique_ptr<Emitter> createAmdEmitter(const TargetInfo &target);
std::unique_ptr<Emitter> createNvidiaEmitter(const TargetInfo &target);

/// Runs a linker, which resets LLVM's global switches, while no pass of ours reads them.
void runExclusively(llvm::function_ref<void()> link);

/// A private folder for the files of a linker or an assembler, removed with this object.
class WorkFolder {
public:
  WorkFolder();
  WorkFolder(const WorkFolder &) = delete;
  ~WorkFolder();

  std::string path(llvm::StringRef name) const;
  std::string write(llvm::StringRef name, llvm::StringRef contents) const;
  std::string read(llvm::StringRef name) const;

private:
  llvm::SmallString<128> folder;
};

} // namespace mla

#endif // MLA_TARGET_EMIT_H
