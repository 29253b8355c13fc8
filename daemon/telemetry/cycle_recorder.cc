#include "daemon/telemetry/cycle_recorder.h"

namespace gcoffload::daemon {
namespace {

constexpr int kCallsKept = 64;

// Those that ran, nested.
void AddPhases(const PhaseTimings& timings, v1::CycleReport& report) {
  std::vector<v1::PhaseTiming*> ancestors;
  for (const PhaseInfo& info : kPhases) {
    const std::optional<Clock::duration> wall = timings.wall(info.phase);
    if (!wall) continue;
    ancestors.resize(info.depth);
    v1::PhaseTiming& phase =
        *(info.depth == 0 ? report.add_phases() : ancestors.back()->add_phases());
    ancestors.push_back(&phase);
    phase.set_name(info.name);
    phase.set_wall_ns(Nanoseconds(*wall));
    for (const WorkerTiming& part : timings.workers(info.phase)) {
      v1::WorkerTiming& worker = *phase.add_workers();
      worker.set_ran(part.ran);
      worker.set_time_ns(Nanoseconds(part.time));
      worker.set_objects(part.objects);
      worker.set_steals(part.steals);
    }
  }
}

}  // namespace

Clock::time_point CycleRecorder::Begin() {
  record_.Clear();
  record_.set_start_unix_us(Nanoseconds(std::chrono::system_clock::now().time_since_epoch()) /
                            1000);
  return start_ = Clock::now();
}

void CycleRecorder::AddCall(Phase phase, Clock::time_point start, Clock::duration cpu) {
  record_.mutable_report()->set_cpu_ns(record_.report().cpu_ns() + Nanoseconds(cpu));
  if (record_.calls_size() == kCallsKept) return;
  v1::CallSpan& span = *record_.add_calls();
  span.set_phase(InfoOf(phase).name);
  span.set_start_ns(Nanoseconds(std::max(start, start_) - start_));
  span.set_wall_ns(Nanoseconds(Clock::now() - start));
}

void CycleRecorder::AddVmPhases(const v1::ReleaseRequest& request) {
  const auto time = [](uint64_t nanoseconds) {
    return std::chrono::nanoseconds(std::min(nanoseconds, uint64_t{1} << 50));
  };
  for (const Phase phase : kVmPhases) {
    const auto told =
        std::ranges::find(request.vm_phases(), InfoOf(phase).name, &v1::PhaseTiming::name);
    if (told == request.vm_phases().end()) continue;
    timings_.AddWall(phase, time(told->wall_ns()));
    timings_.ExpectWorkers(phase, told->workers_size());
    uint32_t number = 0;
    for (const v1::WorkerTiming& worker : told->workers()) {
      timings_.AddWorker(phase, number++, {worker.ran(), time(worker.time_ns()), worker.objects()});
    }
  }
}

// The message of kDataLoss has addresses and keys read from the heap, which are the tenant's alone.
void CycleRecorder::Fail(const Status& why) {
  record_.set_error(why.code() == Code::kDataLoss ? "the heap contradicts its description"
                                                  : why.message());
}

v1::CycleRecord CycleRecorder::End(const CycleStats& stats, uint64_t heap_bytes, bool concurrent) {
  v1::CycleReport& report = *record_.mutable_report();
  report.set_engine(stats.used_gpu ? v1::ENGINE_CUDA : v1::ENGINE_CPU);
  report.set_engine_reason(stats.engine_reason);
  report.set_batch_size(stats.batch_size);
  report.set_closures(stats.closures);
  report.set_marked_objects(stats.marked_objects);
  report.set_cpu_ns(report.cpu_ns() + Nanoseconds(stats.workers_cpu));
  report.set_uploaded_bytes(stats.uploaded_bytes);
  char slow_reason[Status::kMessageSize];
  stats.slow_objects.Describe(slow_reason);
  report.set_slow_objects(stats.slow_objects.total());
  report.set_slow_reason(slow_reason);
  AddPhases(timings_, report);
  record_.set_heap_bytes(heap_bytes);
  record_.set_concurrent(concurrent);
  record_.set_wall_ns(Nanoseconds(Clock::now() - start_));
  record_.set_pause_ns(concurrent ? 0 : record_.wall_ns());
  return std::move(record_);
}

}  // namespace gcoffload::daemon
