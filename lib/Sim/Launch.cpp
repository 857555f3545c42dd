//===- Launch.cpp - Sets up a launch and gathers its counts ---------------===//

#include "Launch.h"
#include "Error.h"
#include "Model/Timing.h"
#include "Scheduler.h"
#include "Workgroup.h"

#include <cstring>

namespace mla::sim {
namespace {

constexpr uint64_t kMaxWorkgroups = 1 << 24;
constexpr uint64_t kMaxTracedBytes = uint64_t(2) << 30, kMaxTracedWorkgroups = 1 << 16;
constexpr size_t kMaxListedHazards = 1024;
/// Scalar loads may be widened up to a cache line, past the last argument.
constexpr uint64_t kArgumentPadding = 64;

/// The fields of an HSA kernel dispatch packet that kernels read.
struct DispatchPacket {
  uint16_t header, setup, block[3], reserved;
  uint32_t threads[3], privateBytes, ldsBytes;
  uint64_t kernelObject, arguments, reserved2, signal;
};

uint64_t volume(const Dim3 &extent) { return uint64_t(extent[0]) * extent[1] * extent[2]; }
uint64_t roundUp(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }
unsigned waveCount(const LaunchShape &shape) {
  return roundUp(volume(shape.block), kLanes) / kLanes;
}

unsigned workgroupsPerComputeUnit(const Chip &chip, const Kernel &kernel,
                                  const LaunchShape &shape) {
  unsigned wavesPerSimd = std::min<unsigned>(
      kWavesPerSimd, kVectorRegistersPerSimd / roundUp(kernel.vgprs + kernel.agprs, 8));
  unsigned fit = wavesPerSimd * kSimdsPerComputeUnit / waveCount(shape);
  uint64_t lds = roundUp(uint64_t(kernel.ldsBytes) + shape.dynamicLdsBytes, chip.ldsGranule);
  return lds ? std::min<uint64_t>(fit, chip.ldsBytes / lds) : fit;
}

/// The value of an argument that the runtime supplies. Those not named here are zero.
uint64_t hiddenArgument(std::string_view kind, const LaunchShape &shape) {
  unsigned axis = kind.back() - 'x';
  if (kind.starts_with("hidden_block_count_") && axis < 3)
    return shape.grid[axis];
  if (kind.starts_with("hidden_group_size_") && axis < 3)
    return shape.block[axis];
  if (kind == "hidden_grid_dims")
    return shape.grid[2] * shape.block[2] > 1 ? 3 : shape.grid[1] * shape.block[1] > 1 ? 2 : 1;
  return kind == "hidden_dynamic_lds_size" ? shape.dynamicLdsBytes : 0;
}

} // namespace

void checkLaunch(const Device &device, const Kernel &kernel, const LaunchShape &shape) {
  auto require = [&](bool holds, Status status, const std::string &why) {
    if (!holds)
      throw Error(status, "cannot launch " + kernel.name + ": " + why);
  };
  const auto &[grid, block, dynamicLds] = shape;
  std::string blockText =
      format("a workgroup of %u x %u x %u threads", block[0], block[1], block[2]);
  constexpr unsigned maxThreads = kMaxWavesPerWorkgroup * kLanes;
  for (unsigned axis = 0; axis < 3; ++axis) {
    require(grid[axis] && block[axis], Status::InvalidValue, "the grid or the workgroup is empty");
    require(block[axis] <= maxThreads && uint64_t(grid[axis]) * block[axis] <= UINT32_MAX,
            Status::InvalidConfiguration, "the grid or the workgroup is too long on an axis");
    uint64_t required = kernel.requiredWorkgroupSize[axis];
    require(!required || required == block[axis], Status::InvalidValue,
            blockText + " is not the size that it was compiled for");
  }
  uint64_t limit = std::min<uint64_t>(maxThreads, kernel.maxWorkgroupSize);
  require(volume(block) <= limit, Status::InvalidConfiguration,
          blockText + format(" is above its limit of %lu", limit));
  require(double(grid[0]) * grid[1] * grid[2] <= kMaxWorkgroups, Status::NotSupported,
          format("the simulator runs at most %lu workgroups", kMaxWorkgroups));
  uint64_t lds = uint64_t(kernel.ldsBytes) + dynamicLds;
  require(lds <= device.chip->ldsBytes, Status::InvalidValue,
          format("it needs %lu bytes of LDS, and %s has %u", lds, device.chip->arch,
                 device.chip->ldsBytes));
  require(workgroupsPerComputeUnit(*device.chip, kernel, shape) > 0, Status::LaunchOutOfResources,
          blockText + format(" with %u vector registers each does not fit on a compute unit",
                             kernel.vgprs + kernel.agprs));
}

Launch::Launch(const CodeObject &code, const Kernel &kernel, const LaunchShape &shape,
               std::span<const uint8_t> arguments, AddressSpace memory, const Options &options)
    : code(code), kernel(kernel), shape(shape), options(options), memory(std::move(memory)),
      workgroups(volume(shape.grid)), wavesPerWorkgroup(waveCount(shape)),
      ldsBytes(kernel.ldsBytes + shape.dynamicLdsBytes),
      occupancy(workgroupsPerComputeUnit(*code.device.chip, kernel, shape)) {
  this->memory.add(code.image);
  placeArguments(arguments);
  report.kernel = kernel.name;
  report.workgroups = workgroups;
  report.wavesPerWorkgroup = wavesPerWorkgroup;
  report.occupancy = occupancy;
  report.vgprs = kernel.vgprs;
  report.agprs = kernel.agprs;
  report.ldsBytes = ldsBytes;
  report.scratchBytes = kernel.privateBytes;
  report.workgroupBytes.resize(workgroups);
  report.largestBufferBytes.resize(code.device.computeUnits);
  if (options.timing && workgroups <= kMaxTracedWorkgroups)
    traces.resize(workgroups);
}

void Launch::placeArguments(std::span<const uint8_t> arguments) {
  uint64_t size = std::max<uint64_t>({arguments.size(), kernel.argumentBytes,
                                      4 * (kernel.firstPreloadedDword + kernel.preloadedDwords)});
  size = roundUp(size, kArgumentPadding) + kArgumentPadding;
  auto region = std::make_shared<Region>(Region::Arguments, code.device.ordinal,
                                         sizeof(DispatchPacket) + size);
  region->writableFrom = region->size;
  memory.add(region);
  uint8_t *segment = region->data() + sizeof(DispatchPacket);
  std::ranges::copy(arguments, segment);
  for (const auto &[offset, bytes, kind] : kernel.arguments) {
    if (!kind.starts_with("hidden_") || bytes > 8 || offset > size - bytes)
      continue;
    uint64_t value = hiddenArgument(kind, shape);
    std::memcpy(segment + offset, &value, bytes);
  }

  DispatchPacket packet{.setup = 3,
                        .privateBytes = kernel.privateBytes,
                        .ldsBytes = ldsBytes,
                        .arguments = reinterpret_cast<uint64_t>(segment)};
  for (unsigned axis = 0; axis < 3; ++axis) {
    packet.block[axis] = shape.block[axis];
    packet.threads[axis] = shape.grid[axis] * shape.block[axis];
  }
  std::memcpy(region->data(), &packet, sizeof(packet));

  uint64_t values[Kernel::kUserDataKinds] = {};
  values[Kernel::kDispatchPointer] = region->start;
  values[Kernel::kArgumentPointer] = packet.arguments;
  values[Kernel::kPrivateSegmentSize] = kernel.privateBytes;
  for (unsigned kind = 0; kind < Kernel::kUserDataKinds; ++kind)
    for (unsigned i = 0; kernel.userData[kind] && i < Kernel::kUserDataSgprs[kind]; ++i)
      userSgprs.push_back(values[kind] >> 32 * (i % 2));
  for (unsigned i = 0; i < kernel.preloadedDwords; ++i)
    std::memcpy(&userSgprs.emplace_back(), segment + 4 * (kernel.firstPreloadedDword + i), 4);
}

void Launch::record(Hazard hazard, const Instruction &instruction, const std::string &message) {
  std::lock_guard lock(reportMutex);
  for (HazardRecord &known : report.hazards) {
    if (known.kind == hazard && known.address == instruction.address) {
      ++known.occurrences;
      return;
    }
  }
  if (report.hazards.size() < kMaxListedHazards)
    report.hazards.push_back({hazard, instruction.address, message, 1});
}

void Launch::retire(Workgroup &group) {
  WorkgroupTrace trace;
  InFlight samples;
  uint64_t bytes = 0;
  for (auto &wave : group.waves) {
    wave->trace.finish();
    bytes += wave->trace.bytes();
    trace.push_back(std::move(wave->trace));
  }
  samples.addWorkgroup(trace);

  std::lock_guard lock(reportMutex);
  report.workgroupBytes[group.index] = group.readBytes + group.writtenBytes;
  report.largestBufferBytes[group.index % code.device.computeUnits] += group.largestBufferBytes;
  report.counts[kGlobalReadBytes] += group.readBytes;
  report.counts[kGlobalWriteBytes] += group.writtenBytes;
  inFlight.merge(samples);
  if ((tracedBytes += bytes) > kMaxTracedBytes)
    traces = {};
  if (!traces.empty())
    traces[group.index] = std::move(trace);
  ++progress;
}

void Launch::summarize(const std::vector<Tally> &tallies) {
  static constexpr Count kCountOfUnit[] = {
      kControlInstructions, kScalarInstructions, kScalarMemoryInstructions, kVectorInstructions,
      kMfmaInstructions,    kLdsInstructions,    kVectorMemoryInstructions};
  for (const Tally &tally : tallies)
    for (unsigned count = 0; count < kCounts; ++count)
      report.counts[count] += tally.counts[count];
  for (size_t index = 0; index < code.program.size(); ++index) {
    uint64_t executions = 0;
    for (const Tally &tally : tallies)
      executions += tally.executions[index];
    if (!executions)
      continue;
    const Instruction &instruction = code.program[index];
    report.opcodes[code.program.mnemonic(instruction)] += executions;
    report.counts[kInstructions] += executions;
    report.counts[kCountOfUnit[unsigned(instruction.unit)]] += executions;
  }

  unsigned units = code.device.computeUnits;
  report.computeUnitBytes.resize(units);
  for (uint64_t index = 0; index < workgroups; ++index)
    report.computeUnitBytes[index % units] += report.workgroupBytes[index];
  report.inFlight = inFlight;
  report.residentWorkgroups = std::clamp<uint64_t>(workgroups / units, 1, occupancy);
}

void Launch::run() {
  std::vector<Tally> tallies;
  try {
    runWorkgroups(*this, tallies);
  } catch (...) {
    summarize(tallies);
    throw;
  }
  summarize(tallies);
  if (!traces.empty())
    report.estimate = estimateTime(code.device, code.program, occupancy, traces, caches);
}

} // namespace mla::sim
