// One mark in the daemon while the program runs: mostly parallel collection, with the kernel's
// tracking of written pages as its barrier. It goes in rounds, each of which starts in a pause:
//
//   describe the blocks that are new, take the pages written since the last pause, send all roots,
//   run every mark procedure met so far, and start a closure.
//
// If that closure ends while the world is still stopped, the mark is complete. Take any live object
// then, and a path to it from a root. Each root was sent in this pause. Each marked object on the
// path was scanned in some round, and either has not been written since, or lies on a page that
// this closure scanned again. A reference that a closure could not follow, because its block was
// newer than the description, was stored after that round's pause, so its page was taken in the
// next. Pages are taken with the world stopped, so no thread is inside a system call that has
// pinned a page and has yet to write to it, as a direct read(2) does.
//
// libgc's headers serve this mark throughout, so its lazy sweep must have ended before. A mark that
// fails is just dropped: libgc's next one clears the headers.
#pragma once

#include "client/bindings/common/tally.h"
#include "client/bindings/libgc/mark_mirror.h"
#include "client/bindings/libgc/relay.h"
#include "client/bindings/libgc/round_verifier.h"

namespace gcoffload::libgc {

// Calls come with libgc's lock and the arena's held.
class ConcurrentMark {
 public:
  enum class Progress { kUnderWay, kDone, kFailed };

  ConcurrentMark(Connection& connection, bool verify);

  // With the blocks described and the headers clear.
  bool Begin();

  // A round's pause: before libgc clears its marks, which it may only when verifying, and when it
  // has pushed its roots. After kDone, libgc finishes the mark. `must_finish` waits for that.
  bool BeforePause();
  Progress Pause(size_t uncollectable_entries, bool must_finish);
  // If so, libgc need not push them. When verifying it does, but only for its own mark.
  bool finds_uncollectable_objects() const {
    return !connection_.blocks().has_unconditional_blocks();
  }

  // While the program runs; kDone when all is ready for the next pause. It may work until the
  // deadline, but only Await waits for the daemon.
  Progress Advance(Deadline deadline);
  void Await(Deadline deadline);

  // Once libgc has finished what was handed back.
  bool DaemonDidMost() const;
  // If verifying.
  SecondMark& second_mark() { return verifier_->second_mark(); }

  const binding::PhaseEnds& phase_ends() const { return phase_ends_; }
  uint64_t first_round_bytes() const { return first_round_bytes_; }
  uint32_t rounds() const { return rounds_; }

 private:
  Deadline Patience(bool must_finish) const;
  Progress CloseInPause(Deadline deadline);
  bool Finish();

  Connection& connection_;
  Relay relay_;
  MarkMirror mirror_;
  std::optional<RoundVerifier> verifier_;
  uint32_t rounds_ = 0;
  uint64_t first_round_bytes_ = 0;  // that it marked
  Clock::time_point round_start_;
  Clock::duration last_round_{};
  gco_status closure_ = GCO_OK;  // the latest
  bool reconciled_ = true;
  std::optional<uint64_t> marks_at_hand_back_;  // if libgc has work left
  binding::PhaseEnds phase_ends_{};             // of the latest pause
};

}  // namespace gcoffload::libgc
