// Why HotSpot marks, or finishes marking, by itself.
#pragma once

#include <cstdio>
#include <new>

#include "client/bindings/common/tally.h"
#include "client/bindings/hotspot/jvm/probe.h"

namespace gcoffload::hotspot {

using binding::Reason;
using enum binding::Reason;

// Thrown for a reason that concerns one cycle. A check that the JVM fails for good is Unserved.
struct Fallback {
  Reason reason;
};

// Never destroyed: GC threads go on while the process exits.
inline binding::Tally& TheTally() {
  static auto* const tally = new binding::Tally;
  return *tally;
}

inline void NoteUnserved(const char* why) {
  binding::Line line;
  std::snprintf(line.data(), line.size(), "HotSpot marks by itself: %s", why);
  TheTally().Note(line.data());
}

// Returns kNoReason, or the reason that `step` has thrown. No exception may reach HotSpot.
template <typename Step>
Reason Attempt(Step step) noexcept {
  try {
    step();
    return kNoReason;
  } catch (const Fallback& fallback) {
    return fallback.reason;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    NoteUnserved(error.what());
    return kUnknownLayout;
  }
}

}  // namespace gcoffload::hotspot
