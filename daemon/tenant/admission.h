// Which cycles may begin: none during a drain, no more than max-queue, and none that would be late.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "daemon/config/options.h"
#include "kernels/cycle/job_control.h"

namespace gcoffload::daemon {

// Thread-safe.
class Admission {
 public:
  // What a VM has said of its cycle.
  struct Due {
    Clock::duration within;
    Clock::duration expected;  // of one worker
  };

  // An open cycle's. It stays where it is until Close.
  struct Ticket {
    Deadline due = Deadline::max();
    Forecast forecast;
  };

  // `threads` are the CPU engine's.
  Admission(const Limits& limits, uint32_t threads);

  // The most that mark while their VM runs: all of the host's cores but one.
  uint32_t background_workers() const { return background_workers_; }

  Status Open(const std::optional<Due>& due, Ticket& ticket);
  void Close(const Ticket& ticket);
  uint32_t open_cycles() const;

  bool draining() const;
  void SetDraining(bool draining);
  // Starts draining if no cycle is open.
  bool DrainIfIdle();
  // Until no cycle is open or the drain is called off. False if the deadline comes first.
  bool AwaitDrained(Deadline deadline);
  // Until a cycle is open. False once stopped.
  bool AwaitCycle(const std::stop_token& stop);

 private:
  Status CheckInTime(Clock::time_point now, const Due& due) const;
  // What the open cycles that are due by then have left.
  Clock::duration WorkDueBy(Deadline deadline) const;

  const Limits& limits_;
  const uint32_t background_workers_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<const Ticket*> open_;
  bool draining_ = false;
};

}  // namespace gcoffload::daemon
