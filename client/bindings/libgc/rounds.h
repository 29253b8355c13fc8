// --concurrent: drives concurrent marks from the program's own threads, a short step at a time.
//
// There is no thread of the adapter's. Whenever libgc refills a free list it asks whether
// finalizers are due, without its lock, at a point where any code may run. That is the safepoint.
//
// A pause is a GC_try_to_collect, so libgc stops the world and finds the roots as ever. Unless the
// mark is then complete, the stop function has libgc abandon the collection. libgc clears its marks
// at the start of each; it is shown an empty index of blocks meanwhile, so they stay. That also
// spares it a search of every header for uncollectable objects.
#pragma once

#include "client/bindings/common/tally.h"
#include "client/bindings/libgc/concurrent_mark.h"
#include "client/bindings/libgc/pacer.h"
#include "client/bindings/libgc/postponement.h"

namespace gcoffload::libgc {

class Rounds {
 public:
  // Plain functions for libgc to call, which lead to PushRoots and ShouldStop.
  struct Hooks {
    GC_push_other_roots_proc push_roots;
    GC_stop_func should_stop;
  };

  Rounds(Connection& connection, const binding::Settings& settings, binding::Tally& tally,
         Hooks hooks);

  // What a thread must do after a step, in this order.
  struct Next {
    bool pause = false;  // which may run finalizers
    bool step = false;   // at once, as the heap is past its bound
  };

  // At a safepoint, on any thread. A program with a stop function of its own is `interruptible`.
  bool IsStepDue() const { return Clock::now() >= next_step_.load(std::memory_order_relaxed); }
  Next Step(bool interruptible, bool at_once);
  void Pause() const { libgc_.try_to_collect(hooks_.should_stop); }

  Postponement& postponement() { return postponement_; }

  // The rest come with libgc's lock held.
  bool in_pause() const { return pause_.has_value(); }
  // To the program, a round's pause is an abandoned collection: its start callback is followed by
  // its root pusher. It hears nothing of the other pauses, until their world runs again.
  bool is_hidden() const { return hidden_; }
  void NoteWorldRuns() { hidden_ = false; }
  void OnEvent(GC_EventType event);
  void PushRoots();
  StackEntry* Rewind();
  bool ShouldStop();

  void NoteGrowth();
  // For a collection that is not one of these. The first returns why it stops the world.
  binding::StopCause YieldToOrdinary();
  void NoteOrdinary(Clock::duration marking) { debt_ -= std::min(debt_.load(), marking.count()); }

  // On any thread. Sharing the heap again waits until ordinary marks have taken as long as both
  // moves, or a program that forks often would do little else.
  void NoteUnsharing(Clock::duration took) { debt_ += 2 * took.count(); }
  // On any thread, when the program has asked for that much more heap.
  void NoteExpansion(uint64_t bytes) {
    requested_bytes_ += bytes;
    collected_ = true;
  }

  // On any thread, when the program reads or changes a mark. Between the pauses of a mark they are
  // not what libgc left, and an object marked there would never be scanned. That gives up this mark
  // and all later ones, and returns true.
  bool NoteUseOfMarks() {
    if (between_pauses_) program_uses_marks_ = true;
    return between_pauses_;
  }

 private:
  using Progress = ConcurrentMark::Progress;

  // Work that can be divided takes this long at a time, well under a last pause.
  static constexpr std::chrono::microseconds kSlice{1000};
  static constexpr std::chrono::microseconds kBetweenSteps{250};

  enum class Stage { kIdle, kSweeping, kDescribing, kArming, kMarking, kEnded };

  struct PauseState {
    Clock::time_point start;
    std::optional<Deadline> sweep_until;
    bool headers_were_cleared = false;
    bool stops_world = false;
    bool abandoning = false;
    IndexLeaf* hidden_index = nullptr;
    std::optional<GC_push_other_roots_proc> programs_pusher;  // while ours is in its place
    size_t uncollectable_entries = 0;                         // which libgc pushes before its roots
    bool roots_pushed = false;
    std::optional<bool> daemon_did_most;
    bool concurrent = false;
  };

  Next StepWithLock(bool interruptible);
  bool Advance(Deadline deadline);
  bool MayMark();
  void Idle(Deadline deadline);
  bool AdvanceMark(Deadline deadline);
  bool IsSound() const;
  bool HasSweptEnough();
  GC_prof_stats_s Statistics() const;
  uint64_t Allocated() const;
  void Survey();
  void Fail(binding::StopCause cause);
  void Drop();
  bool BeginPause();
  void BeforeClearing();
  void AfterClearing();
  void PushProgramsRoots();
  void ShowIndex();
  void Unhook();
  void EndMark();
  void EndPause(bool finished);

  Connection& connection_;
  const Libgc& libgc_;
  const binding::Settings settings_;
  binding::Tally& tally_;
  const Hooks hooks_;
  Postponement postponement_{libgc_};
  Pacer pacer_;
  uint64_t allocated_at_pause_ = 0;
  bool has_stepped_ = false;
  std::atomic<uint64_t> requested_bytes_ = 0;   // the heap before the first object, and expansions
  std::atomic<Clock::time_point> next_step_{};  // only spaces the steps; the lock orders them

  Stage stage_ = Stage::kIdle;
  std::optional<ConcurrentMark> mark_;
  std::optional<PauseState> pause_;
  bool pause_wanted_ = false;
  std::atomic<bool> between_pauses_ = false;  // and the headers have been cleared
  std::atomic<bool> program_uses_marks_ = false;
  bool hidden_ = false;
  bool outrun_ = false;
  bool failed_ = false;
  bool quick_ = false;
  std::atomic<bool> collected_ = true;  // or expanded, since the pacer last heard
  bool wants_huge_pages_ = false;
  std::atomic<Clock::rep> debt_ = 0;

  // After a failure, so many collections are ordinary ones.
  uint32_t resting_ = 0;
  uint32_t next_rest_ = 1;
  binding::StopCause cause_ = binding::kNoSafepoint;  // if the next one is
};

}  // namespace gcoffload::libgc
