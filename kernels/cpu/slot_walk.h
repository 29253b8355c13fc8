// One worker's search of the marked objects for slots, in address order.
#pragma once

#include "kernels/cpu/row_cache.h"
#include "kernels/cycle/engine.h"

namespace gcoffload {

struct SlotWalk {
  // Before each search. False when out of memory.
  [[nodiscard]] bool Begin(const HeapView& heap);
  Status Search(const Job& job, const SlotQuery& query, const SpaceView& space, uint64_t chunk);

  PageVector<VmAddress> found;
  RowCache rows;
  PageVector<uint32_t> objects;  // of a part of a chunk, as offsets in the chunk
  WorkerTiming timing;
  Clock::duration cpu{};
};

}  // namespace gcoffload
