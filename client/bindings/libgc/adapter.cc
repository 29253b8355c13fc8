#include "client/bindings/libgc/adapter.h"

namespace gcoffload::libgc {
namespace {

using binding::Seconds;

// While libgc marks, forecasts take no more than this share of its time.
constexpr int kForecastShare = 50;

}  // namespace

Adapter::Adapter(Library library, Hooks hooks)
    : hooks_(hooks), connection_(library, settings_, hooks.rewind) {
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
  const bool shared = arena_.shared_bytes() != 0;
  const Clock::time_point start = Clock::now();
  arena_.BeforeFork();
  if (!shared) return;
  const Clock::duration took = Clock::now() - start;
  tally_.CountPause(took);
  unsharing_time_ += took.count();
  if (rounds_) rounds_->NoteUnsharing(took);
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
  if (collection_->reason != GCO_FALLBACK_NONE && (rounds_ || connection_.given_up())) {
    collection_->stop_cause = binding::kNotReady;
  }
  if (collection_->reason == GCO_FALLBACK_NONE) collection_->reason = GetReady();
  tally_.AddMarkTime(Clock::now() - start);
}

uint32_t Adapter::Check(bool interruptible) {
  if (const uint32_t reason = connection_.CheckHeap()) return reason;
  if (const uint32_t reason = connection_.FindLayout()) return reason;
  return interruptible ? uint32_t{binding::kStopFunction} : uint32_t{GCO_FALLBACK_NONE};
}

// A program that has asked for short pauses gets no trials.
bool Adapter::IsWorthOffloading() const {
  const uint64_t size = arena_.used().size;
  return back_off_.ShouldOffload(forecast_.sharing * (size - arena_.shared_bytes()) / size) &&
         (!rounds_ || back_off_.ExpectsToWin());
}

uint32_t Adapter::GetReady() {
  back_off_.Spend(Clock::duration(unsharing_time_.exchange(0)));
  if (std::exchange(epoch_seen_, arena_.epoch()) != epoch_seen_ && arena_.shared_bytes() == 0) {
    back_off_.NoteUnshared();
    connection_.Disconnect();
  }
  if (settings_.backs_off() && !IsWorthOffloading()) return binding::kBackedOff;
  if (const uint32_t reason = connection_.CheckLimits()) return reason;

  const Clock::time_point start = Clock::now();
  // Sharing a large heap takes as long as several marks. It is spread over as many collections, so
  // that no pause grows by more than libgc's own mark.
  const bool in_steps = settings_.backs_off() && !rounds_;
  uint32_t reason = connection_.Connect(in_steps ? start + back_off_.own_time() : Deadline::max());
  if (reason == GCO_FALLBACK_NONE) {
    arena_.UseHugePages(settings_.backs_off() ? start + back_off_.credit() : Deadline::max());
  }
  const Clock::time_point connected = Clock::now();
  collection_->setup = connected - start;
  back_off_.Spend(collection_->setup);
  if (reason == GCO_FALLBACK_NOT_SHARED && in_steps) tally_.NoteSetupTime(collection_->setup);
  if (reason == GCO_FALLBACK_NONE) reason = connection_.Describe();
  collection_->marking = Clock::now() - connected;
  return reason;
}

void Adapter::BeginMark() {
  collection_->mark_start = Clock::now();
  collection_->hooked = collection_->reason == GCO_FALLBACK_NONE;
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

uint32_t Adapter::Mark() {
  // A thread that libgc has not stopped could fork, which empties the file under the daemon.
  const Arena::Lock lock(arena_);
  if (const uint32_t reason = connection_.Refresh()) return reason;
  if (settings_.verify &&
      !second_mark_.emplace(connection_.layout(), arena_, connection_.blocks()).RememberStart()) {
    return binding::kOutOfMemory;
  }
  const uint32_t reason = offload_.emplace(connection_).Mark();
  if (reason == GCO_FALLBACK_NONE && second_mark_) second_mark_->Arm();
  return reason;
}

StackEntry* Adapter::Rewind() {
  if (!collection_) return rounds_->Rewind();
  collection_->daemon_did_most = offload_->DaemonDidMost();
  return second_mark_->Rewind();
}

void Adapter::EndMark(bool finished) {
  Collection& collection = *collection_;
  if (!collection.mark_start) return;
  if (collection.hooked) libgc_.set_root_pusher(collection.programs_pusher);
  if (finished && collection.reason == GCO_FALLBACK_NONE) {
    if (second_mark_ && second_mark_->rewound()) {
      uintptr_t first_lost = 0;
      const uint64_t lost = second_mark_->CountLostMarks(first_lost);
      tally_.CountComparison("libgc", lost, first_lost);
    } else {
      collection.daemon_did_most = offload_ && offload_->DaemonDidMost();
    }
    if (!collection.daemon_did_most) collection.reason = binding::kMostlyLocal;
  }
  second_mark_.reset();
  offload_.reset();
  const Clock::duration took = Clock::now() - *std::exchange(collection.mark_start, std::nullopt);
  collection.marking += took;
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
  if (!settings_.backs_off() || !connection_.has_layout() || connection_.given_up() ||
      !collection.finished || collection.reason == binding::kStopFunction) {
    return;
  }
  const bool measures_daemon =
      collection.reason == GCO_FALLBACK_NONE || collection.reason == binding::kMostlyLocal;
  if (collection.hooked && !measures_daemon) return back_off_.NoteFailure(collection.marking);

  // A longer mark may mean a larger heap, and must not be held against an old forecast.
  until_forecast_ -= collection.marking;
  if (measures_daemon || until_forecast_.count() <= 0 ||
      2 * collection.marking > 3 * mark_at_forecast_) {
    const Clock::time_point start = Clock::now();
    forecast_ = Forecast::From(connection_.layout());
    const Clock::duration took = Clock::now() - start;
    mark_at_forecast_ = collection.marking;
    until_forecast_ = kForecastShare * took;
    tally_.AddMarkTime(took);
  }
  if (measures_daemon) {
    back_off_.NoteOffloaded(collection.marking, forecast_.mark);
  } else {
    back_off_.NoteOwn(collection.marking, forecast_.mark);
  }
}

void Adapter::EndPause() {
  tally_.CountPause(Clock::now() - collection_->start);
  collection_.reset();
}

}  // namespace gcoffload::libgc
