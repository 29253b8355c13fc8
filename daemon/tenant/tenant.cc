#include "daemon/tenant/tenant.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

namespace gcoffload::daemon {

Tenant::Tenant(Identity identity, Descriptor connection, std::shared_ptr<MappedBytes> mapped,
               std::unique_ptr<Tracer> tracer, const Host& host)
    : identity_(std::move(identity)),
      connection_(std::move(connection)),
      host_(host),
      segments_(host.limits, alarm_, std::move(mapped)),
      cycles_({host.limits, host.admission, host.cleaner, segments_,
               std::bind_front(&Tenant::Record, this)},
              std::move(tracer)) {}

Tenant::~Tenant() { cycles_.Abandon(ended_.value_or(Status())); }

v1::TenantStatus Tenant::status() const {
  v1::TenantStatus status;
  status.set_id(identity_.id);
  status.set_name(identity_.name);
  status.set_pid(identity_.pid);
  status.set_uid(identity_.uid);
  status.set_stall_ns(Nanoseconds(Stall()));
  cycles_.Describe(status);
  statistics_.Describe(status);
  return status;
}

void Tenant::ForgetDetached() {
  // A call in progress sees to it by its Release.
  if (const std::unique_lock lock(cycles_mutex_, std::try_to_lock); lock) cycles_.ForgetDetached();
}

void Tenant::End(const Status& reason) {
  const std::lock_guard lock(mutex_);
  if (!ended_) ended_ = reason;
  alarm_->stop = true;
  shutdown(connection_.get(), SHUT_RDWR);
}

std::optional<Status> Tenant::ended() const {
  const std::lock_guard lock(mutex_);
  return ended_;
}

void Tenant::Supervise(Clock::time_point now) {
  {
    const std::lock_guard lock(mutex_);
    if (caller_ != nullptr && caller_->gave_up()) alarm_->stop = true;
  }
  if (now - cycles_.open_since().value_or(now) > host_.limits.cycle_time) {
    End(Status(Code::kResourceExhausted, "the cycle took longer than max-cycle-time, %.0f ms",
               Milliseconds(host_.limits.cycle_time))
            .For(Refusal::kMaxCycleTime));
  }
}

Clock::duration Tenant::Stall() const {
  const std::lock_guard lock(mutex_);
  if (caller_ == nullptr) return {};
  const Clock::time_point advanced = JobControl::LastAdvance(progress_);
  return Clock::now() - advanced;
}

Status Tenant::Call(const Caller& caller,
                    const std::function<Status(TenantCycles&, const JobControl&)>& call) {
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return {Code::kUnauthenticated, "the tenant has ended: %s", ended_->message()};
    if (caller_ != nullptr) return {Code::kFailedPrecondition, "another call is in progress"};
    caller_ = &caller;
    alarm_->stop = false;
    JobControl::Advance(&progress_, Clock::now());
  }
  const std::lock_guard cycles_lock(cycles_mutex_);
  Status status = call(cycles_, {&alarm_->stop, caller.deadline, nullptr, &progress_});
  if (alarm_->bus_error) {
    End({Code::kFailedPrecondition, "a segment shrank, or there is no memory for it (SIGBUS)"});
  }
  if (const std::optional<Status> end = ended()) {
    cycles_.Fail(*end);
    status = {alarm_->bus_error ? Code::kDataLoss : end->code(), "%s", end->message()};
  }
  const std::lock_guard lock(mutex_);
  caller_ = nullptr;
  return status;
}

void Tenant::Record(v1::CycleRecord record) {
  record.set_tenant_id(identity_.id);
  record.set_tenant_name(identity_.name);
  record.set_pid(identity_.pid);
  const History::Record added = host_.history.Add(std::move(record));
  statistics_.CountCycle(*added);
  if (added->error().empty()) {
    spdlog::debug("tenant {} marked {} objects in {:.3f} ms: {}", identity_.id,
                  added->report().marked_objects(), static_cast<double>(added->wall_ns()) / 1e6,
                  added->report().engine_reason());
  } else {
    spdlog::warn("tenant {}'s cycle failed: {}", identity_.id, added->error());
  }
}

}  // namespace gcoffload::daemon
