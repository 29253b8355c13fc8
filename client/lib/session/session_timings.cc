#include "client/lib/session/session_timings.h"

namespace gcoffload::client {

std::span<Gcoffload__V1__PhaseTiming*> VmPhaseMessages::Fill(const PhaseTimings& timings) {
  size_t count = 0;
  for (const Phase phase : kVmPhases) {
    const std::optional<Clock::duration> wall = timings.wall(phase);
    if (!wall) continue;
    Gcoffload__V1__PhaseTiming& message = phases_[count] = GCOFFLOAD__V1__PHASE_TIMING__INIT;
    listed_phases_[count++] = &message;
    message.name = const_cast<char*>(InfoOf(phase).name);
    message.wall_ns = Nanoseconds(*wall);
    if (phase != Phase::kScanRoots) continue;
    message.workers = listed_.data();
    for (const WorkerTiming& part : timings.workers(phase)) {
      Gcoffload__V1__WorkerTiming& worker = workers_[message.n_workers];
      worker = GCOFFLOAD__V1__WORKER_TIMING__INIT;
      worker.ran = part.ran;
      worker.time_ns = Nanoseconds(part.time);
      worker.objects = part.objects;
      listed_[message.n_workers++] = &worker;
    }
  }
  return {listed_phases_.data(), count};
}

void MergeDaemonPhases(std::span<Gcoffload__V1__PhaseTiming* const> phases, PhaseTimings& timings) {
  using std::chrono::nanoseconds;
  for (const Gcoffload__V1__PhaseTiming* message : phases) {
    const std::optional<Phase> phase = PhaseNamed(message->name);
    if (!phase || std::ranges::count(kVmPhases, *phase) != 0) continue;
    if (InfoOf(*phase).depth > 0) timings.AddWall(*phase, nanoseconds(message->wall_ns));
    timings.ExpectWorkers(*phase, static_cast<uint32_t>(message->n_workers));
    for (uint32_t i = 0; i < message->n_workers; ++i) {
      const Gcoffload__V1__WorkerTiming& part = *message->workers[i];
      timings.AddWorker(*phase, i,
                        {part.ran != 0, nanoseconds(part.time_ns), part.objects, part.steals});
    }
    MergeDaemonPhases({message->phases, message->n_phases}, timings);
  }
}

}  // namespace gcoffload::client
