// What operators are shown of one tenant's past. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "gcoffload/v1/admin.pb.h"

namespace gcoffload::daemon {

class TenantStatistics {
 public:
  void SetHeapBytes(uint64_t bytes);
  void SetSlowObjects(uint64_t objects, const char* reason);
  void CountPause(uint64_t nanoseconds);
  // A VM whose Prepare is refused marks by itself, but says so only once a Prepare succeeds, which
  // may be never. So the first counts that cycle at once, and the second, which takes the VM's
  // word, leaves such cycles out and returns how many are new.
  void CountRefusedCycle(const char* reason);
  uint64_t CountFallbacks(const char* reason, uint64_t cycles);
  void Describe(v1::TenantStatus& status) const;

 private:
  mutable std::mutex mutex_;
  uint64_t heap_bytes_ = 0;
  uint64_t slow_objects_ = 0;
  std::string slow_reason_;
  uint64_t cycles_ = 0;
  uint64_t paused_ns_ = 0;
  std::vector<uint64_t> recent_pauses_ns_;
  std::map<std::string, uint64_t> fallbacks_;
  std::map<std::string, uint64_t> counted_early_;
};

}  // namespace gcoffload::daemon
