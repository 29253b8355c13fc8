#include "daemon/telemetry/tenant_statistics.h"

#include <algorithm>
#include <utility>

#include "daemon/telemetry/plain_text.h"
#include "shm/address.h"
#include "shm/reason_name.h"

namespace gcoffload::daemon {
namespace {

constexpr size_t kTimesKept = 1024;

}  // namespace

void TenantStatistics::Times::Add(uint64_t nanoseconds) {
  if (recent_ns.size() < kTimesKept) recent_ns.emplace_back();
  recent_ns[count++ % kTimesKept] = nanoseconds;
  total_ns += nanoseconds;
}

void TenantStatistics::Times::Describe(v1::Percentiles& percentiles) const {
  std::vector<uint64_t> sorted = recent_ns;
  std::ranges::sort(sorted);
  const auto at = [&](size_t rank) {
    return sorted[DivideRoundingUp(rank * sorted.size(), 100) - 1];
  };
  percentiles.set_p50_ns(at(50));
  percentiles.set_p90_ns(at(90));
  percentiles.set_p99_ns(at(99));
  percentiles.set_max_ns(sorted.back());
}

void TenantStatistics::CountCycle(const v1::CycleRecord& record) {
  metrics_.CountCycle(record);
  const std::lock_guard lock(mutex_);
  slow_objects_ = record.report().slow_objects();
  slow_reason_ = record.report().slow_reason();
  (record.concurrent() ? concurrent_ : pauses_).Add(record.wall_ns());
}

void TenantStatistics::CountRefusedCycle(const char* reason) {
  metrics_.CountFallbacks(reason, 1);
  const std::lock_guard lock(mutex_);
  ++fallbacks_[reason].cycles;
  ++fallbacks_[reason].counted_early;
}

void TenantStatistics::CountFallbacks(
    const google::protobuf::RepeatedPtrField<v1::FallbackCount>& counts) {
  const std::lock_guard lock(mutex_);
  for (const v1::FallbackCount& count : counts) {
    if (count.cycles() == 0) continue;
    const bool has_room = fallbacks_.size() < kMostReasons || fallbacks_.contains(count.reason());
    const std::string reason =
        has_room && IsReasonName(count.reason()) ? count.reason() : kOtherReason;
    Fallbacks& known = fallbacks_[reason];
    uint64_t cycles = std::min<uint64_t>(count.cycles(), UINT32_MAX);
    cycles -= std::min(cycles, std::exchange(known.counted_early, 0));
    known.cycles += cycles;
    metrics_.CountFallbacks(reason, cycles);
  }
}

void TenantStatistics::TakeAccount(const v1::AccountRequest& account) {
  CountFallbacks(account.fallbacks());
  const std::lock_guard lock(mutex_);
  detail_ = PlainText(std::string_view(account.detail()).substr(0, kLongestDetail));
  saved_cpu_ms_ = static_cast<double>(account.saved_cpu_ns()) / 1e6;
}

double TenantStatistics::saved_cpu_ms() const {
  const std::lock_guard lock(mutex_);
  return saved_cpu_ms_;
}

void TenantStatistics::Describe(v1::TenantStatus& status) const {
  std::unique_lock lock(mutex_);
  status.set_slow_objects(slow_objects_);
  status.set_slow_reason(slow_reason_);
  status.set_detail(detail_);
  status.set_saved_cpu_ms(saved_cpu_ms_);
  for (const auto& [reason, known] : fallbacks_) {
    v1::FallbackCount& count = *status.add_fallbacks();
    count.set_reason(reason);
    count.set_cycles(known.cycles);
  }
  const Times pauses = pauses_;
  const Times concurrent = concurrent_;
  lock.unlock();

  status.set_cycles(pauses.count + concurrent.count);
  status.set_concurrent_cycles(concurrent.count);
  status.set_paused_ns(pauses.total_ns);
  if (pauses.count != 0) pauses.Describe(*status.mutable_pause());
  if (concurrent.count != 0) concurrent.Describe(*status.mutable_concurrent());
}

}  // namespace gcoffload::daemon
