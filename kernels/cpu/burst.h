// A bounded amount of one worker's marking, on the fastest loop that suits it.
#pragma once

#include "kernels/cpu/loop_choice.h"
#include "kernels/cpu/waypoints.h"
#include "kernels/cpu/windows.h"
#include "kernels/cpu/worker_state.h"
#include "kernels/cycle/engine.h"

namespace gcoffload {

// Objects, or their like in slots: some tens of microseconds.
inline constexpr uint64_t kBurstEffort = 4096;

struct Burst {
  const Job& job;
  const Windows& windows;
  bool exclusive;  // no other thread touches the marks or the waypoints meanwhile
  Waypoints& waypoints;
};

// Failures are left in the state.
void MarkBurst(const Burst& burst, WorkerState& state);

// The fast loop, compiled for each kind of processor.
void MarkWithScalars(const Burst& burst, WorkerState& state);
void MarkWithAvx2(const Burst& burst, WorkerState& state);
void MarkWithAvx512(const Burst& burst, WorkerState& state);

}  // namespace gcoffload
