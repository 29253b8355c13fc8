// How the owner of a job bounds it, and sees that it is getting on.
#pragma once

#include <algorithm>
#include <atomic>

#include "shm/deadline.h"
#include "shm/status.h"

namespace gcoffload {

// Any thread may call these. All is relaxed, as none of the words guards other data.
struct JobControl {
  static constexpr int kTickShift = 20;

  const std::atomic<bool>* cancelled = nullptr;
  Deadline deadline = Deadline::max();
  uint64_t* progress = nullptr;         // format::ExchangeHeader's
  uint64_t* owners_progress = nullptr;  // the same, where the tenant cannot write
  uint64_t* tenants_cancel = nullptr;   // format::ExchangeHeader's

  // Only for work that has advanced, the job's own or that ahead of it in a queue, and never from a
  // timer: this is how a VM and the watchdog tell a long mark from a wedged engine.
  void ShowProgress(Clock::time_point now) const {
    Advance(progress, now);
    Advance(owners_progress, now);
  }

  bool CancelledByTenant() const {
    return tenants_cancel != nullptr &&
           std::atomic_ref(*tenants_cancel).load(std::memory_order_relaxed) != 0;
  }

  // Whether the job should go on.
  Status Check(Clock::time_point now) const {
    if ((cancelled != nullptr && cancelled->load(std::memory_order_relaxed)) ||
        CancelledByTenant()) {
      return {Code::kCancelled, "the closure was cancelled"};
    }
    if (now > deadline) return {Code::kDeadlineExceeded, "the closure ran past its deadline"};
    return {};
  }

  // Whoever works on the job calls this at least every few milliseconds.
  Status Poll(Clock::time_point now = Clock::now()) const {
    ShowProgress(now);
    return Check(now);
  }

  static Clock::time_point LastAdvance(uint64_t& word) {
    const uint64_t tick = std::atomic_ref(word).load(std::memory_order_relaxed);
    return Clock::time_point(Clock::duration(tick << kTickShift));
  }

  // Stores the time in units of about a millisecond, so that the line is seldom written.
  static void Advance(uint64_t* word, Clock::time_point now) {
    if (word == nullptr) return;
    const auto tick = static_cast<uint64_t>(now.time_since_epoch().count()) >> kTickShift;
    const std::atomic_ref shown(*word);
    if (shown.load(std::memory_order_relaxed) != tick) shown.store(tick, std::memory_order_relaxed);
  }
};

// What is known of a cycle that has a deadline. It lasts from closure to closure.
struct Forecast {
  // Until then, its marking may wait for a free core.
  Deadline patient_until = Deadline::min();
  // Of one worker; workers count it down, past 0 if it was too low. Relaxed: it is an estimate.
  std::atomic<Clock::rep> work_left = 0;

  Clock::duration WorkLeft() const {
    return Clock::duration(std::max<Clock::rep>(work_left.load(std::memory_order_relaxed), 0));
  }
  void NoteWork(Clock::duration time) {
    work_left.fetch_sub(time.count(), std::memory_order_relaxed);
  }
};

// Calls work(first, count) for pieces of `total` elements, and polls between them.
template <typename Work>
Status InPieces(size_t total, size_t piece, const JobControl& control, Work work) {
  for (size_t first = 0; first < total; first += piece) {
    if (first != 0) GCO_RETURN_IF_ERROR(control.Poll());
    GCO_RETURN_IF_ERROR(work(first, std::min(piece, total - first)));
  }
  return {};
}

}  // namespace gcoffload
