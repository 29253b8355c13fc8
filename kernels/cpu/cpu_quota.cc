#include "kernels/cpu/cpu_quota.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>

namespace gcoffload {
namespace {

// The rest is for a burst of the VM's that comes late in a period.
constexpr double kShareToUse = 0.85;
// For each core of quota. It is small, or marking could spend a period's quota at one go.
constexpr double kMostCreditMs = 5;
// The kernel's usual one. It forgets what was used in earlier periods, so debt fades at that pace.
constexpr double kPeriodMs = 100;
// A process can be moved to another cgroup, and a quota changed.
constexpr auto kFindAgain = std::chrono::seconds(1);

// From lines such as "4:cpu,cpuacct:/a/b". Version 2 has the empty controller.
std::optional<std::filesystem::path> GroupOf(const std::string& root,
                                             const std::string& controller) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    if (("," + controllers + ",").find("," + controller + ",") != std::string::npos) return path;
  }
  return std::nullopt;
}

}  // namespace

void CpuQuota::Find() {
  usage_ = {};
  const std::string mounts = root_ + "/sys/fs/cgroup";
  const auto cpu = GroupOf(root_, "cpu");
  // Otherwise what version 1 counts is not what it limits.
  if (cpu != GroupOf(root_, "cpuacct")) return;
  for (std::filesystem::path group = cpu.value_or(GroupOf(root_, "").value_or("/"));;
       group = group.parent_path()) {
    const bool found =
        cpu ? OpenVersion1(mounts + "/cpu" + group.string(), mounts + "/cpuacct" + group.string())
            : OpenVersion2(mounts + group.string());
    if (found || !group.has_relative_path()) return;
  }
}

bool CpuQuota::OpenVersion1(const std::string& cpu, const std::string& accounts) {
  double quota = 0;
  double period = 0;
  std::ifstream(cpu + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(cpu + "/cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return false;
  cores_ = quota / period;
  usage_ = Descriptor(open((accounts + "/cpuacct.usage").c_str(), O_RDONLY | O_CLOEXEC));
  usage_unit_ms_ = 1e-6;
  return static_cast<bool>(usage_);
}

bool CpuQuota::OpenVersion2(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) return false;
  cores_ = quota / period;
  usage_ = Descriptor(open((folder + "/cpu.stat").c_str(), O_RDONLY | O_CLOEXEC));
  usage_unit_ms_ = 1e-3;
  return static_cast<bool>(usage_);
}

uint32_t CpuQuota::Limit(uint32_t cores) {
  const std::lock_guard lock(mutex_);
  Find();
  return usage_ && cores_ < cores ? static_cast<uint32_t>(std::ceil(cores_)) : cores;
}

bool CpuQuota::IsNearlySpent(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (now >= next_find_) {
    Find();
    next_find_ = now + kFindAgain;
  }
  if (!usage_) return false;
  char text[64] = "";  // in both files, the usage is the first number
  if (pread(usage_.get(), text, sizeof text - 1, 0) <= 0) return false;
  const double used_ms =
      std::strtod(text + std::strcspn(text, "0123456789"), nullptr) * usage_unit_ms_;
  const double elapsed_ms = Milliseconds(now - std::exchange(looked_, now));
  const double earned_ms = kShareToUse * cores_ * elapsed_ms;
  if (credit_ms_ < 0) credit_ms_ *= std::exp(-elapsed_ms / kPeriodMs);
  credit_ms_ = std::clamp(credit_ms_ + earned_ms - (used_ms - std::exchange(used_ms_, used_ms)),
                          -kPeriodMs * cores_, kMostCreditMs * cores_);
  return credit_ms_ < 0;
}

}  // namespace gcoffload
