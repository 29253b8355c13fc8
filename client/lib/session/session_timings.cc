#include "client/lib/session/session_timings.h"

namespace gcoffload::client {

Gcoffload__V1__PhaseTiming* RootScanMessage::Fill(const PhaseTimings& timings) {
  const std::optional<Clock::duration> wall = timings.wall(Phase::kScanRoots);
  if (!wall) return nullptr;
  phase_ = GCOFFLOAD__V1__PHASE_TIMING__INIT;
  phase_.name = const_cast<char*>(InfoOf(Phase::kScanRoots).name);
  phase_.wall_ns = Nanoseconds(*wall);
  phase_.workers = listed_.data();
  for (const WorkerTiming& part : timings.workers(Phase::kScanRoots)) {
    Gcoffload__V1__WorkerTiming& worker = workers_[phase_.n_workers];
    worker = GCOFFLOAD__V1__WORKER_TIMING__INIT;
    worker.ran = part.ran;
    worker.time_ns = Nanoseconds(part.time);
    worker.objects = part.objects;
    listed_[phase_.n_workers++] = &worker;
  }
  return &phase_;
}

void MergeDaemonPhases(std::span<Gcoffload__V1__PhaseTiming* const> phases, PhaseTimings& timings) {
  using std::chrono::nanoseconds;
  for (const Gcoffload__V1__PhaseTiming* message : phases) {
    const std::optional<Phase> phase = PhaseNamed(message->name);
    if (!phase || phase == Phase::kScanRoots) continue;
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
