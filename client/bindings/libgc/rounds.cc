// The steps of a concurrent mark between its pauses.
#include "client/bindings/libgc/rounds.h"

#include "client/bindings/libgc/filling_chunks.h"

namespace gcoffload::libgc {
namespace {

constexpr uint32_t kLongestRest = 16;
// With fewer live bytes to scan, libgc's whole collection is shorter than a last pause.
constexpr uint64_t kLeastToScan = 1 << 20;
constexpr uint64_t kLeastInterval = 256 << 10;

}  // namespace

Rounds::Rounds(Connection& connection, const binding::Settings& settings, binding::Tally& tally,
               Hooks hooks)
    : connection_(connection),
      libgc_(connection.libgc()),
      settings_(settings),
      tally_(tally),
      hooks_(hooks) {}

Rounds::Next Rounds::Step(bool interruptible, bool at_once) {
  // A build without threads has neither. libgc aborts if a thread that it does not know collects.
  if (libgc_.statistics == nullptr || libgc_.knows_this_thread() == 0) return {};
  Next next;
  auto step = [&] {
    if (at_once || IsStepDue())
      next = StepWithLock(interruptible);  // unless another thread was first
  };
  libgc_.call_with_lock(
      [](void* call) {
        (*static_cast<decltype(step)*>(call))();
        return call;
      },
      &step);
  postponement_.Apply();
  return next;
}

Rounds::Next Rounds::StepWithLock(bool interruptible) {
  Next next;
  const Clock::time_point start = Clock::now();
  if (!std::exchange(has_stepped_, true)) requested_bytes_ = Statistics().heapsize_full;
  bool was_idle = stage_ == Stage::kIdle && !collected_ && !wants_huge_pages_;
  const bool allowed = !interruptible && !postponement_.set_by_program();
  if (stage_ != Stage::kIdle && (!allowed || !IsSound())) stage_ = Stage::kEnded;
  if (stage_ == Stage::kIdle && quick_ && collected_.exchange(false)) Survey();
  if (stage_ == Stage::kIdle && !(allowed && MayMark())) {
    if (resting_ == 0) cause_ = quick_ ? binding::kQuick : binding::kNotReady;
    postponement_.Set(false, connection_.arena().addresses().size);
  } else {
    postponement_.Set(true, connection_.arena().addresses().size);
    if (MakeFillingChunkHuge(libgc_, connection_.arena())) was_idle = false;
    outrun_ = pacer_.IsOutrun(Allocated());
    // A pause that is still wanted was refused, as under GC_disable, and hurrying would not help.
    next.step = outrun_ && !pause_wanted_ && stage_ != Stage::kMarking;
    next.pause = pause_wanted_ = Advance(start + kSlice);
  }
  const Clock::time_point end = Clock::now();
  next_step_.store(end + kBetweenSteps, std::memory_order_relaxed);
  if (!was_idle) {
    tally_.AddMarkTime(end - start);
    tally_.CountPause(end - start);
  }
  return next;
}

bool Rounds::MayMark() {
  return resting_ == 0 && !quick_ && !postponement_.starved() && !program_uses_marks_ &&
         connection_.CheckHeap() == kNoReason &&
         (connection_.arena().shared() || debt_ == 0 || !settings_.backs_off());
}

bool Rounds::IsSound() const {
  return libgc_.incremental() == 0 && !connection_.given_up() && !program_uses_marks_ &&
         (stage_ < Stage::kArming || connection_.IsCurrent());
}

GC_prof_stats_s Rounds::Statistics() const {
  GC_prof_stats_s statistics{};
  libgc_.statistics(&statistics, sizeof statistics);
  return statistics;
}

// As libgc counts it: what was freed explicitly needs no collection, or hardly.
uint64_t Rounds::Allocated() const {
  const GC_prof_stats_s statistics = Statistics();
  const uint64_t all = statistics.bytes_allocd_since_gc;
  return std::max(all - std::min(all, statistics.expl_freed_bytes_since_gc), all / 8);
}

// By libgc's own rule, bytes with pointers weigh eight times as much as others.
void Rounds::Survey() {
  const GC_prof_stats_s statistics = Statistics();
  uint64_t live = 0;
  uint64_t weight = 0;
  uint64_t to_scan = 0;
  if (connection_.has_layout()) {
    connection_.layout().ForEachHeader([&](const Header& header) {
      const uint64_t bytes = std::min(header.mark_count, header.objects()) * header.size;
      live += bytes;
      to_scan += header.descriptor != 0 ? bytes : 0;
      weight += header.descriptor != 0 ? 2 * bytes : bytes / 4;
      return true;
    });
  } else {
    weight = live = statistics.heapsize_full - statistics.free_bytes_full;
  }
  quick_ = settings_.backs_off() && connection_.has_layout() && to_scan < kLeastToScan;
  pacer_.NoteCollection(live, std::max(weight / libgc_.free_space_divisor(), kLeastInterval),
                        requested_bytes_);
}

void Rounds::Idle(Deadline deadline) {
  cause_ = binding::kRequested;
  const uint64_t allocated = Allocated();
  if (collected_.exchange(false)) {
    Survey();
  } else if (wants_huge_pages_ && !pacer_.IsOutrun(4 * allocated)) {
    wants_huge_pages_ = !connection_.arena().UseHugePages(deadline);
  } else if (pacer_.IsDue(allocated)) {
    pacer_.NoteStart(allocated, Clock::now());
    stage_ = Stage::kSweeping;
    if (connection_.CheckLimits() != kNoReason) return Fail(binding::kNotReady);
    if (connection_.arena().MayBePinned()) Fail(binding::kPinned);
  }
}

// Returns whether a pause is next.
bool Rounds::Advance(Deadline deadline) {
  switch (stage_) {
    case Stage::kIdle:
      Idle(deadline);
      return false;
    case Stage::kSweeping:  // libgc ends its lazy sweep before a collection that can be stopped
      return true;
    case Stage::kDescribing:
      stage_ = Stage::kArming;
      if (connection_.Connect() != kNoReason || connection_.Describe() != kNoReason) {
        Fail(binding::kNotReady);
      }
      return false;
    case Stage::kArming: {
      const Arena::Lock lock(connection_.arena());
      stage_ = Stage::kMarking;
      if (!IsSound() || connection_.blocks().DescribeChanges() != kNoReason ||
          !mark_.emplace(connection_, settings_.verify).Begin()) {
        Fail(binding::kMarkFailed);
      }
      return false;
    }
    case Stage::kMarking:
      return AdvanceMark(deadline);
    case Stage::kEnded:
      Drop();
      return false;
  }
  return false;
}

bool Rounds::AdvanceMark(Deadline deadline) {
  const Arena::Lock lock(connection_.arena());
  if (const Clock::duration delay = pacer_.Delay(Allocated()); delay.count() != 0) {
    const Clock::time_point start = Clock::now();
    mark_->Await(outrun_ ? Deadline::max() : start + delay);
    pacer_.NoteDelay(Clock::now() - start);
    deadline = outrun_ ? Deadline::max() : std::max(deadline, start + delay);
  }
  const Progress progress = IsSound() ? mark_->Advance(deadline) : Progress::kFailed;
  if (progress == Progress::kFailed) Fail(binding::kMarkFailed);
  return progress == Progress::kDone;
}

// Safe in a pause; the mark is dropped after it.
void Rounds::Fail(binding::StopCause cause) {
  if (pause_) pause_->abandoning = true;
  stage_ = Stage::kEnded;
  cause_ = cause;
  resting_ = std::exchange(next_rest_, std::min(2 * next_rest_, kLongestRest));
  failed_ = true;
}

void Rounds::Drop() {
  const bool had_mark = mark_.has_value();
  mark_.reset();
  // After a failure the description may be half made.
  if (std::exchange(failed_, false) || (had_mark && !connection_.IsCurrent())) {
    connection_.Disconnect();
  } else if (had_mark) {
    connection_.arena_space().Release();
  }
  stage_ = Stage::kIdle;
  pause_wanted_ = false;
  wants_huge_pages_ = true;
}

binding::StopCause Rounds::YieldToOrdinary() {
  if (stage_ != Stage::kIdle) Drop();
  postponement_.NoteCollection(connection_.arena().addresses().size);
  collected_ = true;
  between_pauses_ = false;
  if (resting_ != 0) --resting_;
  if (program_uses_marks_) return binding::kMarksInUse;
  return postponement_.starved() ? binding::kNoSafepoint : cause_;
}

void Rounds::NoteGrowth() {
  postponement_.NoteGrowth(connection_.arena().addresses().size);
  next_step_.store({}, std::memory_order_relaxed);
}

}  // namespace gcoffload::libgc
