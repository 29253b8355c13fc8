// All tenants: who may join, and what becomes of those that leave.
#pragma once

#include <thread>

#include "daemon/engines.h"
#include "daemon/telemetry/refusals.h"
#include "daemon/tenant/tenant.h"

namespace gcoffload::daemon {

Applicant ApplicantFor(const Tenant& tenant);

// Thread-safe.
class Tenants {
 public:
  Tenants(const Limits& limits, Admission& admission, Engines& engines, History& history,
          Metrics& metrics, Refusals& refusals);

  // Fills in the id and the token.
  Status Add(Identity identity, Descriptor connection, std::shared_ptr<Tenant>& added);
  // It is destroyed on another thread, once the last holder has let go.
  void Remove(const std::shared_ptr<Tenant>& tenant);
  Status Detach(const std::shared_ptr<Tenant>& tenant, uint32_t segment);

  // A token is good only from the user that it was given to.
  std::shared_ptr<Tenant> Find(const std::string& token, uid_t uid) const;
  // Why the daemon ended the tenant that had this token, if it lately did.
  std::optional<Status> WhyEnded(const std::string& token, uid_t uid) const;
  std::vector<std::shared_ptr<Tenant>> All() const;

  // Counts a failed call, if the daemon refused it.
  void NoteFailure(Tenant& tenant, Phase phase, const Status& failure);

  // Waits for the open cycles, then evicts those that are left and returns their number.
  uint32_t FinishCycles(Deadline deadline);

  v1::DaemonStatus status() const;

 private:
  struct Ending {
    hand_over::Token token;
    uid_t uid;
    Status reason;
  };

  void Destroy(const Tenant* tenant);
  void Supervise(const std::stop_token& stop) const;

  const Limits& limits_;
  Admission& admission_;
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

  Cleaner cleaner_;
  std::jthread supervisor_;  // ends first, as it may be a tenant's last holder
};

}  // namespace gcoffload::daemon
