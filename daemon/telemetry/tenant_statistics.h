// What operators are shown of one tenant's past. All of it counts in the metrics too. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "daemon/telemetry/metrics.h"

namespace gcoffload::daemon {

class TenantStatistics {
 public:
  explicit TenantStatistics(Metrics& metrics) : metrics_(metrics) {}

  void CountCycle(const v1::CycleRecord& record);
  // A VM whose Prepare is refused marks by itself, but may never say so. So the first counts that
  // cycle at once, and the second, which takes the VM's word, leaves such cycles out.
  void CountRefusedCycle(const char* reason);
  void CountFallbacks(const google::protobuf::RepeatedPtrField<v1::FallbackCount>& counts);
  void TakeAccount(const v1::AccountRequest& account);

  double saved_cpu_ms() const;
  void Describe(v1::TenantStatus& status) const;

 private:
  // The times of one kind of cycle.
  struct Times {
    void Add(uint64_t nanoseconds);
    // There must be some.
    void Describe(v1::Percentiles& percentiles) const;

    uint64_t count = 0;
    uint64_t total_ns = 0;
    std::vector<uint64_t> recent_ns;
  };

  struct Fallbacks {
    uint64_t cycles = 0;
    uint64_t counted_early = 0;
  };

  Metrics& metrics_;
  mutable std::mutex mutex_;
  uint64_t slow_objects_ = 0;
  std::string slow_reason_;
  Times pauses_;
  Times concurrent_;
  std::map<std::string, Fallbacks> fallbacks_;
  std::string detail_;
  double saved_cpu_ms_ = 0;
};

}  // namespace gcoffload::daemon
