// What --concurrent adds to the counters.
#pragma once

#include <array>
#include <cstdint>

namespace gcoffload::binding {

// Why a collection stopped the world for all of its mark.
enum StopCause : uint32_t {
  kNoTracking,
  kNoSafepoint,
  kNotReady,
  kRequested,
  kOutrun,
  kMarkFailed,
  kMarksInUse,
  kQuick,
  kPinned
};
inline constexpr std::array kStopCauseNames = {"no_tracking",  "no_safepoint", "not_ready",
                                               "requested",    "outrun",       "mark_failed",
                                               "marks_in_use", "quick",        "pinned_pages"};

// Of a concurrent collection's last pause, in order.
enum PausePhase : uint32_t {
  kDescribing,
  kRoots,
  kWrittenPages,
  kClosure,
  kWritingBack,
  kFinishing
};
inline constexpr std::array kPausePhaseNames = {"describing", "roots",        "written_pages",
                                                "closure",    "writing_back", "finishing"};

struct ConcurrentCounts {
  uint64_t collections;
  uint64_t rounds;
  std::array<uint64_t, kPausePhaseNames.size()> last_pause_ns;
  std::array<uint64_t, kStopCauseNames.size()> stopped;

  bool empty() const { return collections == 0 && stopped == decltype(stopped){}; }
};

}  // namespace gcoffload::binding
