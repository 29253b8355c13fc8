// The CPU quota of this process's cgroup. Once a period's quota is spent, the kernel stops every
// thread under it, so marking on an idle core can still stall a VM that shares the cgroup.
#pragma once

#include <mutex>
#include <string>

#include "shm/deadline.h"
#include "shm/descriptor.h"

namespace gcoffload {

class CpuQuota {
 public:
  // `root` goes before /proc and /sys.
  explicit CpuQuota(std::string root = "") : root_(std::move(root)) {}

  // Whether the cgroup has lately used nearly all that it may. Never, without a quota. Thread-safe.
  bool IsNearlySpent(Clock::time_point now);
  // The quota in whole cores, rounded up, if that is fewer than `cores`.
  uint32_t Limit(uint32_t cores);

 private:
  // The nearest quota, in either version of cgroups.
  void Find();
  // False if the folders have no quota, or no count of usage.
  bool OpenVersion1(const std::string& cpu, const std::string& accounts);
  bool OpenVersion2(const std::string& folder);

  const std::string root_;
  std::mutex mutex_;
  Deadline next_find_;
  double cores_ = 0;
  Descriptor usage_;
  double usage_unit_ms_ = 0;
  Clock::time_point looked_;
  double used_ms_ = 0;
  double credit_ms_ = 0;
};

}  // namespace gcoffload
