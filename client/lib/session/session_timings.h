// Timings to and from their messages, without malloc.
#pragma once

#include <array>

#include "gcoffload/v1/timings.pb-c.h"
#include "kernels/cycle/timings.h"

namespace gcoffload::client {

class RootScanMessage {
 public:
  // Null if no roots were scanned.
  Gcoffload__V1__PhaseTiming* Fill(const PhaseTimings& timings);

 private:
  Gcoffload__V1__PhaseTiming phase_;
  std::array<Gcoffload__V1__WorkerTiming, kMaxWorkers> workers_;
  std::array<Gcoffload__V1__WorkerTiming*, kMaxWorkers> listed_;
};

// The outermost phases keep the VM's own wall times, which include the calls.
void MergeDaemonPhases(std::span<Gcoffload__V1__PhaseTiming* const> phases, PhaseTimings& timings);

}  // namespace gcoffload::client
