// One pause of a concurrent mark, as libgc's callbacks come.
#include "client/bindings/libgc/rounds.h"

namespace gcoffload::libgc {

// libgc's lock was free since the step that asked for this, so anything may have happened.
bool Rounds::BeginPause() {
  if (!std::exchange(pause_wanted_, false) || !IsSound() || postponement_.set_by_program()) {
    return false;
  }
  pause_ = {.start = Clock::now(), .headers_were_cleared = between_pauses_.exchange(false)};
  return true;
}

// libgc visits every block of the heap before it sweeps the first, which may take more than a
// slice.
bool Rounds::HasSweptEnough() {
  const Clock::time_point now = Clock::now();
  if (!pause_->sweep_until) {
    pause_->sweep_until = now + std::max<Clock::duration>(kSlice, now - pause_->start);
  }
  return !outrun_ && now >= *pause_->sweep_until;
}

bool Rounds::ShouldStop() {
  if (!pause_) return !BeginPause();
  if (stage_ == Stage::kSweeping && HasSweptEnough()) pause_->abandoning = true;
  if (pause_->programs_pusher && !pause_->roots_pushed && !pause_->abandoning) {
    const MarkStack& stack = *connection_.layout().stack;
    pause_->uncollectable_entries = stack.entries().size();
    // libgc would run procedures that later pauses do not know of.
    if (stack.IsCrowded()) {
      PushProgramsRoots();
      Fail(binding::kMarkFailed);
    }
  }
  if (!pause_->abandoning) return false;
  EndPause(false);
  return true;
}

void Rounds::OnEvent(GC_EventType event) {
  switch (event) {
    case GC_EVENT_START:
      BeforeClearing();
      hidden_ = stage_ != Stage::kMarking;
      return;
    case GC_EVENT_PRE_STOP_WORLD:
      return AfterClearing();
    case GC_EVENT_MARK_START:
      pause_->programs_pusher = libgc_.get_root_pusher();
      return libgc_.set_root_pusher(hooks_.push_roots);
    case GC_EVENT_MARK_END:
      return EndMark();
    case GC_EVENT_END:
      return EndPause(true);
    default:
      return;
  }
}

void Rounds::BeforeClearing() {
  if (stage_ != Stage::kMarking) return;
  const Arena::Lock lock(connection_.arena());
  allocated_at_pause_ = Allocated();
  if (!IsSound() || !mark_->BeforePause()) Fail(binding::kMarkFailed);
  if (!settings_.verify) {
    pause_->hidden_index = std::exchange(*connection_.layout().first_leaf, nullptr);
  }
}

void Rounds::AfterClearing() {
  pause_->stops_world = true;
  if (!mark_ || !mark_->finds_uncollectable_objects()) ShowIndex();
  if (stage_ != Stage::kSweeping) return;
  pause_->abandoning = true;
  stage_ = Stage::kDescribing;
  if (connection_.FindLayout() != kNoReason) Fail(binding::kNotReady);
}

void Rounds::ShowIndex() {
  if (IndexLeaf* const index = std::exchange(pause_->hidden_index, nullptr)) {
    *connection_.layout().first_leaf = index;
  }
}

void Rounds::Unhook() {
  ShowIndex();
  if (const auto pusher = std::exchange(pause_->programs_pusher, std::nullopt)) {
    libgc_.set_root_pusher(*pusher);
  }
}

void Rounds::PushProgramsRoots() {
  ShowIndex();
  if (const auto pusher = pause_->programs_pusher.value_or(nullptr)) pusher();
}

void Rounds::PushRoots() {
  PushProgramsRoots();
  // A second call means that libgc is recovering from an overflow of its stack.
  if (std::exchange(pause_->roots_pushed, true)) return;
  const Arena::Lock lock(connection_.arena());
  // Pinning a page counts as writing it, but what reaches it once it is watched again does not.
  if (connection_.arena().MayBePinned()) return Fail(binding::kPinned);
  const Progress progress = mark_->Pause(pause_->uncollectable_entries, outrun_);
  if (progress == Progress::kFailed) Fail(binding::kMarkFailed);
  if (progress == Progress::kUnderWay) pause_->abandoning = true;
}

StackEntry* Rounds::Rewind() {
  pause_->daemon_did_most = mark_->DaemonDidMost();
  return mark_->second_mark().Rewind();
}

void Rounds::EndMark() {
  Unhook();
  if (settings_.verify && mark_->second_mark().rewound()) {
    uintptr_t first_lost = 0;
    const uint64_t lost = mark_->second_mark().CountLostMarks(first_lost);
    tally_.CountComparison("libgc", lost, first_lost);
  }
  const bool offloaded =
      pause_->daemon_did_most ? *pause_->daemon_did_most : mark_->DaemonDidMost();
  tally_.AddMarkTime(Clock::now() - pause_->start);
  tally_.CountCollection(offloaded ? kNoReason : kMostlyLocal);
  pause_->concurrent = offloaded && !outrun_;
  if (!pause_->concurrent) tally_.CountStop(offloaded ? binding::kOutrun : binding::kMarkFailed);
  pacer_.NoteEnd(allocated_at_pause_, mark_->first_round_bytes(), pause_->start);
  stage_ = Stage::kEnded;
  collected_ = true;
  if (offloaded) {
    next_rest_ = 1;
  } else {
    Fail(binding::kMarkFailed);
  }
}

void Rounds::EndPause(bool finished) {
  Unhook();
  const Clock::time_point end = Clock::now();
  if (pause_->concurrent) {
    binding::PhaseEnds ends = mark_->phase_ends();
    ends.back() = end;
    tally_.CountConcurrent(mark_->rounds(), pause_->start, ends);
  }
  if (!finished) tally_.AddMarkTime(end - pause_->start);
  tally_.CountPause(end - pause_->start);
  next_step_.store(end + kBetweenSteps, std::memory_order_relaxed);
  if (!pause_->stops_world) hidden_ = false;
  between_pauses_ = !finished && (pause_->stops_world || pause_->headers_were_cleared);
  pause_.reset();
}

}  // namespace gcoffload::libgc
