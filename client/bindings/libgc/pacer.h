// Says when a concurrent mark should start, and how much the program may allocate until it ends.
//
// All is measured from the last collection: what was live then, and what libgc would have had the
// program allocate before the next. The heap's own size plays no part, as each overshoot would then
// allow a larger one. Nor may floating garbage count as live, for the same reason. Objects that
// were made during a mark and survived it may each have replaced one that was marked already, so
// their bytes are taken to be garbage.
#pragma once

#include <cstdint>

#include "shm/deadline.h"

namespace gcoffload::libgc {

// In bytes. `allocated` counts from the last collection.
class Pacer {
 public:
  // libgc would collect again after `interval`, but not before it has filled the requested heap.
  void NoteCollection(uint64_t marked, uint64_t interval, uint64_t requested_heap);

  bool IsDue(uint64_t allocated) const;
  // How long the program should wait for the daemon at a step, so that the mark ends in time.
  Clock::duration Delay(uint64_t allocated) const;
  bool IsOutrun(uint64_t allocated) const { return allocated > limit_; }

  // Of a mark: its start, each time that it held the program, and its end.
  void NoteStart(uint64_t allocated, Clock::time_point now);
  void NoteDelay(Clock::duration delay) { delayed_ += delay; }
  void NoteEnd(uint64_t allocated, uint64_t first_round_bytes, Clock::time_point now);

 private:
  uint64_t marked_ = 0;
  uint64_t lead_ = 0;
  uint64_t aim_ = 0;  // from here on, the program is delayed
  uint64_t limit_ = 0;
  // What a program that is not delayed allocates during a mark, for each byte marked before.
  double lead_share_ = 1;
  double floating_share_ = 0;  // of all that the last cycle could allocate

  uint64_t allocated_at_start_ = 0;
  uint64_t allocated_in_mark_ = 0;
  uint64_t first_round_bytes_ = 0;  // that it marked
  Clock::time_point start_;
  Clock::duration delayed_{};
};

}  // namespace gcoffload::libgc
