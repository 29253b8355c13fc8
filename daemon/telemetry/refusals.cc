#include "daemon/telemetry/refusals.h"

#include <spdlog/spdlog.h>

namespace gcoffload::daemon {
namespace {

// A refused VM asks again in every cycle.
constexpr auto kLogInterval = std::chrono::seconds(10);

const char* ReasonFor(const Status& status) {
  if (status.refusal() != Refusal::kUnnamed) return NameOf(status.refusal());
  switch (status.code()) {
    case Code::kUnimplemented:
      return NameOf(Refusal::kVersion);
    case Code::kResourceExhausted:
    case Code::kUnavailable:
      return NameOf(Refusal::kResources);
    default:
      return NameOf(Refusal::kInvalid);
  }
}

}  // namespace

void Refusals::Count(const Status& refusal, const Applicant& applicant) {
  const char* const reason = ReasonFor(refusal);
  std::unique_lock lock(mutex_);
  Tally& tally = tallies_[reason];
  const uint64_t count = tally.shown.count() + 1;
  tally.shown.set_reason(reason);
  tally.shown.set_count(count);
  tally.shown.set_last_message(refusal.message());
  tally.shown.set_last_name(applicant.name);
  tally.shown.set_last_pid(applicant.pid);
  tally.shown.set_last_uid(applicant.uid);
  tally.last = Clock::now();
  if (tally.last < tally.next_log) return;
  tally.next_log = tally.last + kLogInterval;
  lock.unlock();
  spdlog::warn(
      "refused {} (pid {}, uid {}): {}; {} so far for {}",
      applicant.tenant_id != 0 ? fmt::format("tenant {}", applicant.tenant_id) : "a new connection",
      applicant.pid, applicant.uid, refusal.message(), count, reason);
}

void Refusals::CountAndRecord(const Status& refusal, const Applicant& applicant) {
  Count(refusal, applicant);
  v1::CycleRecord record;
  record.set_tenant_id(applicant.tenant_id);
  record.set_tenant_name(applicant.name);
  record.set_pid(applicant.pid);
  record.set_start_unix_us(Nanoseconds(std::chrono::system_clock::now().time_since_epoch()) / 1000);
  record.set_error(refusal.message());
  record.set_refusal(ReasonFor(refusal));
  record.mutable_report();  // readers rely on there being one
  history_.Add(std::move(record));
}

void Refusals::Describe(v1::DaemonStatus& status) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [reason, tally] : tallies_) {
    v1::RefusalCount& shown = *status.add_refusals() = tally.shown;
    shown.set_last_age_ns(Nanoseconds(Clock::now() - tally.last));
  }
}

}  // namespace gcoffload::daemon
