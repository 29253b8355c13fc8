// All that one worker has in hand for one tenant.
#pragma once

#include <atomic>
#include <mutex>

#include "kernels/cpu/census_tally.h"
#include "kernels/cpu/mark_gate.h"
#include "kernels/cpu/row_cache.h"
#include "kernels/cycle/frontier.h"
#include "kernels/cycle/slow_objects.h"
#include "kernels/cycle/timings.h"

namespace gcoffload {

// Work that its owner has put aside for any worker to take.
struct alignas(64) Shelf {
  std::mutex mutex;
  Frontier work;
  std::atomic<bool> stocked = false;  // written under the lock; a hint to those without it
};

// By the time that a worker has nothing else to do, most weak slots' targets are marked, and those
// slots then need no item.
struct WeakSlot {
  VmAddress object;
  int32_t offset;
  uint8_t strength;
  uint8_t space;
};

struct WorkerState {
  Frontier work;
  PageVector<WeakSlot> put_off;  // empty outside the worker's task
  PageVector<format::Item> found;
  // Targets of recent references and near misses, so that `found` does not fill with repeats.
  std::array<VmAddress, 256> recent_targets{};
  int64_t counted = 0;  // of its items and ranges, towards the limit on all workers'
  Fault fault{};
  bool out_of_memory = false;
  // The fast loop names the sheets of this many more objects. Once it is negative, the work done
  // pays for treating every sheet as changed.
  int64_t changes_to_name = 0;
  MarkGate::Pass pass;

  uint64_t cycle = 0;  // that these two are for
  RowCache rows;
  CensusTally census;

  SlowObjects slow_objects;
  WorkerTiming timing;
  Clock::duration cpu{};  // less than its time if it was descheduled or throttled
  Clock::time_point first_joined;
  Clock::time_point last_left;

  Shelf shelf;
};

}  // namespace gcoffload
