#include "client/bindings/libgc/adapter.h"

#include "client/bindings/common/sandbox.h"
#include "client/bindings/libgc/filling_chunks.h"

namespace gcoffload::libgc {
namespace {

using binding::Seconds;

// While libgc marks, forecasts take no more than this share of its time.
constexpr int kForecastShare = 50;
// Sharing goes in steps of this share of libgc's own mark, so that no pause grows by a fifth.
constexpr int kSharingShare = 7;
// A quarter of a chunk, at a block each.
constexpr uint32_t kRefillsBetweenTending = 128;
// A huge page that stays half empty is then a few percent of the heap.
constexpr uint64_t kLeastForHugePages = 24 << 20;
constexpr int kTendingShare = 50;
constexpr std::chrono::seconds kBetweenAccounts{1};

}  // namespace

Adapter::Adapter(Library library, Hooks hooks)
    : hooks_(hooks), connection_(library, settings_, tally_, hooks.rewind) {
  tally_.CountProcess(true);
  if (connection_.concurrent()) {
    rounds_.emplace(connection_, settings_, tally_,
                    Rounds::Hooks{hooks.push_roots, hooks.should_stop});
  }
}

void* Adapter::Allocate(size_t size, int protection) {
  void* const memory = connection_.Allocate(size, protection);
  if (rounds_) rounds_->NoteGrowth();
  return memory;
}

void Adapter::BeforeFork() {
  const Clock::time_point start = Clock::now();
  if (!arena_.BeforeFork()) return;
  const Clock::duration took = Clock::now() - start;
  tally_.CountPause(took);
  if (rounds_) rounds_->NoteUnsharing(took);
}

bool Adapter::IsTendingDue() {
  const uint32_t refills = refills_.load(std::memory_order_relaxed) + 1;
  refills_.store(refills, std::memory_order_relaxed);
  return refills % kRefillsBetweenTending == 0 && binding::MayOffload();
}

void Adapter::TendMemory() {
  arena_.Tidy();
  if (rounds_ || !arena_.shared() || arena_.addresses().size < kLeastForHugePages) return;
  const Clock::time_point start = Clock::now();
  if (start < next_tending_.load(std::memory_order_relaxed)) return;
  const auto fill = [](void* adapter) {
    Adapter& self = *static_cast<Adapter*>(adapter);
    const Arena::Lock lock(self.arena_);
    const bool large = self.arena_.file().ResidentBytes() >= kLeastForHugePages;
    return large && MakeFillingChunkHuge(self.libgc_, self.arena_) ? adapter : nullptr;
  };
  if (libgc_.call_with_lock(fill, this) != nullptr) return;
  // The rest must be copied, which only the daemon's marks win back.
  if (wants_huge_pages_.load(std::memory_order_relaxed)) {
    if (arena_.UseHugePages(start)) wants_huge_pages_.store(false, std::memory_order_relaxed);
    return;
  }
  next_tending_.store(start + kTendingShare * (Clock::now() - start), std::memory_order_relaxed);
}

// A libgc without threads announces no stop, and then nothing runs that could hold a lock.
void Adapter::OnEvent(GC_EventType event, bool interruptible) {
  if (rounds_ && event == GC_EVENT_POST_START_WORLD) rounds_->NoteWorldRuns();
  if (rounds_ && rounds_->in_pause()) {
    collection_.reset();
    return rounds_->OnEvent(event);
  }
  const bool begins = event == GC_EVENT_PRE_STOP_WORLD || event == GC_EVENT_MARK_START;
  if (event == GC_EVENT_START || (begins && (!collection_ || collection_->finished))) {
    if (collection_) EndMark(false);  // without threads, nothing else says that one was abandoned
    collection_ = {.start = Clock::now(), .announced = event == GC_EVENT_START};
  }
  if (!collection_) return;
  if (begins && !collection_->decided) Decide(interruptible);
  switch (event) {
    case GC_EVENT_MARK_START:
      return BeginMark();
    case GC_EVENT_MARK_END:
    case GC_EVENT_PRE_START_WORLD:  // without an end, libgc has abandoned the mark
      return EndMark(event == GC_EVENT_MARK_END);
    case GC_EVENT_POST_START_WORLD:
      if (!collection_->finished || !collection_->announced) EndPause();
      return;
    case GC_EVENT_RECLAIM_START:
      return Learn();
    case GC_EVENT_END:
      return EndPause();
    default:
      return;
  }
}

// All that calls malloc or takes a lock, while the program's threads still run.
void Adapter::Decide(bool interruptible) {
  const Clock::time_point start = Clock::now();
  collection_->decided = true;
  if (rounds_) collection_->stop_cause = rounds_->YieldToOrdinary();
  collection_->reason = Check(interruptible);
  if (collection_->reason != kNoReason && (rounds_ || connection_.given_up())) {
    collection_->stop_cause = binding::kNotReady;
  }
  if (collection_->reason == kNoReason) collection_->reason = GetReady();
  tally_.AddMarkTime(Clock::now() - start);
}

Reason Adapter::Check(bool interruptible) {
  if (const Reason reason = connection_.CheckHeap()) return reason;
  if (const Reason reason = connection_.FindLayout()) return reason;
  return interruptible ? kStopFunction : kNoReason;
}

// A program that has asked for short pauses gets no trials.
bool Adapter::IsWorthOffloading() {
  return policy_.ShouldOffload() && (!rounds_ || policy_.ExpectsToWin()) &&
         arena_.IsWorthSharing(policy_.missed());
}

Reason Adapter::GetReady() {
  if (std::exchange(epoch_seen_, arena_.epoch()) != epoch_seen_ && !arena_.shared()) {
    policy_.ForgetMissed();
    connection_.Disconnect();
  }
  if (settings_.backs_off() && !IsWorthOffloading()) return kBackedOff;
  if (const Reason reason = connection_.CheckLimits()) return reason;

  const Clock::time_point start = Clock::now();
  const bool in_steps = settings_.backs_off() && !rounds_;
  const auto step = std::chrono::duration_cast<Clock::duration>(policy_.own().wall / kSharingShare);
  Reason reason = connection_.Connect(in_steps ? start + step : Deadline::max());
  if (reason == kNoReason && !settings_.backs_off()) arena_.UseHugePages(Deadline::max());
  const Clock::time_point connected = Clock::now();
  collection_->setup = connected - start;
  if (reason == kNotShared && in_steps) tally_.NoteSetupTime(collection_->setup);
  if (reason == kNoReason) reason = connection_.Describe();
  collection_->marking = Clock::now() - connected;
  return reason;
}

void Adapter::BeginMark() {
  collection_->mark_start = Clock::now();
  if (IsLearning()) collection_->cpu_at_start = CpuTime(CLOCK_PROCESS_CPUTIME_ID);
  collection_->hooked = collection_->reason == kNoReason;
  if (!collection_->hooked) return;
  collection_->programs_pusher = libgc_.get_root_pusher();
  libgc_.set_root_pusher(hooks_.push_roots);
}

void Adapter::PushRoots() {
  if (!collection_) return rounds_->PushRoots();
  if (collection_->programs_pusher != nullptr) collection_->programs_pusher();
  // A second call means that libgc is recovering from an overflow of its stack.
  if (!std::exchange(collection_->roots_pushed, true)) collection_->reason = Mark();
}

Reason Adapter::Mark() {
  // A thread that libgc has not stopped could fork, which empties the file under the daemon.
  const Arena::Lock lock(arena_);
  if (const Reason reason = connection_.Refresh()) return reason;
  if (settings_.verify &&
      !second_mark_.emplace(connection_.layout(), arena_, connection_.blocks()).RememberStart()) {
    return kOutOfMemory;
  }
  const Reason reason = mark_.emplace(connection_).Mark();
  if (reason == kNoReason && second_mark_) second_mark_->Arm();
  return reason;
}

StackEntry* Adapter::Rewind() {
  if (!collection_) return rounds_->Rewind();
  collection_->daemon_did_most = mark_->DaemonDidMost();
  return second_mark_->Rewind();
}

void Adapter::EndMark(bool finished) {
  Collection& collection = *collection_;
  if (!collection.mark_start) return;
  if (collection.hooked) libgc_.set_root_pusher(collection.programs_pusher);
  if (finished && collection.reason == kNoReason) {
    if (second_mark_ && second_mark_->rewound()) {
      uintptr_t first_lost = 0;
      const uint64_t lost = second_mark_->CountLostMarks(first_lost);
      tally_.CountComparison("libgc", lost, first_lost);
    } else {
      collection.daemon_did_most = mark_ && mark_->DaemonDidMost();
    }
    if (!collection.daemon_did_most) collection.reason = kMostlyLocal;
  }
  second_mark_.reset();
  mark_.reset();
  const Clock::duration took = Clock::now() - *std::exchange(collection.mark_start, std::nullopt);
  collection.marking += took;
  if (IsLearning()) collection.cpu = CpuTime(CLOCK_PROCESS_CPUTIME_ID) - collection.cpu_at_start;
  collection.finished = finished;
  tally_.AddMarkTime(took);
  if (collection.hooked && !rounds_) tally_.NoteOffloadTime(collection.setup + collection.marking);
  if (rounds_) rounds_->NoteOrdinary(took);
  if (finished) tally_.CountCollection(collection.reason);
  if (finished && settings_.concurrent) tally_.CountStop(collection.stop_cause);
}

// The world runs again, and the marks are still in the headers.
void Adapter::Learn() {
  const Collection& collection = *collection_;
  if (!IsLearning() || !collection.finished || collection.reason == kStopFunction) return;
  const bool measures_daemon = collection.reason == kNoReason || collection.reason == kMostlyLocal;
  binding::Cost cost{collection.marking, collection.cpu};
  if (collection.hooked && !measures_daemon) return policy_.NoteFailure(cost);

  // A longer mark may mean a larger heap, and must not be held against an old forecast.
  until_forecast_ -= collection.marking;
  if (measures_daemon || until_forecast_.count() <= 0 ||
      2 * collection.marking > 3 * mark_at_forecast_) {
    const Clock::time_point start = Clock::now();
    forecast_ = ForecastMark(connection_.layout());
    const Clock::duration took = Clock::now() - start;
    mark_at_forecast_ = collection.marking;
    until_forecast_ = kForecastShare * took;
    tally_.AddMarkTime(took);
  }
  if (!measures_daemon) return policy_.NoteOwn(cost, forecast_);
  cost.cpu += connection_.arena_space().DaemonCpu();
  const Seconds saved_before = policy_.saved_cpu();
  policy_.NoteOffloaded(cost, forecast_);
  tally_.AddSavedCpu(policy_.saved_cpu() - saved_before);
  wants_huge_pages_.store(policy_.ExpectsToWin(), std::memory_order_relaxed);
}

void Adapter::EndPause() {
  // A small program never meets the daemon.
  if (!connection_.given_up() && arena_.addresses().size >= settings_.min_heap_bytes &&
      collection_->announced && collection_->start >= next_account_) {
    connection_.GiveAccount();
    next_account_ = Clock::now() + kBetweenAccounts;
  }
  tally_.CountPause(Clock::now() - collection_->start);
  collection_.reset();
}

}  // namespace gcoffload::libgc
