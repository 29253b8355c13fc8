#include "kernels/cpu/crowding.h"

#include <sched.h>

#include <charconv>
#include <climits>
#include <string_view>

namespace gcoffload {
namespace {

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : INT_MAX;
}

}  // namespace

HostCrowding::HostCrowding()
    : load_(open("/proc/loadavg", O_RDONLY | O_CLOEXEC)), cores_(UsableCores()) {}

bool HostCrowding::IsCrowded() const { return quota_.IsNearlySpent(Clock::now()) || LacksCores(); }

// In "0.52 0.58 0.59 3/1234 5678", the 3 is no average: it counts the threads that can run now.
bool HostCrowding::LacksCores() const {
  char bytes[128];
  const ssize_t size = pread(load_.get(), bytes, sizeof bytes, 0);
  if (size <= 0) return false;
  std::string_view text(bytes, size);
  text = text.substr(0, text.find('/'));
  text.remove_prefix(text.rfind(' ') + 1);
  int runnable = 0;
  std::from_chars(text.begin(), text.end(), runnable);
  return runnable > cores_;
}

}  // namespace gcoffload
