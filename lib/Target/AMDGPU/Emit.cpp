// AMD code objects: device libraries, checked code generation, lld in this process, and resources.

#include "mla/Target/Emit.h"
#include "Faults.h"
#include "lld/Common/Driver.h"
#include "mla/Bundle/Error.h"
#include "llvm/BinaryFormat/MsgPackDocument.h"
#include "llvm/IR/Constants.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Object/ELF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/TargetParser.h"
#include "llvm/Transforms/IPO/Internalize.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;

namespace mla {
namespace {

/// Version 5 is the newest that ROCm 6.0 loads.
constexpr int codeObjectVersion = 500;

std::string findDeviceLibrary() {
  SmallVector<std::string> folders;
  if (const char *folder = std::getenv("MLAC_DEVICE_LIBS")) {
    folders.push_back(folder);
  } else {
    for (const char *variable : {"ROCM_PATH", "CONDA_PREFIX"})
      if (const char *root = std::getenv(variable))
        folders.append({concat(root, "/amdgcn/bitcode"), concat(root, "/lib/amdgcn/bitcode")});
    folders.append({"/opt/rocm/amdgcn/bitcode", "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"});
  }
  for (const std::string &folder : folders)
    if (sys::fs::exists(folder + "/ocml.bc"))
      return folder + "/ocml.bc";
  fail(MLAC_COMPILE_FAILED, "the kernel calls ROCm's device library, but there is no ocml.bc in ",
       llvm::join(folders, ", "),
       "; install rocm-device-libs, or set MLAC_DEVICE_LIBS to its folder");
}

std::string link(StringRef object) {
  WorkFolder folder;
  std::string input = folder.write("kernel.o", object), output = folder.path("kernel.co");
  std::string messages;
  raw_string_ostream stream(messages);
  lld::Result result{};
  runExclusively([&] {
    result = lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--threads=1",
                           "--no-mmap-output-file", input.c_str(), "-o", output.c_str()},
                          stream, stream, {{lld::Gnu, &lld::elf::link}});
  });
  if (result.retCode != 0)
    fail(MLAC_COMPILE_FAILED, "lld failed: ", messages);
  return folder.read("kernel.co");
}

/// The resources of the kernel `symbol`, but with the worst spill of any kernel in the object.
KernelResources readResources(StringRef object, StringRef symbol) {
  auto file = cantFail(object::ELF64LEFile::create(object));
  msgpack::Document metadata;
  for (const auto &segment : cantFail(file.program_headers())) {
    if (segment.p_type != ELF::PT_NOTE)
      continue;
    llvm::Error error = llvm::Error::success();
    for (const auto &note : file.notes(segment, error))
      if (note.getType() == ELF::NT_AMDGPU_METADATA)
        metadata.readFromBlob(note.getDescAsStringRef(segment.p_align), /*Multi=*/false);
    cantFail(std::move(error));
  }
  std::optional<KernelResources> resources;
  int spilledBytes = 0;
  for (msgpack::DocNode &entry : metadata.getRoot().getMap()["amdhsa.kernels"].getArray()) {
    auto field = [&](StringRef name) { return static_cast<int>(entry.getMap()[name].getUInt()); };
    if (entry.getMap()[".name"].getString() == symbol)
      resources = {field(".vgpr_count"), field(".sgpr_count"), field(".group_segment_fixed_size")};
    spilledBytes = std::max(spilledBytes, field(".private_segment_fixed_size"));
  }
  if (!resources)
    fail(MLAC_COMPILE_FAILED, "the code object has no kernel called ", symbol.str());
  resources->spilledBytes = spilledBytes;
  return *resources;
}

class AmdEmitter : public Emitter {
public:
  explicit AmdEmitter(const TargetInfo &target) : Emitter("amdgcn-amd-amdhsa", target.name, "") {
    if (target.name == "gfx950")
      faults.append({&amdgpu::packedF32, &amdgpu::earlyMfmaUseOnGfx950});
    else
      faults.push_back(&amdgpu::earlyMfmaUseOnGfx942);
  }

  void emit(Module &module, Kernel &kernel) override {
    auto [object, refusal] = generateChecked(module);
    if (!refusal.empty())
      fail(MLAC_COMPILE_FAILED, refusal);
    kernel.object = link(object);
    kernel.resources = readResources(kernel.object, kernel.launch.symbol);
  }

  /// Code that is refused is listed too, since the listing is what shows why.
  std::string assembly(Module &module) override {
    std::string refusal = generateChecked(module).refusal;
    return (refusal.empty() ? "" : "; " + refusal + "\n") +
           generateFromCopy(module, CodeGenFileType::AssemblyFile);
  }

private:
  SmallVector<const amdgpu::Fault *> faults{&amdgpu::earlyLdsUse, &amdgpu::partialExec};

  /// Code generation uses its module up. A copy may list a value's uses in another order, which
  /// could change the code, so a listing too comes from one.
  std::string generateFromCopy(const Module &module, CodeGenFileType type) {
    return generate(*CloneModule(module), type);
  }

  struct Checked {
    std::string object, refusal;
  };

  /// For each fault that the code has, it changes `module` to avoid that, and starts again.
  Checked generateChecked(Module &module) {
    for (SmallPtrSet<const amdgpu::Fault *, 4> avoided;;) {
      std::string object = generateFromCopy(module, CodeGenFileType::ObjectFile);
      auto [fault, place] = findFault(object);
      if (!fault)
        return {object, ""};
      if (!avoided.insert(fault).second)
        return {"", concat("the machine code is unsafe at ", place, ": ", fault->description)};
      fault->avoid(module);
    }
  }

  std::pair<const amdgpu::Fault *, std::string> findFault(StringRef object) const {
    std::vector<amdgpu::Routine> routines = amdgpu::disassemble(object, *machine);
    for (const amdgpu::Fault *fault : faults)
      for (const amdgpu::Routine &routine : routines)
        if (const amdgpu::Instruction *found = fault->find(routine, routines))
          return {fault, concat(routine.name, "+0x", std::hex, found->offset)};
    return {};
  }

  void complete(Module &module) override {
    module.setModuleFlag(Module::Error, "amdhsa_code_object_version", codeObjectVersion);
    if (any_of(module, [](Function &each) { return each.getName().starts_with("__ocml_"); }))
      linkDeviceLibrary(module);
    // Nearly every kernel would have this fault, and be compiled twice.
    if (is_contained(faults, &amdgpu::packedF32))
      amdgpu::packedF32.avoid(module);
  }

  void linkDeviceLibrary(Module &module) {
    std::string path = findDeviceLibrary();
    SMDiagnostic error;
    std::unique_ptr<Module> library = getLazyIRFileModule(path, error, module.getContext());
    if (!library)
      fail(MLAC_COMPILE_FAILED, "cannot read ", path, ": ", error.getMessage().str());
    library->setDataLayout(module.getDataLayout());
    library->setTargetTriple(module.getTargetTriple());
    auto internalize = [](Module &linked, const StringSet<> &added) {
      internalizeModule(linked,
                        [&](const GlobalValue &each) { return !added.contains(each.getName()); });
    };
    if (Linker::linkModules(module, std::move(library), Linker::LinkOnlyNeeded, internalize))
      fail(MLAC_COMPILE_FAILED, "cannot link ", path);
    defineControls(module);
  }

  /// The library reads its options from constants. Defining them here works with releases that
  /// have no control files for these chips.
  void defineControls(Module &module) {
    AMDGPU::IsaVersion isa = AMDGPU::getIsaVersion(machine->getTargetCPU());
    for (GlobalVariable &control : module.globals()) {
      StringRef name = control.getName();
      if (!control.isDeclaration() || !name.consume_front("__oclc_"))
        continue;
      int value = name == "ISA_version" ? isa.Major * 1000 + isa.Minor * 100 + isa.Stepping
                  : name == "ABI_version"
                      ? codeObjectVersion
                      : is_contained({"wavefrontsize64", "correctly_rounded_sqrt32"}, name);
      control.setInitializer(ConstantInt::get(control.getValueType(), value));
      control.setConstant(true);
      control.setLinkage(GlobalValue::InternalLinkage);
    }
  }
};

} // namespace

std::unique_ptr<Emitter> createAmdEmitter(const TargetInfo &target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeAMDGPUAsmParser();
    LLVMInitializeAMDGPUDisassembler();
  });
  return std::make_unique<AmdEmitter>(target);
}

} // namespace mla
