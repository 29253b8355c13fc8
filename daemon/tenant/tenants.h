// All tenants: who may join, who may begin a cycle, and what becomes of those that leave.
#pragma once

#include <thread>

#include "daemon/engines.h"
#include "daemon/telemetry/history.h"
#include "daemon/telemetry/metrics.h"
#include "daemon/telemetry/refusals.h"
#include "daemon/tenant/tenant.h"

namespace gcoffload::daemon {

Applicant ApplicantFor(const Tenant& tenant);

// Thread-safe.
class Tenants final : private Host {
 public:
  Tenants(const Limits& limits, Engines& engines, History& history, Metrics& metrics,
          Refusals& refusals);
  ~Tenants();

  // Fills in the id and the token.
  Status Add(Identity identity, Descriptor connection, std::shared_ptr<Tenant>& added);
  void Remove(std::shared_ptr<Tenant> tenant);
  Status Detach(const std::shared_ptr<Tenant>& tenant, uint32_t segment);

  // A token is good only from the user that it was given to.
  std::shared_ptr<Tenant> Find(const std::string& token, uid_t uid) const;
  // Why the daemon ended the tenant that had this token, if it lately did.
  std::optional<Status> WhyEnded(const std::string& token, uid_t uid) const;
  std::vector<std::shared_ptr<Tenant>> All() const;

  // Counts a failed call, if the daemon refused it.
  void NoteFailure(Tenant& tenant, Phase phase, const Status& failure);

  void SetDraining(bool draining);
  // Waits for the open cycles, then evicts those that are left and returns their number.
  uint32_t FinishCycles(Deadline deadline);
  // Starts draining if no cycle is open.
  bool DrainIfIdle();

  v1::DaemonStatus status() const;

 private:
  struct Ending {
    hand_over::Token token;
    uid_t uid;
    Status reason;
  };

  Status OpenCycle() override;
  void CloseCycle(std::optional<v1::CycleRecord> record) override;
  void CountFallbacks(const char* reason, uint64_t cycles) override;
  void CleanUpLater(std::function<void()> chore) override;

  bool IsIdle() const;
  void Supervise();
  // Unmapping a large heap takes long enough to stall other tenants, so a thread does only that.
  void CleanUp();

  const Limits& limits_;
  Engines& engines_;
  History& history_;
  Metrics& metrics_;
  Refusals& refusals_;
  const Clock::time_point start_ = Clock::now();

  mutable std::mutex mutex_;
  std::map<hand_over::Token, std::shared_ptr<Tenant>> tenants_;
  // A VM soon gives up on a wedged engine, and its call is then all that shows the wedge.
  std::vector<const Tenant*> leaving_;
  std::map<uid_t, std::weak_ptr<MappedBytes>> mapped_;
  std::deque<Ending> endings_;
  uint64_t last_id_ = 0;
  uint32_t open_cycles_ = 0;
  bool draining_ = false;
  bool stopping_ = false;
  std::deque<std::function<void()>> chores_;
  std::condition_variable cycle_opened_;
  std::condition_variable cycle_closed_;
  std::condition_variable chore_added_;
  std::thread supervisor_;
  std::thread cleaner_;
};

}  // namespace gcoffload::daemon
