#include "kernels/cpu/cpu_tracer.h"

#include "kernels/cpu/burst.h"
#include "kernels/cpu/general_marker.h"

namespace gcoffload {
namespace {

// Entries. Fewer are not worth waking a worker for; more would keep a shelf locked for long.
constexpr size_t kLeastToShare = 16;
constexpr size_t kMostToShare = 8192;
constexpr int64_t kRootsAtOnce = 4096;

// Once the workers have marked an object for each this many bytes of the bitmap, moving all of it
// costs less than marking those did.
constexpr uint64_t kBitmapBytesForObject = 16;

bool WorthSharing(const Frontier& work) {
  return work.size() >= kLeastToShare || work.ranges.size() > 1;
}

uint64_t BitmapBytes(const Model& model) {
  uint64_t bytes = 0;
  for (const SpaceImage& image : model.spaces()) {
    bytes += (CommittedBytes(image) >> image.space.granule_shift) / 8;
  }
  return bytes;
}

}  // namespace

Status CpuTracer::TraceUntil(Job& job, Phase phase, size_t width) {
  if (!has_windows_) {
    if (!states_.Reserve() || !windows_.Build(job.model)) return OutOfMemory("worker states");
    has_windows_ = true;
    bitmap_bytes_ = BitmapBytes(job.model);
  }
  job_ = &job;
  width_ = width;
  outcome_ = {};
  job.published = false;
  LimitWorkers(job.most_workers);
  SetUrgency(job.in_background, job.due, job.forecast);
  GCO_RETURN_IF_ERROR(Mark(phase));
  if (job.frontier.empty() && HasPublishedMarks(job.model.spaces())) Publish();
  return {};
}

Status CpuTracer::Mark(Phase phase) {
  Job& job = *job_;
  WorkerPhaseScope scope(job.timings, phase, states_, job.stats.marked_objects);
  const bool many_roots = std::ssize(job.frontier.roots) > kRootsAtOnce;
  roots_left_ = many_roots ? std::ssize(job.frontier.roots) : 0;
  if (many_roots) job.frontier.roots.Clear();
  gang_.Run(*this, many_roots ? 1 : 0, job.control);
  scope.WaitedUntil(started_at());
  if (many_roots) job.frontier.roots.SetSize(std::max<int64_t>(roots_left_, 0));
  job.stats.batch_size = std::max(job.stats.batch_size, batch_size());
  if (outcome_.ok()) outcome_ = GatherFinds();
  Collect(phase);
  return outcome_;
}

// Takes what the workers still hold, and leaves them ready for the next closure.
void CpuTracer::Collect(Phase phase) {
  Job& job = *job_;
  if (phase == Phase::kMark) job.timings.ExpectWorkers(Phase::kClosure, gang_.workers());
  states_.ForEach([&](uint32_t worker, WorkerState& state) {
    if (phase == Phase::kMark) {
      WorkerTiming total = state.timing;
      total.time = state.last_left - state.first_joined;
      job.timings.AddWorker(Phase::kClosure, worker, total);
    }
    if (outcome_.ok() && !HandBack(state)) outcome_ = OutOfMemory("the frontier");
    if (outcome_.ok()) outcome_ = AbsorbFinds(state);
    job.stats.workers_cpu += std::exchange(state.cpu, {});
    job.stats.slow_objects.AddAll(std::exchange(state.slow_objects, {}));
    state.work.Clear();
    state.shelf.work.Clear();
    state.shelf.stocked = false;
    state.found.Clear();
    state.counted = 0;
    state.recent_targets = {};
    state.fault = {};
    state.out_of_memory = false;
  });
  held_.store(0, std::memory_order_relaxed);
}

// Workers count an object for the census when they scan it, and a GPU when it marks it. So those in
// the job's frontier are always counted, and those in a worker's never.
bool CpuTracer::HandBack(WorkerState& state) {
  // A worker that has sat this cycle out may still have the counts of a closure that was cancelled.
  if (state.cycle != cycle_) return true;
  if (!state.work.TakeAll(state.shelf.work)) return false;
  GeneralMarker marker(*job_, state);
  if (marker.heap().census.enabled != 0) {
    for (const VmAddress object : state.work.objects) {
      marker.Count(*FindSpace(marker.heap(), object), object);
    }
  }
  return job_->frontier.TakeAll(state.work) && state.census.Flush();
}

Status CpuTracer::TakeFrontier(WorkerState& state) {
  PageVector<VmAddress>& objects = job_->frontier.objects;
  GeneralMarker marker(*job_, state);
  while (marker.heap().census.enabled != 0 && !objects.empty()) {
    marker.Scan(objects.Pop());
    if (objects.size() % kBurstEffort == 0) GCO_RETURN_IF_ERROR(CheckUp(state, Clock::now()));
  }
  return state.work.TakeAll(job_->frontier) ? Status() : OutOfMemory("the frontier");
}

void CpuTracer::Publish() {
  Job& job = *job_;
  const PhaseScope scope(job.timings, Phase::kPublish);
  const SheetSet& changed = job.changes.in_closure();
  gang_.ForEach(changed.size(), IsWorthMovingInParallel(changed.size()), job.control,
                [&](size_t i) { PublishSheets(job.model.spaces(), changed[i]); });
  job.published = true;
}

void CpuTracer::Suspend() {
  ++cycle_;
  has_windows_ = false;
}

void CpuTracer::Release() {
  Suspend();
  waypoints_.EndCycle();
  states_.ForEach([](uint32_t, WorkerState& state) {
    state.work.Trim();
    state.shelf.work.Trim();
    state.found.Trim();
    state.put_off.Trim();
  });
}

void CpuTracer::Work(uint32_t worker) {
  WorkerState& state = states_.For(worker);
  const bool first_time = !state.timing.ran;
  const WorkerScope scope(state.timing);
  const Clock::duration cpu_before = CpuTime();
  if (first_time) state.first_joined = scope.start();
  if (state.cycle == cycle_ || Equip(state)) {
    state.pass.Use(gang_.workers() <= MarkGate::kMostWorkers ? &gate_ : nullptr);
    WorkUntilDone(worker, state, gang_.BeginTurn(scope.start()));
    state.pass.Unshare();
    while (SettleWeak(state)) continue;
  } else {
    Stop(OutOfMemory("worker states"));
  }
  state.cpu += CpuTime() - cpu_before;
  state.last_left = Clock::now();
}

bool CpuTracer::Equip(WorkerState& state) {
  const HeapView& heap = job_->model.view();
  if (!state.rows.Reset(heap.row_count) || !state.census.Reset(heap, state.found)) return false;
  state.changes_to_name = ChangesToName();
  state.cycle = cycle_;
  return true;
}

int64_t CpuTracer::ChangesToName() const {
  return static_cast<int64_t>(bitmap_bytes_ / kBitmapBytesForObject / gang_.workers());
}

void CpuTracer::WorkUntilDone(uint32_t worker, WorkerState& state, Gang::Turn turn) {
  for (Clock::time_point before = turn.start; !finished();) {
    if (state.work.empty() && !FindWork(worker, state)) return;
    MarkBurst({*job_, windows_, workers() == 1 || Alone(), waypoints_}, state);
    // Depth first, even a tree stays narrow; going on from the oldest entry lets it widen.
    if (width_ != SIZE_MAX) std::ranges::reverse(state.work.objects);

    const Clock::time_point now = Clock::now();
    if (job_->forecast != nullptr) job_->forecast->NoteWork(now - std::exchange(before, now));
    if (const Status status = CheckUp(state, now); !status.ok()) return Stop(status, state.fault);
    if (state.work.size() >= width_) return Stop({});
    const bool yields = gang_.ShouldYield(*this, turn, now);
    if (yields) {
      Shelve(state, true);
    } else if (gang_.HasIdleWorker(*this) && WorthSharing(state.work) &&
               !state.shelf.stocked.load(std::memory_order_relaxed)) {
      Shelve(state, false);
    }
    gang_.NoteAdvance(*this, now);
    if (yields) return;
  }
}

// The items and ranges of all workers, roughly, or else 0 if this one's have hardly changed.
uint64_t CpuTracer::CountHeld(WorkerState& state) {
  constexpr int64_t kLeastChange = 4096;
  const int64_t change = std::ssize(state.found) + std::ssize(state.work.ranges) - state.counted;
  if (std::abs(change) < kLeastChange) return 0;
  state.counted += change;
  return held_.fetch_add(change, std::memory_order_relaxed) + change;
}

Status CpuTracer::AbsorbFinds(WorkerState& state) {
  constexpr size_t kPiece = 1 << 18;
  held_.fetch_sub(std::exchange(state.counted, 0), std::memory_order_relaxed);
  for (std::span<const format::Item> rest = state.found;;) {
    const size_t count = std::min(rest.size(), kPiece);
    GCO_RETURN_IF_ERROR(job_->ledger.Absorb(rest.first(count)));
    rest = rest.subspan(count);
    if (rest.empty()) return {};
    job_->control.ShowProgress(Clock::now());
  }
}

Status CpuTracer::CheckUp(WorkerState& state, Clock::time_point now) {
  if (state.fault.kind != FaultKind::kNone) return {Code::kDataLoss, "the heap is damaged"};
  if (state.out_of_memory) return OutOfMemory("the mark stack");
  // A stack is bounded by the mark bits. These are not, as objects can be made to overlap.
  const uint64_t limit = job_->ledger.max_items();
  if (state.found.size() > limit || state.work.ranges.size() > limit ||
      CountHeld(state) / 2 > limit) {
    return job_->ledger.OverLimit();
  }
  return job_->control.Poll(now);
}

bool CpuTracer::FindWork(uint32_t worker, WorkerState& state) {
  return TakeRoots(state) || Steal(worker, state) || SettleWeak(state) ||
         (Alone() && Refill(state));
}

// False if there was none.
bool CpuTracer::SettleWeak(WorkerState& state) {
  if (state.put_off.empty()) return false;
  GeneralMarker(*job_, state).SettleWeak(kBurstEffort);
  if (const Status status = CheckUp(state, Clock::now()); !status.ok()) {
    state.put_off.Clear();
    Stop(status, state.fault);
  }
  return true;
}

// The roots stay in the frontier's storage, which nobody else uses while they are an offer.
bool CpuTracer::TakeRoots(WorkerState& state) {
  if (roots_left_.load(std::memory_order_relaxed) <= 0) return false;
  const int64_t end = roots_left_.fetch_sub(kRootsAtOnce, std::memory_order_relaxed);
  if (end <= 0) return false;
  const format::Root* const roots = job_->frontier.roots.data();
  const int64_t first = std::max<int64_t>(end - kRootsAtOnce, 0);
  if (!state.work.roots.Append({roots + first, roots + end})) Stop(OutOfMemory("roots"));
  if (first == 0) RemoveOffer();
  return true;
}

bool CpuTracer::Steal(uint32_t worker, WorkerState& state) {
  const uint32_t workers = gang_.workers();
  for (uint32_t step = 0; step < workers && HasOffers(); ++step) {
    WorkerState* const victim = states_.Find((worker + step) % workers);
    if (victim == nullptr || !victim->shelf.stocked.load(std::memory_order_relaxed)) continue;
    Shelf& shelf = victim->shelf;
    const std::lock_guard lock(shelf.mutex);
    if (shelf.work.empty()) continue;
    // The whole shelf, since that is only a swap; the thief shares again if others are idle.
    if (!state.work.TakeAll(shelf.work)) Stop(OutOfMemory("the mark stack"));
    shelf.work.Clear();
    shelf.stocked.store(false, std::memory_order_relaxed);
    RemoveOffer();
    if (step != 0) ++state.timing.steals;
    return true;
  }
  return false;
}

void CpuTracer::Shelve(WorkerState& state, bool everything) {
  if (state.work.empty()) return;
  Shelf& shelf = state.shelf;
  const std::lock_guard lock(shelf.mutex);
  if (!(everything ? shelf.work.TakeAll(state.work)
                   : shelf.work.TakeHalf(state.work, kMostToShare))) {
    return Stop(OutOfMemory("the mark stack"));
  }
  if (!shelf.stocked.exchange(true, std::memory_order_relaxed)) AddOffer();
}

// By a worker that is alone and has no work.
bool CpuTracer::Refill(WorkerState& state) {
  if (finished()) return false;  // the others may have left their work undone
  Status status = TakeFrontier(state);
  if (status.ok() && state.work.empty()) {
    status = GatherFinds();
    if (status.ok()) status = job_->ledger.NextRound(job_->model.view(), state.work.roots);
  }
  if (status.ok() && !state.work.empty()) return true;
  Stop(status, state.fault);
  return false;
}

// While no other worker holds work.
Status CpuTracer::GatherFinds() {
  Status status;
  bool unnamed_changes = false;
  states_.ForEach([&](uint32_t, WorkerState& state) {
    if (status.ok() && !state.found.empty()) status = AbsorbFinds(state);
    state.found.Clear();
    unnamed_changes |= std::exchange(state.changes_to_name, ChangesToName()) < 0;
  });
  const std::span<const SpaceImage> spaces = job_->model.spaces();
  for (uint32_t i = 0; unnamed_changes && i < spaces.size(); ++i)
    job_->changes.AddSpace(i, spaces[i]);
  return status;
}

// An error outranks an early stop that came before it, since the failed worker has dropped work.
void CpuTracer::Stop(const Status& status, const Fault& fault) {
  Finish();
  const std::lock_guard lock(outcome_mutex_);
  if (!outcome_.ok() || status.ok()) return;
  outcome_ = status;
  job_->fault = fault;
}

}  // namespace gcoffload
