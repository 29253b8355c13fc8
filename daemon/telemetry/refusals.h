// What the daemon has refused, and why. A refused VM marks by itself and may never be heard from
// again, so its own count of fallbacks would not tell an operator.
#pragma once

#include <mutex>

#include "daemon/telemetry/history.h"
#include "shm/status.h"

namespace gcoffload::daemon {

// Who was refused, as far as the daemon knows.
struct Applicant {
  uint64_t tenant_id = 0;  // 0 until it has joined
  std::string name;        // plain text
  pid_t pid = 0;
  uid_t uid = 0;
};

// Thread-safe.
class Refusals {
 public:
  explicit Refusals(History& history) : history_(history) {}

  // For a refusal that ends a cycle, which gets a record of its own in the history.
  void Count(const Status& refusal, const Applicant& applicant);
  // For any other.
  void CountAndRecord(const Status& refusal, const Applicant& applicant);

  void Describe(v1::DaemonStatus& status) const;

 private:
  struct Tally {
    v1::RefusalCount shown;
    Clock::time_point last;
    Clock::time_point next_log;
  };

  History& history_;
  mutable std::mutex mutex_;
  std::map<std::string, Tally> tallies_;
};

}  // namespace gcoffload::daemon
