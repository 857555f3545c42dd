// AMD code objects: device libraries, code generation, lld in this process, and the resources.

#include "mla/Target/Emit.h"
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

/// gfx950 sometimes drops the low result of a v_pk_fma_f32 that takes an operand of it from a high
/// half (ROCm/rocMLIR, pull request 2459). Any word that could start one counts.
bool mayMeetErratum(StringRef object) {
  constexpr uint32_t opcodeBits = 0xffff0000, packedFma = 0xd3b00000, selectBits = 0x3800;
  for (; object.size() >= 4; object = object.drop_front(4))
    if (uint32_t word = support::endian::read32le(object.data());
        (word & opcodeBits) == packedFma && (word & selectBits))
      return true;
  return false;
}

KernelResources readResources(StringRef object) {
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
  auto &kernel = metadata.getRoot().getMap()["amdhsa.kernels"].getArray()[0].getMap();
  auto field = [&](StringRef name) { return static_cast<int>(kernel[name].getUInt()); };
  return {field(".vgpr_count"), field(".sgpr_count"), field(".group_segment_fixed_size"),
          field(".private_segment_fixed_size")};
}

class AmdEmitter : public Emitter {
public:
  explicit AmdEmitter(const TargetInfo &target) : Emitter("amdgcn-amd-amdhsa", target.name, "") {}

  void emit(Module &module, Kernel &kernel) override {
    kernel.object = link(generateSafely(module));
    kernel.resources = readResources(kernel.object);
  }

  std::string assembly(Module &module) override {
    generateSafely(module);
    return Emitter::assembly(module);
  }

private:
  /// If the code meets the erratum, it takes packed f32 away from `module` and starts again.
  std::string generateSafely(Module &module) {
    std::string object = generate(*CloneModule(module), CodeGenFileType::ObjectFile);
    if (!mayMeetErratum(object))
      return object;
    for (Function &function : module)
      if (!function.isDeclaration())
        function.addFnAttr("target-features", "-packed-fp32-ops");
    return generate(*CloneModule(module), CodeGenFileType::ObjectFile);
  }

  /// Links the device library, if the kernel calls it.
  void complete(Module &module) override {
    module.setModuleFlag(Module::Error, "amdhsa_code_object_version", codeObjectVersion);
    if (none_of(module, [](Function &each) { return each.getName().starts_with("__ocml_"); }))
      return;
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
  });
  return std::make_unique<AmdEmitter>(target);
}

} // namespace mla
