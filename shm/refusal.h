// Why the daemon refuses something. A limit's name is that of its setting.
#pragma once

#include <cstdint>

namespace gcoffload {

#define GCO_FOR_EACH_REFUSAL(REFUSAL)         \
  REFUSAL(kMaxTenants, "max-tenants")         \
  REFUSAL(kMaxConnections, "max-connections") \
  REFUSAL(kMaxSegments, "max-segments")       \
  REFUSAL(kMaxMapped, "max-mapped")           \
  REFUSAL(kMaxHeap, "max-heap")               \
  REFUSAL(kMaxTables, "max-tables")           \
  REFUSAL(kMaxRoots, "max-roots")             \
  REFUSAL(kMaxItems, "max-items")             \
  REFUSAL(kMaxQueue, "max-queue")             \
  REFUSAL(kMaxCycleTime, "max-cycle-time")    \
  REFUSAL(kDraining, "draining")              \
  REFUSAL(kLate, "late")                      \
  REFUSAL(kVersion, "version")                \
  REFUSAL(kDescriptors, "descriptors")        \
  REFUSAL(kResources, "resources")            \
  REFUSAL(kInvalid, "invalid")

enum class Refusal : uint8_t {
#define GCO_REFUSAL_IDENTIFIER(identifier, name) identifier,
  GCO_FOR_EACH_REFUSAL(GCO_REFUSAL_IDENTIFIER)
#undef GCO_REFUSAL_IDENTIFIER
      kUnnamed
};

inline constexpr const char* kRefusalNames[] = {
#define GCO_REFUSAL_NAME(identifier, name) name,
    GCO_FOR_EACH_REFUSAL(GCO_REFUSAL_NAME)
#undef GCO_REFUSAL_NAME
};

constexpr const char* NameOf(Refusal refusal) { return kRefusalNames[static_cast<int>(refusal)]; }

}  // namespace gcoffload
