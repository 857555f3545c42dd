// PTX, and a cubin where ptxas is installed. Without one, the driver assembles the PTX on loading.

#include "mla/Target/Emit.h"
#include "mla/Bundle/Error.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Object/ELF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;

namespace mla {
namespace {

constexpr unsigned ptxasSeconds = 600;

/// MLAC_PTXAS names the program, and turns it off if it is empty.
std::string findPtxas() {
  if (const char *path = std::getenv("MLAC_PTXAS"))
    return path;
  if (ErrorOr<std::string> path = sys::findProgramByName("ptxas"))
    return *path;
  const char *home = std::getenv("CUDA_HOME");
  std::string path = concat(home ? home : "/usr/local/cuda", "/bin/ptxas");
  return sys::fs::can_execute(path) ? path : "";
}

/// The largest number that `pattern` finds in any line, and so for any kernel.
int numberIn(StringRef log, StringRef pattern) {
  Regex regex(pattern);
  int largest = 0;
  for (StringRef line : split(log, '\n'))
    if (SmallVector<StringRef> groups; regex.match(line, &groups))
      largest = std::max(largest, std::stoi(groups[1].str()));
  return largest;
}

/// ptxas before 13.4 makes an illegal instruction of a cp.async with a cache policy, if it chooses
/// the form of LDGSTS that adds a uniform register to the destination.
bool hasGarbledCopy(StringRef cubin) {
  constexpr size_t instructionBytes = 16;
  constexpr uint16_t opcodeBits = 0xfff, thatForm = 0xdae;
  auto file = cantFail(object::ELF64LEFile::create(cubin));
  for (const auto &section : cantFail(file.sections()))
    if (section.sh_flags & ELF::SHF_EXECINSTR)
      for (size_t at = 0; at < section.sh_size; at += instructionBytes)
        if ((support::endian::read16le(cubin.data() + section.sh_offset + at) & opcodeBits) ==
            thatForm)
          return true;
  return false;
}

/// Drops each cp.async's qualifier and its last operand.
std::string withoutCopyPolicies(StringRef ptx) {
  std::string plain;
  for (StringRef line : split(ptx, '\n'))
    if (auto [start, rest] = line.split(".L2::cache_hint");
        !rest.empty() && start.contains(".shared"))
      plain += (start + rest.rsplit(',').first + ";\n").str();
    else
      plain += (line + "\n").str();
  return plain;
}

class NvidiaEmitter : public Emitter {
public:
  /// PTX 8.7 (CUDA 12.8) has fences that only acquire, and need not wait for stores.
  explicit NvidiaEmitter(const TargetInfo &target)
      : Emitter("nvptx64-nvidia-cuda", target.name, "+ptx87") {}

  void emit(Module &module, Kernel &kernel) override {
    std::string ptx = assembly(module), ptxas = findPtxas();
    // What a driver makes of the PTX cannot be checked.
    kernel.ptx = withoutCopyPolicies(ptx);
    kernel.resources.sharedBytes = kernel.launch.dynamicSharedBytes;
    if (ptxas.empty())
      return;
    assemble(ptxas, ptx, kernel);
    if (!kernel.object.empty() && hasGarbledCopy(kernel.object))
      assemble(ptxas, kernel.ptx, kernel);
  }

private:
  /// Inline instructions that whole waves must issue together may not be copied into branches.
  void complete(Module &module) override {
    // Code that runs once is fetched from memory, so more of it takes longer.
    module.appendModuleInlineAsm(".pragma \"nounroll\";");
    for (Function &function : module)
      for (Instruction &instruction : instructions(function))
        if (auto *call = dyn_cast<CallInst>(&instruction);
            call && call->isInlineAsm() &&
            cast<InlineAsm>(call->getCalledOperand())->getAsmString().contains(".aligned"))
          call->setConvergent();
  }

  void assemble(const std::string &ptxas, StringRef ptx, Kernel &kernel) {
    WorkFolder folder;
    std::string input = folder.write("kernel.ptx", ptx), output = folder.path("kernel.cubin");
    std::string log = folder.path("log"), error;
    int status = sys::ExecuteAndWait(
        ptxas, {ptxas, "-v", "-arch", machine->getTargetCPU(), input, "-o", output}, std::nullopt,
        {StringRef(), log, log}, ptxasSeconds, 0, &error);
    // The driver may be newer than a toolkit that merely happens to be installed.
    if (status > 0 && !std::getenv("MLAC_PTXAS") &&
        StringRef(folder.read("log")).contains("Unsupported .version"))
      return;
    if (status != 0)
      fail(MLAC_COMPILE_FAILED, ptxas, " failed: ", status < 0 ? error : folder.read("log"));
    kernel.object = folder.read("kernel.cubin");
    std::string report = folder.read("log");
    // These notes say that products were made to wait for each other, or roles left without their
    // registers.
    for (StringRef line : split(report, '\n'))
      if (line.contains("Potential Performance Loss"))
        throw SlowCode("ptxas gives up speed: " + line.split("Loss: ").second.str());
    kernel.resources.vectorRegisters = numberIn(report, "Used ([0-9]+) registers");
    kernel.resources.spilledBytes = numberIn(report, "([0-9]+) bytes spill stores");
  }
};

} // namespace

std::unique_ptr<Emitter> createNvidiaEmitter(const TargetInfo &target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  return std::make_unique<NvidiaEmitter>(target);
}

} // namespace mla
