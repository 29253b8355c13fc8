// One VM as the daemon knows it: who it is, whether it lives, and its one call at a time.
#pragma once

#include "daemon/telemetry/history.h"
#include "daemon/telemetry/metrics.h"
#include "daemon/telemetry/tenant_statistics.h"
#include "daemon/tenant/tenant_cycles.h"

namespace gcoffload::daemon {

struct Identity {
  uint64_t id;
  std::string name;  // plain text
  pid_t pid;
  uid_t uid;
  hand_over::Token token;
};

// What a tenant needs of the daemon.
struct Host {
  const Limits& limits;
  Admission& admission;
  Cleaner& cleaner;
  History& history;
  Metrics& metrics;
};

// The caller's side of a call.
struct Caller {
  Deadline deadline;
  std::function<bool()> gave_up;
};

// Any thread may call anything. Only Call, ForgetDetached and the destructor wait.
class Tenant {
 public:
  // `connection` is the tenant's own copy of its socket, which End shuts down.
  Tenant(Identity identity, Descriptor connection, std::shared_ptr<MappedBytes> mapped,
         std::unique_ptr<Tracer> tracer, const Host& host);
  ~Tenant();

  const Identity& identity() const { return identity_; }
  v1::TenantStatus status() const;
  TenantStatistics& statistics() { return statistics_; }
  bool in_cycle() const { return cycles_.open_since().has_value(); }
  bool in_closure() const { return cycles_.in_closure(); }

  AttachedSegments& segments() { return segments_; }
  void ForgetDetached();

  // Makes one call of a cycle, unless the tenant has ended or is in another.
  Status Call(const Caller& caller,
              const std::function<Status(TenantCycles&, const JobControl&)>& call);

  // Every few milliseconds during a cycle: cancels a call whose caller has given up, and ends a
  // tenant whose cycle is too long.
  void Supervise(Clock::time_point now);
  // How long the work on its call has not advanced; zero outside a call.
  Clock::duration Stall() const;

  // Cancels its job and hangs up. The first reason stands.
  void End(const Status& reason);
  std::optional<Status> ended() const;

 private:
  void Record(v1::CycleRecord record);

  const Identity identity_;
  const Descriptor connection_;
  const Host host_;
  const std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
  mutable uint64_t progress_ = 0;  // for JobControl
  TenantStatistics statistics_{host_.metrics};
  AttachedSegments segments_;

  mutable std::mutex mutex_;  // never held for long
  const Caller* caller_ = nullptr;
  std::optional<Status> ended_;

  std::mutex cycles_mutex_;
  TenantCycles cycles_;
};

}  // namespace gcoffload::daemon
