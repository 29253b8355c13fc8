#include "daemon/tenant/admission.h"

#include <thread>

namespace gcoffload::daemon {

Admission::Admission(const Limits& limits, uint32_t threads)
    : limits_(limits),
      background_workers_(
          std::min(threads, std::max(std::thread::hardware_concurrency(), 2U) - 1)) {}

Status Admission::Open(const std::optional<Due>& due, Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  if (draining_)
    return Status(Code::kUnavailable, "the daemon is draining").For(Refusal::kDraining);
  if (open_.size() >= limits_.open_cycles) {
    return Status(Code::kUnavailable, "the daemon has reached max-queue, %u", limits_.open_cycles)
        .For(Refusal::kMaxQueue);
  }
  ticket.due = Deadline::max();
  if (due) {
    const Clock::time_point now = Clock::now();
    GCO_RETURN_IF_ERROR(CheckInTime(now, *due));
    ticket.due = now + due->within;
    // The other half is for a VM that allocates faster than it thought.
    ticket.forecast.patient_until =
        now + std::min<Clock::duration>(due->within, limits_.cycle_time) / 2;
    ticket.forecast.work_left = due->expected.count();
  }
  open_.push_back(&ticket);
  changed_.notify_all();
  return {};
}

Clock::duration Admission::WorkDueBy(Deadline deadline) const {
  Clock::duration work{};
  for (const Ticket* ticket : open_) {
    if (ticket->due <= deadline) work += ticket->forecast.WorkLeft();
  }
  return work;
}

// The earliest due goes first, so a cycle ends once all that is due by its own deadline is done.
Status Admission::CheckInTime(Clock::time_point now, const Due& due) const {
  const Deadline deadline = now + due.within;
  const auto end_of = [&](Clock::duration work) { return now + work / background_workers_; };
  const Clock::duration ahead = WorkDueBy(deadline);
  if (end_of(ahead + due.expected) > deadline) {
    return Status(Code::kUnavailable,
                  "the cycle is due in %.0f ms, but needs %.0f ms behind %.0f ms of other work, on "
                  "%u threads",
                  Milliseconds(due.within), Milliseconds(due.expected), Milliseconds(ahead),
                  background_workers_)
        .For(Refusal::kLate);
  }
  // A VM that was admitted can no longer choose to mark by itself.
  for (const Ticket* later : open_) {
    if (later->due <= deadline || later->due == Deadline::max()) continue;
    const Clock::duration work = WorkDueBy(later->due);
    if (end_of(work) <= later->due && end_of(work + due.expected) > later->due) {
      return Status(Code::kUnavailable, "the cycle's %.0f ms would make an open one late",
                    Milliseconds(due.expected))
          .For(Refusal::kLate);
    }
  }
  return {};
}

void Admission::Close(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  std::erase(open_, &ticket);
  changed_.notify_all();
}

uint32_t Admission::open_cycles() const {
  const std::lock_guard lock(mutex_);
  return static_cast<uint32_t>(open_.size());
}

bool Admission::draining() const {
  const std::lock_guard lock(mutex_);
  return draining_;
}

void Admission::SetDraining(bool draining) {
  const std::lock_guard lock(mutex_);
  draining_ = draining;
  changed_.notify_all();
}

bool Admission::DrainIfIdle() {
  const std::lock_guard lock(mutex_);
  if (!open_.empty() || draining_) return false;
  draining_ = true;
  return true;
}

bool Admission::AwaitDrained(Deadline deadline) {
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, deadline, [&] { return open_.empty() || !draining_; });
}

bool Admission::AwaitCycle(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [&] { return !open_.empty(); });
  return !stop.stop_requested();
}

}  // namespace gcoffload::daemon
