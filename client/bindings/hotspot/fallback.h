// Why HotSpot marks, or finishes marking, by itself.
#pragma once

#include <gcoffload.h>

#include <cstdio>
#include <new>

#include "client/bindings/common/counters.h"
#include "client/bindings/hotspot/jvm/probe.h"

namespace gcoffload::hotspot {

// Thrown for a reason that concerns one cycle. A check that the JVM fails for good is Unserved.
struct Fallback {
  uint32_t reason;  // a gco_fallback or an binding::Reason
};

inline void SayDeclined(const char* why) {
  std::fprintf(stderr, "gcoffload: HotSpot marks by itself: %s\n", why);
}

// Returns GCO_FALLBACK_NONE, or the reason that `step` has thrown. No exception may reach HotSpot.
template <typename Step>
uint32_t Attempt(Step step) noexcept {
  try {
    step();
    return GCO_FALLBACK_NONE;
  } catch (const Fallback& fallback) {
    return fallback.reason;
  } catch (const std::bad_alloc&) {
    return binding::kOutOfMemory;
  } catch (const std::exception& error) {
    SayDeclined(error.what());
    return binding::kUnknownLayout;
  }
}

}  // namespace gcoffload::hotspot
