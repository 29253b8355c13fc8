#include "daemon/telemetry/tenant_statistics.h"

#include <algorithm>
#include <utility>

#include "shm/address.h"

namespace gcoffload::daemon {
namespace {

constexpr size_t kPausesKept = 1024;

}  // namespace

void TenantStatistics::SetHeapBytes(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  heap_bytes_ = bytes;
}

void TenantStatistics::SetSlowObjects(uint64_t objects, const char* reason) {
  const std::lock_guard lock(mutex_);
  slow_objects_ = objects;
  slow_reason_ = reason;
}

void TenantStatistics::CountPause(uint64_t nanoseconds) {
  const std::lock_guard lock(mutex_);
  if (recent_pauses_ns_.size() < kPausesKept) recent_pauses_ns_.emplace_back();
  recent_pauses_ns_[cycles_++ % kPausesKept] = nanoseconds;
  paused_ns_ += nanoseconds;
}

void TenantStatistics::CountRefusedCycle(const char* reason) {
  const std::lock_guard lock(mutex_);
  ++fallbacks_[reason];
  ++counted_early_[reason];
}

uint64_t TenantStatistics::CountFallbacks(const char* reason, uint64_t cycles) {
  const std::lock_guard lock(mutex_);
  cycles -= std::min(cycles, std::exchange(counted_early_[reason], 0));
  fallbacks_[reason] += cycles;
  return cycles;
}

void TenantStatistics::Describe(v1::TenantStatus& status) const {
  std::unique_lock lock(mutex_);
  status.set_heap_bytes(heap_bytes_);
  status.set_slow_objects(slow_objects_);
  status.set_slow_reason(slow_reason_);
  status.set_cycles(cycles_);
  status.set_paused_ns(paused_ns_);
  for (const auto& [reason, cycles] : fallbacks_) {
    v1::FallbackCount& count = *status.add_fallbacks();
    count.set_reason(reason);
    count.set_cycles(cycles);
  }
  std::vector<uint64_t> pauses = recent_pauses_ns_;
  lock.unlock();

  if (pauses.empty()) return;
  std::ranges::sort(pauses);
  const auto percentile = [&](size_t rank) {
    return pauses[DivideRoundingUp(rank * pauses.size(), 100) - 1];
  };
  status.mutable_pause()->set_p50_ns(percentile(50));
  status.mutable_pause()->set_p90_ns(percentile(90));
  status.mutable_pause()->set_p99_ns(percentile(99));
  status.mutable_pause()->set_max_ns(pauses.back());
}

}  // namespace gcoffload::daemon
