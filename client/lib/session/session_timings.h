// Timings to and from their messages, without malloc.
#pragma once

#include <array>

#include "gcoffload/v1/timings.pb-c.h"
#include "kernels/cycle/timings.h"

namespace gcoffload::client {

class VmPhaseMessages {
 public:
  // Those that ran.
  std::span<Gcoffload__V1__PhaseTiming*> Fill(const PhaseTimings& timings);

 private:
  std::array<Gcoffload__V1__PhaseTiming, kVmPhases.size()> phases_;
  std::array<Gcoffload__V1__PhaseTiming*, kVmPhases.size()> listed_phases_;
  // Only the root scan has any.
  std::array<Gcoffload__V1__WorkerTiming, kMaxWorkers> workers_;
  std::array<Gcoffload__V1__WorkerTiming*, kMaxWorkers> listed_;
};

// The outermost phases keep the VM's own wall times, which include the calls.
void MergeDaemonPhases(std::span<Gcoffload__V1__PhaseTiming* const> phases, PhaseTimings& timings);

}  // namespace gcoffload::client
