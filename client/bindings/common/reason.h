// Why a runtime's own collector marks.
#pragma once

#include <gcoffload.h>

#include <cstdint>
#include <iterator>

#include "shm/fallback_names.h"

namespace gcoffload::binding {

// Every gco_fallback is one too.
enum Reason : uint32_t {
  kNoReason = GCO_FALLBACK_NONE,
  kSmallHeap = GCO_FALLBACK_SMALL_HEAP,
  kNoDaemon = GCO_FALLBACK_NO_DAEMON,
  kStalled = GCO_FALLBACK_STALLED,
  kDaemonError = GCO_FALLBACK_DAEMON_ERROR,
  kNotShared = GCO_FALLBACK_NOT_SHARED,
  kNoSharedMemory = GCO_FALLBACK_NO_SHARED_MEMORY,
  kDescriptorLimit = GCO_FALLBACK_DESCRIPTOR_LIMIT,
  kDenied = GCO_FALLBACK_DENIED,
  kAddressSpaceLimit = GCO_FALLBACK_ADDRESS_SPACE_LIMIT,
  kFileSizeLimit = GCO_FALLBACK_FILE_SIZE_LIMIT,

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
  kPinnedPages,
  kReasonCount
};

inline const char* NameOf(Reason reason) {
  constexpr const char* kNames[] = {
      "incremental",   "unknown_layout", "heap_outside_arena", "disabled",      "backed_off",
      "mostly_local",  "heap_remapped",  "unstoppable_thread", "stop_function", "seccomp",
      "out_of_memory", "interrupted",    "unreadable_object",  "log_too_long",  "pinned_pages"};
  static_assert(std::size(kNames) == kReasonCount - kIncremental);
  return reason < kIncremental ? kFallbackNames[reason] : kNames[reason - kIncremental];
}

// For a call that failed to get shared memory.
Reason ReasonForError(int error);

}  // namespace gcoffload::binding
