// What the VM has given a cycle since its last successful closure. It is kept until the next one
// succeeds, because a fallback must start from it again.
#pragma once

#include <span>

#include "kernels/cycle/timings.h"
#include "shm/page_vector.h"

namespace gcoffload::client {

class Heap;

// One GC thread's, on cache lines of its own.
struct alignas(128) RootBuffer {
  const Heap* heap = nullptr;
  PageVector<format::Root> roots;
  size_t sent = 0;  // to the daemon
  size_t most = 0;  // that it has held in this cycle
  bool failed = false;
  WorkerTiming timing;
  Clock::time_point first_began;
  Clock::time_point began;
  Clock::time_point ended;
};

struct CycleInput {
  std::span<RootBuffer> buffers;
  PageVector<AddressRange> writes;         // not yet sent
  uint32_t preset_spaces = 0;              // the same
  PageVector<AddressRange> preset_ranges;  // the same
  PageVector<AddressRange> rescans;
};

}  // namespace gcoffload::client
