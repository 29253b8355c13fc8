// The environment variables that steer an agent.
#pragma once

#include <cstdint>

namespace gcoffload::binding {

class Tally;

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

  // Notes what it ignores.
  static Settings FromEnvironment(Tally& tally);

  // Verifying marks twice, so its times say nothing about which marker is faster.
  bool backs_off() const { return !always && !verify; }
};

}  // namespace gcoffload::binding
