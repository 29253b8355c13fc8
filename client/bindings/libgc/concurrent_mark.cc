#include "client/bindings/libgc/concurrent_mark.h"

namespace gcoffload::libgc {
namespace {

using std::chrono::milliseconds;

// A pause waits this long for its closures, if the last round's took no longer than kShortRound.
constexpr milliseconds kPatience{4};
constexpr milliseconds kShortRound{12};
// Rounds need not converge. So from this one on every pause waits, each a millisecond longer.
constexpr uint32_t kRoundsToShrink = 6;
// Every pause scans all of them, so with more the pauses would not be short.
constexpr size_t kMostDeferred = 1 << 16;

}  // namespace

ConcurrentMark::ConcurrentMark(Connection& connection, bool verify)
    : connection_(connection), relay_(connection, true), mirror_(connection) {
  if (verify) verifier_.emplace(connection);
}

bool ConcurrentMark::Begin() {
  return mirror_.Reserve() && connection_.blocks().Refresh() == kNoReason &&
         gco_prepare(connection_.arena_space().heap(), GCO_CYCLE_CONCURRENT) == GCO_OK;
}

bool ConcurrentMark::BeforePause() {
  const bool ready = relay_.deferred_objects() <= kMostDeferred &&
                     connection_.blocks().DescribeChanges() == kNoReason &&
                     (!verifier_ || verifier_->BeforeClearing());
  phase_ends_[binding::kDescribing] = Clock::now();
  return ready;
}

Deadline ConcurrentMark::Patience(bool must_finish) const {
  if (must_finish) return Deadline::max();
  if (rounds_ >= kRoundsToShrink) {
    return Clock::now() + kPatience + milliseconds(rounds_ - kRoundsToShrink);
  }
  return rounds_ > 1 && last_round_ <= kShortRound ? Clock::now() + kPatience : Deadline::min();
}

void ConcurrentMark::Await(Deadline deadline) {
  while (closure_ == GCO_PENDING) {
    closure_ = relay_.Poll();
    if (closure_ != GCO_PENDING) last_round_ = Clock::now() - round_start_;
    if (closure_ != GCO_PENDING || Clock::now() >= deadline) return;
    gco_closure_wait(connection_.arena_space().heap(), 1);
  }
}

// Each closure may return objects whose procedures push more.
ConcurrentMark::Progress ConcurrentMark::CloseInPause(Deadline deadline) {
  for (uint32_t closures = 1;; ++closures) {
    closure_ = GCO_PENDING;
    if (deadline != Deadline::min()) Await(deadline);
    if (closure_ == GCO_PENDING) return Progress::kUnderWay;
    if (closure_ != GCO_OK || !relay_.TakeDeferred()) return Progress::kFailed;
    if (!relay_.has_procedures_to_run() || closures == Relay::kMostRounds) return Progress::kDone;
    if (!relay_.Continue()) return Progress::kFailed;
  }
}

ConcurrentMark::Progress ConcurrentMark::Pause(size_t uncollectable_entries, bool must_finish) {
  phase_ends_[binding::kRoots] = Clock::now();
  if (connection_.Refresh() != kNoReason || (verifier_ && !verifier_->AfterRoots()) ||
      !mirror_.SendPresets() || gco_rescan(connection_.arena_space().heap(), nullptr) != GCO_OK) {
    return Progress::kFailed;
  }
  round_start_ = phase_ends_[binding::kWrittenPages] = Clock::now();
  if (!relay_.Start(finds_uncollectable_objects() ? uncollectable_entries : 0))
    return Progress::kFailed;
  ++rounds_;
  reconciled_ = false;
  const Progress progress = CloseInPause(Patience(must_finish));
  if (progress == Progress::kDone) return Finish() ? progress : Progress::kFailed;
  // A procedure that overflows libgc's stack leaves objects marked and unscanned. libgc looks for
  // them only in a collection that it finishes.
  if (connection_.layout().progress->state == MarkState::kInvalid) return Progress::kFailed;
  return !verifier_ || verifier_->RememberLooseWords() ? progress : Progress::kFailed;
}

bool ConcurrentMark::Finish() {
  if (verifier_ && !verifier_->FindStaleWords()) return false;
  phase_ends_[binding::kClosure] = Clock::now();
  if (!relay_.HandBack(verifier_ ? verifier_->stale_words() : std::span<const uintptr_t>())) {
    return false;
  }
  mirror_.WriteRest();
  if (relay_.work_left()) marks_at_hand_back_ = connection_.blocks().CountHeaderMarks();
  if (verifier_) verifier_->second_mark().Arm();
  phase_ends_[binding::kWritingBack] = Clock::now();
  return true;
}

ConcurrentMark::Progress ConcurrentMark::Advance(Deadline deadline) {
  if (reconciled_) return Progress::kDone;
  Await(Deadline::min());
  if (closure_ != GCO_OK) return closure_ == GCO_PENDING ? Progress::kUnderWay : Progress::kFailed;
  reconciled_ = mirror_.Reconcile(deadline);
  if (rounds_ == 1) first_round_bytes_ = mirror_.bytes_seen();
  // The pause gets a step of its own, so that the program runs in between.
  return deadline == Deadline::max() ? Progress::kDone : Progress::kUnderWay;
}

bool ConcurrentMark::DaemonDidMost() const {
  return !marks_at_hand_back_ ||
         2 * *marks_at_hand_back_ >= connection_.blocks().CountHeaderMarks();
}

}  // namespace gcoffload::libgc
