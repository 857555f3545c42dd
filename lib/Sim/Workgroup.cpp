//===- Workgroup.cpp - Interleaves the waves of a workgroup ---------------===//

#include "Workgroup.h"
#include "Launch.h"

namespace mla::sim {

/// A wave runs for between 1 and this many instructions at a time.
static constexpr unsigned kLongestTurn = 512;
/// A step gives each wave about one turn at first, so that workgroups start together. It grows to
/// this many, to keep the host's cache warm.
static constexpr uint64_t kMostTurnsEach = 16, kStepsToGrow = 8;

Workgroup::Workgroup(Launch &launch)
    : launch(launch), program(launch.code.program), chip(*launch.code.device.chip),
      checks(launch.options.checks) {
  for (unsigned wave = 0; wave < launch.wavesPerWorkgroup; ++wave)
    waves.push_back(std::make_unique<Wave>(*this, wave));
}

void Workgroup::start(uint64_t flatIndex) {
  const Dim3 &grid = launch.shape.grid;
  index = flatIndex;
  id = {uint32_t(index % grid[0]), uint32_t(index / grid[0] % grid[1]),
        uint32_t(index / grid[0] / grid[1])};
  barriers = 0;
  readBytes = writtenBytes = largestBufferBytes = steps = spinCount = 0;
  recentSegments = {};
  lds.assign(launch.ldsBytes, kPoisonByte);
  if (checks)
    ldsChecker.reset(launch.ldsBytes, waves.size());
  for (auto &wave : waves)
    wave->start();
}

void Workgroup::releaseBarrier() {
  ++barriers;
  if (checks) {
    ldsChecker.passBarrier(*this);
    Coherence::passBarrier(*this);
  }
  for (auto &wave : waves)
    if (wave->state == Wave::State::AtBarrier)
      wave->state = Wave::State::Ready;
}

/// One instruction of each wave in turn, as four SIMDs that never stall would run them.
static void runInLockstep(std::span<Wave *> waves) {
  for (unsigned round = 0; round < kLongestTurn; ++round) {
    bool anyYields = false;
    for (Wave *wave : waves) {
      wave->run(1);
      anyYields |= wave->yields;
    }
    if (anyYields)
      return;
  }
}

bool Workgroup::step(Random &random, Tally &counts) {
  tally = &counts;
  uint64_t turnsEach = std::min(1 + steps++ / kStepsToGrow, kMostTurnsEach);
  for (unsigned turns = turnsEach * (launch.options.lockstep ? 1 : waves.size()); turns; --turns) {
    std::array<Wave *, kMaxWavesPerWorkgroup> ready;
    unsigned readyCount = 0, liveCount = 0;
    for (auto &wave : waves) {
      liveCount += wave->state != Wave::State::Ended;
      if (wave->state == Wave::State::Ready)
        ready[readyCount++] = wave.get();
    }
    if (!liveCount)
      return false;
    if (!readyCount) {
      // CDNA4 ISA §4.3: a barrier does not wait for waves that have ended.
      releaseBarrier();
      continue;
    }
    uint64_t spinsBefore = spinCount;
    if (launch.options.lockstep)
      runInLockstep({ready.data(), readyCount});
    else
      ready[random() % readyCount]->run(1 + random() % kLongestTurn);
    if (spinCount != spinsBefore)
      break;
  }
  return true;
}

void Workgroup::noteSpin(Wave &wave) {
  spinCount = spins() + 1;
  progressAtSpin = launch.progress;
  spinner = &wave;
  wave.yields = true;
}

uint64_t Workgroup::spins() const { return progressAtSpin == launch.progress ? spinCount : 0; }

void Workgroup::failDeadlocked() {
  spinner->fail(Hazard::Deadlock,
                "every resident workgroup is spinning on memory that none of them "
                "changes, and no other workgroup can start");
}

} // namespace mla::sim
