//===- Modules.cpp - HIP's module and launch calls ------------------------===//

#include "Hip/State.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

using namespace mla::sim;

namespace {

/// The markers in hipModuleLaunchKernel's `extra`.
enum Extra : uintptr_t { kBufferPointer = 1, kBufferSize = 2, kEnd = 3 };

constexpr size_t kMaxArgumentBytes = 4096;

void load(Call &call, void *&module, std::span<const uint8_t> file) {
  Device device = call.state.device(threadState().device);
  call.lock.unlock();
  auto code = std::make_shared<const CodeObject>(file, device);
  call.lock.lock();
  module = call.state.modules.add(std::move(code));
}

std::vector<uint8_t> readFile(const char *path) {
  std::error_code error;
  uint64_t size = std::filesystem::file_size(path, error);
  if (!error && size > CodeObject::kMaxBytes)
    throw Error(Status::InvalidImage,
                format("%s is larger than %lu MiB", path, CodeObject::kMaxBytes >> 20));
  std::vector<uint8_t> bytes(error ? 0 : size);
  if (error ||
      !std::ifstream(path, std::ios::binary).read(reinterpret_cast<char *>(bytes.data()), size))
    throw Error(Status::FileNotFound, format("cannot read %s", path));
  return bytes;
}

std::vector<uint8_t> packArguments(const Kernel &kernel, void **values) {
  std::vector<uint8_t> bytes(kernel.argumentBytes);
  size_t next = 0;
  for (const auto &[offset, size, kind] : kernel.arguments) {
    if (kind.starts_with("hidden_"))
      continue;
    if (offset > bytes.size() || size > bytes.size() - offset)
      throw Error(Status::InvalidImage,
                  format("argument %zu of %s lies outside its segment", next, kernel.name.c_str()));
    if (!values || !values[next])
      throw Error(Status::InvalidValue,
                  format("argument %zu of %s is missing", next, kernel.name.c_str()));
    std::copy_n(static_cast<const uint8_t *>(values[next++]), size, bytes.begin() + offset);
  }
  return bytes;
}

/// HIP accepts only this order.
std::vector<uint8_t> copyArgumentBuffer(void **extra) {
  auto is = [&](unsigned index, Extra marker) {
    return reinterpret_cast<uintptr_t>(extra[index]) == marker;
  };
  if (!is(0, kBufferPointer) || !is(2, kBufferSize) || !is(4, kEnd) || !extra[1] || !extra[3])
    throw Error(Status::InvalidValue,
                "extra must be {BUFFER_POINTER, buffer, BUFFER_SIZE, &size, END}");
  size_t size = *static_cast<size_t *>(extra[3]);
  if (size > kMaxArgumentBytes)
    throw Error(Status::InvalidValue, format("%zu bytes of arguments are above the limit of %zu",
                                             size, kMaxArgumentBytes));
  const auto *buffer = static_cast<const uint8_t *>(extra[1]);
  return {buffer, buffer + size};
}

void runKernel(const Function &function, const LaunchShape &shape,
               std::span<const uint8_t> arguments) {
  State &all = state();
  std::unique_lock lock(all.mutex);
  auto launch = std::make_unique<Launch>(*function.code, *function.kernel, shape, arguments,
                                         all.memory, all.options);
  int device = function.code->device.ordinal;
  launch->caches.written = std::exchange(all.written[device], {});
  lock.unlock();
  std::exception_ptr failure;
  try {
    launch->run();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  all.written[device] = std::move(launch->caches.written);
  all.report.add(std::move(launch->report));
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace

MLAC_SIM_EXPORT int hipModuleLoad(void **module, const char *path) {
  return enter(__func__, [&](Call &call) {
    load(call, required(module, "module"), readFile(&required(path, "path")));
  });
}

MLAC_SIM_EXPORT int hipModuleLoadData(void **module, const void *image) {
  return enter(__func__, [&](Call &call) {
    const uint8_t *bytes = &required(static_cast<const uint8_t *>(image), "image");
    load(call, required(module, "module"), {bytes, CodeObject::measure(bytes)});
  });
}

MLAC_SIM_EXPORT int hipModuleUnload(void *module) {
  return enter(__func__, [&](Call &call) {
    const auto &code = call.state.modules.get(module);
    std::erase_if(call.state.functions.objects,
                  [&](const auto &entry) { return entry.second->code == code; });
    call.state.modules.remove(module);
  });
}

MLAC_SIM_EXPORT int hipModuleGetFunction(void **function, void *module, const char *name) {
  return enter(__func__, [&](Call &call) {
    required(function, "function") = nullptr;
    const auto &code = call.state.modules.get(module);
    auto kernel =
        std::ranges::find(code->kernels, std::string_view(&required(name, "name")), &Kernel::name);
    if (kernel == code->kernels.end())
      throw Error(Status::NotFound, format("the module has no kernel named %s", name));
    for (const auto &[handle, known] : call.state.functions.objects)
      if (known->kernel == &*kernel)
        *function = handle;
    if (!*function)
      *function = call.state.functions.add(std::make_shared<Function>(code, &*kernel));
  });
}

MLAC_SIM_EXPORT int hipModuleLaunchKernel(void *handle, unsigned gridX, unsigned gridY,
                                          unsigned gridZ, unsigned blockX, unsigned blockY,
                                          unsigned blockZ, unsigned dynamicLdsBytes, void *stream,
                                          void **values, void **extra) {
  return enter(__func__, [&](Call &call) {
    Function function = *call.state.functions.get(handle);
    const Device &device = function.code->device;
    if (int owner = call.state.stream(stream).device; owner != device.ordinal)
      throw Error(Status::InvalidHandle,
                  format("the kernel was loaded on device %d, and the stream is on device %d",
                         device.ordinal, owner));
    if (values && extra)
      throw Error(Status::InvalidValue, "the arguments are given both as values and in extra");
    LaunchShape shape{{gridX, gridY, gridZ}, {blockX, blockY, blockZ}, dynamicLdsBytes};
    checkLaunch(device, *function.kernel, shape);
    auto arguments = extra ? copyArgumentBuffer(extra) : packArguments(*function.kernel, values);
    call.enqueue(stream, [=] { runKernel(function, shape, arguments); });
  });
}
