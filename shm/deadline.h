// Every wait in the project has an end.
#pragma once

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>

namespace gcoffload {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

inline uint64_t Nanoseconds(Clock::duration time) { return std::chrono::nanoseconds(time).count(); }
inline double Milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

inline Clock::duration CpuTime(clockid_t clock = CLOCK_THREAD_CPUTIME_ID) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// False if the deadline comes first. An error or a hang-up counts as ready: the next read names it.
inline bool WaitUntilReady(int descriptor, short events, Deadline deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd request{descriptor, events, 0};
    const int ready =
        poll(&request, 1, static_cast<int>(std::clamp<long>(left.count(), 0, 60'000)));
    if (ready > 0 || (ready < 0 && errno != EINTR)) return true;
    if (left.count() <= 0) return false;
  }
}

}  // namespace gcoffload
