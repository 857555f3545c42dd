//===- Report.cpp - Sums launches and writes the report -------------------===//

#include "Report.h"

#include "llvm/Support/JSON.h"

#include <numeric>

namespace mla::sim {
namespace {

using Json = llvm::json::OStream;

constexpr size_t kMaxListedLaunches = 16, kMaxListedHazards = 1024;

constexpr const char *kCountNames[kCounts] = {
    "instructions",      "control_instructions", "salu_instructions", "smem_instructions",
    "valu_instructions", "mfma_instructions",    "lds_instructions",  "vmem_instructions",
    "spin_instructions", "scratch_instructions", "global_read_bytes", "global_write_bytes",
    "lds_cycles",        "lds_conflict_cycles"};

/// Names come from the code object, and need not be UTF-8.
std::string text(const std::string &raw) {
  return llvm::json::isUTF8(raw) ? raw : llvm::json::fixUTF8(raw);
}

void writeCounts(Json &json, const Counts &counts) {
  for (unsigned count = 0; count < kCounts; ++count)
    json.attribute(kCountNames[count], counts[count]);
}

void writeSpread(Json &json, const char *name, const std::vector<uint64_t> &values) {
  if (values.empty())
    return;
  json.attributeObject(name, [&] {
    json.attribute("min", std::ranges::min(values));
    json.attribute("mean", std::reduce(values.begin(), values.end()) / values.size());
    json.attribute("max", std::ranges::max(values));
  });
}

void writeLaunch(Json &json, const LaunchReport &launch) {
  json.attribute("name", text(launch.kernel));
  json.attribute("workgroups", launch.workgroups);
  json.attribute("waves_per_workgroup", launch.wavesPerWorkgroup);
  json.attribute("vgprs", launch.vgprs);
  json.attribute("agprs", launch.agprs);
  json.attribute("lds_bytes", launch.ldsBytes);
  json.attribute("scratch_bytes", launch.scratchBytes);
  json.attribute("max_workgroups_per_cu", launch.occupancy);
  writeCounts(json, launch.counts);
  writeSpread(json, "bytes_per_workgroup", launch.workgroupBytes);
  writeSpread(json, "bytes_per_cu", launch.computeUnitBytes);
  writeSpread(json, "largest_buffer_bytes_per_cu", launch.largestBufferBytes);
  if (const InFlight &flight = launch.inFlight; flight.workgroups) {
    json.attributeObject("steady_state", [&] {
      auto perUnit = [&](double bytes) { return uint64_t(bytes * launch.residentWorkgroups); };
      json.attribute("waits", flight.waits);
      json.attribute("drains", flight.drains);
      json.attribute("bytes_in_flight_per_cu_before_wait",
                     perUnit(flight.before / flight.workgroups));
      json.attribute("bytes_in_flight_per_cu_after_wait",
                     perUnit(flight.after / flight.workgroups));
    });
  }
  if (const auto &estimate = launch.estimate) {
    json.attributeObject("modelled", [&] {
      json.attribute("microseconds", estimate->microseconds);
      json.attribute("bound", estimate->bound());
      for (unsigned resource = 0; resource < Estimate::kResources; ++resource)
        json.attribute(std::string(Estimate::kNames[resource]) + "_busy", estimate->busy[resource]);
      json.attribute("launch_microseconds", estimate->launchMicroseconds);
      json.attribute("latency_microseconds", estimate->latencyMicroseconds);
      json.attribute("bytes_per_microsecond", estimate->bytesPerMicrosecond);
      json.attributeArray("critical_waits", [&] {
        for (const Estimate::Wait &wait : estimate->criticalWaits)
          json.object([&] {
            json.attribute("for", text(wait.cause));
            json.attribute("count", wait.count);
            json.attribute("first_at_microseconds", wait.firstAt);
            json.attribute("microseconds", wait.microseconds);
          });
      });
    });
  }
}

} // namespace

void Report::add(LaunchReport launch) {
  ++launches;
  for (unsigned count = 0; count < kCounts; ++count)
    counts[count] += launch.counts[count];
  for (const auto &[name, executions] : launch.opcodes)
    opcodes[name] += executions;
  hazardCount += launch.hazards.size();
  for (const HazardRecord &hazard : launch.hazards)
    if (hazards.size() < kMaxListedHazards)
      hazards.push_back(hazard);
  if (modelledMicroseconds && launch.estimate)
    *modelledMicroseconds += launch.estimate->microseconds;
  else
    modelledMicroseconds.reset();
  latest.push_back(std::move(launch));
  if (latest.size() > kMaxListedLaunches)
    latest.pop_front();
}

std::string Report::toJson() const {
  std::string result;
  llvm::raw_string_ostream stream(result);
  Json json(stream, 1);
  json.object([&] {
    json.attribute("launches", launches);
    writeCounts(json, counts);
    json.attribute("hazards", hazardCount);
    json.attributeArray("hazard_list", [&] {
      for (const HazardRecord &hazard : hazards)
        json.object([&] {
          json.attribute("kind", hazardName(hazard.kind));
          json.attribute("address", hazard.address);
          json.attribute("occurrences", hazard.occurrences);
          json.attribute("message", text(hazard.message));
        });
    });
    if (modelledMicroseconds)
      json.attribute("modelled_microseconds", *modelledMicroseconds);
    json.attributeArray("kernels", [&] {
      for (const LaunchReport &launch : latest)
        json.object([&] { writeLaunch(json, launch); });
    });
    json.attributeObject("opcodes", [&] {
      for (const auto &[name, executions] : opcodes)
        json.attribute(name, executions);
    });
  });
  return result;
}

} // namespace mla::sim
