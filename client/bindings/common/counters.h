// What an agent tells `gcoffload exec`, through a file that all of a program's processes map.
#pragma once

#include <cstdint>
#include <iterator>

#include "client/bindings/common/concurrent_counts.h"
#include "shm/fallback_names.h"

namespace gcoffload::binding {

inline constexpr char kCountersVariable[] = "GCOFFLOAD_COUNTERS";

// Why the runtime's own collector marked: a gco_fallback, or one of these.
enum Reason : uint32_t {
  kIncremental = std::size(kFallbackNames),
  kUnknownLayout,
  kHeapOutsideArena,
  kDisabled,
  kBackedOff,
  kMostlyLocal,
  kHeapRemapped,
  kUnstoppableThread,
  kStopFunction,
  kSeccomp,
  kOutOfMemory,
  kInterrupted,
  kUnreadableObject,
  kLogTooLong,
  kReasonCount
};

inline const char* ReasonName(uint32_t reason) {
  constexpr const char* kNames[] = {
      "incremental",   "unknown_layout", "heap_outside_arena", "disabled",      "backed_off",
      "mostly_local",  "heap_remapped",  "unstoppable_thread", "stop_function", "seccomp",
      "out_of_memory", "interrupted",    "unreadable_object",  "log_too_long"};
  static_assert(std::size(kNames) == kReasonCount - kIncremental);
  return reason < kIncremental ? kFallbackNames[reason] : kNames[reason - kIncremental];
}

// For a runtime that marks in more than one way.
enum CycleKind : uint32_t { kG1Full, kG1Concurrent, kShenandoahConcurrent, kParallelFull };
inline constexpr const char* kCycleKindNames[] = {"g1_full", "g1_concurrent",
                                                  "shenandoah_concurrent", "parallel_full"};

struct CycleCounts {
  uint64_t collections;
  uint64_t offloaded;
};

struct Counters {
  uint64_t processes;           // in which a collector started
  uint64_t idle_processes;      // which loaded one that the agent never saw start
  uint64_t declined_processes;  // JVMs that the agent left alone
  uint64_t collections;
  uint64_t offloaded;
  uint64_t verified;
  ConcurrentCounts concurrent;
  uint64_t lost_marks;
  uint64_t mark_ns;
  uint64_t trial_ns;
  uint64_t pause_ns;
  uint64_t max_pause_ns;
  uint64_t fallbacks[kReasonCount];
  CycleCounts cycles[std::size(kCycleKindNames)];
};

}  // namespace gcoffload::binding
