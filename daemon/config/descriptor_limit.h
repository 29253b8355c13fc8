// Tenants may not take the daemon's last descriptors. Those are kept for the admin socket and the
// metrics, so that an operator can still ask what is wrong.
#pragma once

#include <sys/resource.h>

#include <cinttypes>

#include "shm/status.h"

namespace gcoffload::daemon {

inline rlim_t DescriptorLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

inline Status OutOfDescriptors() {
  return Status(Code::kResourceExhausted,
                "the daemon is short of file descriptors; its limit is %" PRIu64, DescriptorLimit())
      .For(Refusal::kDescriptors);
}

// `number` is what a system call has just returned. That is always the lowest one free, so it
// tells how many are in use.
inline Status CheckTenantMayHave(int number) {
  constexpr rlim_t kKept = 8;
  return number >= 0 && number + kKept < DescriptorLimit() ? Status() : OutOfDescriptors();
}

}  // namespace gcoffload::daemon
