// The environment variables that steer an agent.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gcoffload::binding {

inline constexpr char kAlwaysVariable[] = "GCOFFLOAD_ALWAYS";
inline constexpr char kConcurrentVariable[] = "GCOFFLOAD_CONCURRENT";
inline constexpr char kDisableVariable[] = "GCOFFLOAD_DISABLE";
inline constexpr char kMinHeapVariable[] = "GCOFFLOAD_MIN_HEAP_MIB";
inline constexpr char kStallVariable[] = "GCOFFLOAD_STALL_MS";
inline constexpr char kVerifyVariable[] = "GCOFFLOAD_VERIFY";

// Whether one of the switches above is on in this process's environment.
bool IsSet(const char* variable);

struct Settings {
  bool always;
  bool concurrent;
  bool disabled;
  bool verify;
  uint64_t min_heap_bytes;
  uint32_t stall_ms;  // as in gco_heap_options

  // Says on standard error what it ignores.
  static Settings FromEnvironment();

  // Verifying marks twice, so its times say nothing about which marker is faster.
  bool backs_off() const { return !always && !verify; }
};

// A cycle's budget grows with the time that a stall may take, in the ratio of their defaults.
constexpr uint32_t BudgetMs(uint32_t stall_ms) { return 4 * std::min(stall_ms, UINT32_MAX / 4); }

}  // namespace gcoffload::binding
