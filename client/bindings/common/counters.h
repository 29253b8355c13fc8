// What an agent tells `gcoffload exec`, through a file that all of a program's processes map.
#pragma once

#include <cstdint>
#include <iterator>

#include "client/bindings/common/concurrent_counts.h"
#include "client/bindings/common/reason.h"

namespace gcoffload::binding {

inline constexpr char kCountersVariable[] = "GCOFFLOAD_COUNTERS";

// For a runtime that marks in more than one way.
enum CycleKind : uint32_t { kG1Full, kG1Concurrent, kShenandoahConcurrent, kParallelFull };
inline constexpr const char* kCycleKindNames[] = {"g1_full", "g1_concurrent",
                                                  "shenandoah_concurrent", "parallel_full"};

struct CycleCounts {
  uint64_t collections;
  uint64_t offloaded;
};

// A line for people, such as why a JVM is not served.
using Line = std::array<char, 256>;

struct Counters {
  // The path can outlive `gcoffload exec`, and come to name another file.
  static constexpr uint64_t kMagic = 0x73746e756f436f47;

  bool FoundFaults() const { return lost_marks + wrong_counts + missed_slots != 0; }

  uint64_t magic;
  uint64_t processes;           // in which a collector started
  uint64_t idle_processes;      // which loaded one that the agent never saw start
  uint64_t declined_processes;  // JVMs that the agent left alone
  uint64_t serial_jvms;         // among those
  uint64_t collections;
  uint64_t offloaded;
  uint64_t verified;
  ConcurrentCounts concurrent;
  uint64_t lost_marks;
  uint64_t wrong_counts;  // regions whose live bytes the daemon miscounted
  CycleCounts updates;    // of references, after objects have moved
  uint64_t verified_updates;
  uint64_t missed_slots;
  uint64_t mark_ns;
  uint64_t trial_ns;
  uint64_t pause_ns;
  uint64_t max_pause_ns;
  int64_t saved_cpu_ns;
  uint64_t fallbacks[kReasonCount];
  CycleCounts cycles[std::size(kCycleKindNames)];
  uint64_t note_count;  // may be more than are kept
  std::array<Line, 8> notes;
};

}  // namespace gcoffload::binding
