#include "daemon/telemetry/refusals.h"

#include <spdlog/spdlog.h>

namespace gcoffload::daemon {
namespace {

// A refused VM asks again in every cycle.
constexpr auto kLogInterval = std::chrono::seconds(10);

// A refusal names the setting that caused it, which is then its reason.
constexpr const char* kLimits[] = {"max-tenants", "max-connections", "max-segments", "max-mapped",
                                   "max-heap",    "max-tables",      "max-roots",    "max-items",
                                   "max-queue",   "max-cycle-time"};
constexpr const char* kOtherReasons[] = {"draining", "version", "descriptors", "resources",
                                         "invalid"};

const char* ReasonFor(const Status& refusal) {
  const auto names = [&](const char* word) {
    return std::strstr(refusal.message(), word) != nullptr;
  };
  if (refusal.code() == Code::kUnimplemented) return "version";
  if (refusal.code() != Code::kResourceExhausted && refusal.code() != Code::kUnavailable) {
    return "invalid";
  }
  if (const auto* limit = std::ranges::find_if(kLimits, names); limit != std::end(kLimits)) {
    return *limit;
  }
  if (names("drain")) return "draining";
  return names("descriptors") ? "descriptors" : "resources";
}

}  // namespace

std::vector<std::string> Refusals::Reasons() {
  std::vector<std::string> reasons(std::begin(kLimits), std::end(kLimits));
  reasons.insert(reasons.end(), std::begin(kOtherReasons), std::end(kOtherReasons));
  return reasons;
}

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
