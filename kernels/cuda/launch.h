// What the host and the kernels tell each other. Pointers are the device's.
//
// The host queues a *chain* of *rounds* without waiting, and a round is three launches: one block
// that steers, then the general kernel and the fast kernel. Steering reads how much work each job
// has and shares out the blocks, so no size ever travels to the host and back. Once a job needs the
// host, or the chain has had its steps, steering reports and the chain's other launches do nothing.
#pragma once

#include "kernels/cuda/cuda_options.h"
#include "kernels/cycle/timings.h"
#include "kernels/model/heap_view.h"
#include "kernels/model/slot_search.h"

namespace gcoffload::cuda {

using Counter = unsigned long long;  // CUDA's atomics take no other 64-bit type

// The bytes that a warp moves at once, and the grain at which heaps and marks are known to differ
// between host and device. A *group* is 64 units in a row, so that a word can pick some of them.
inline constexpr uint64_t kUnit = 512;
inline constexpr uint64_t kGroup = 64 * kUnit;

// A marked object to scan, or a *slice*: consecutive strong slots of encoding 0, aligned and
// checked to be committed.
class Work {
 public:
  static constexpr uint64_t kOffsetLimit = uint64_t{1} << 40;
  static constexpr uint32_t kMostSlots = 1 << 15;

  Work() = default;
  GCO_HOST_DEVICE Work(uint32_t space, uint64_t offset, uint32_t slots = 0)
      : bits_(offset | uint64_t{space} << 40 | uint64_t{slots} << 48) {}
  GCO_HOST_DEVICE static Work None() { return {0xff, 0}; }

  GCO_HOST_DEVICE bool exists() const { return space() != 0xff; }
  GCO_HOST_DEVICE uint32_t space() const { return static_cast<uint8_t>(bits_ >> 40); }
  GCO_HOST_DEVICE uint64_t offset() const { return bits_ % kOffsetLimit; }
  GCO_HOST_DEVICE uint32_t slots() const { return static_cast<uint32_t>(bits_ >> 48); }

 private:
  uint64_t bits_;
};

// On a cache line of their own, as every warp's atomics meet here.
struct alignas(128) Cursors {
  Counter head;  // may run past the queue's end
  Counter tail;
};

// A ring. A round takes entries from [begin, end) and appends after them, so that no block reads
// what another is writing, or waits for it. An entry that would overwrite the input is dropped;
// steering sees that in the tail, and the closure goes to the CPU.
template <typename Entry>
struct Queue {
  Entry* entries;
  Cursors* cursors;
  uint64_t capacity;  // a power of two
  uint64_t begin;
  uint64_t end;
  uint32_t share;  // the most that a warp takes at once

  GCO_HOST_DEVICE uint64_t size() const { return end - begin; }
  GCO_HOST_DEVICE Entry& at(uint64_t position) const { return entries[position & (capacity - 1)]; }
};

enum MarkKernel : uint32_t { kGeneralKernel, kFastKernel, kMarkKernels };

// The kinds of space that the fast kernel is to serve, as bits.
enum FastKinds : uint8_t { kNoFastKind = 0, kFastTyped = 1, kFastBlocks = 2, kFastBoth = 3 };

// All that the fast kernel reads of a space, small enough to keep in shared memory.
struct FastSpace {
  VmAddress base;
  uint64_t extent;  // 0 if the space is left to the general kernel
  const std::byte* data;
  uint64_t* marks;
  Counter* changed_sheets;   // a mask for each chunk; the general kernel sets them too
  const Stretch* stretches;  // null if there are no holes
  const uint32_t* block_codes;
  format::Field key;
  FastKinds kind;
  uint8_t granule_shift;
  uint8_t block_shift;
  // Across the table, these two list the spaces in order of address.
  uint8_t sorted_number;
  VmAddress sorted_base;
};

struct MultiprocessorTally {
  Counter busy_until_ns;
  Counter time_ns;
  Counter objects;
};

// What a job's blocks add up while it stays on the device.
struct JobTally {
  Counter busy_lanes;  // of `lanes`, over every step of every warp
  Counter lanes;
  Counter objects[kMarkKernels];
  uint32_t faults;
  Fault fault;  // the first
  MultiprocessorTally multiprocessors[kMaxWorkers];
};

enum class Verdict : uint32_t { kRunning, kDone, kNarrow, kFoundMany, kOverflowed, kDamaged };

// One job on the device. Only steering changes it, so a block can mark from a copy.
struct JobState {
  HeapView heap;
  const FastSpace* fast_spaces;
  FastKinds fast_kinds;
  bool ignores_outside;  // a slot of encoding 0 that points into no space means nothing
  bool test_first;
  uint32_t piece_slots;
  uint32_t strong;

  uint8_t* rows_met;  // whose keep-alive reference the fast kernel has followed
  Counter* recent_targets;
  JobTally* tally;

  Queue<Work> work[kMarkKernels];  // the general kernel's has no slices
  Queue<SlotRange> ranges;
  Queue<format::Root> roots;
  Queue<format::Item> found;
  uint64_t found_limit;  // the room past it holds one more step of every lane

  uint32_t most_blocks[kMarkKernels];
  uint32_t steps[kMarkKernels];
  uint32_t rounds;
  uint32_t narrow_rounds;  // in a row
  Verdict verdict;

  // Where an object waits that no kernel has looked at yet.
  GCO_HOST_DEVICE MarkKernel first_kernel() const {
    return fast_kinds == kNoFastKind ? kGeneralKernel : kFastKernel;
  }
};

// Which blocks of this round serve which job.
struct Schedule {
  JobState* jobs[kMaxBatch];
  uint32_t end_block[kMarkKernels][kMaxBatch];  // a job's blocks follow the previous one's
  uint32_t blocks[kMarkKernels];
  uint32_t steps;  // of this chain so far
  bool stopped;
};

// The steering kernel's argument.
struct Steering {
  JobState* jobs[kMaxBatch];
  uint32_t job_count;
  uint32_t grid[kMarkKernels];  // at least a block for each job
  uint32_t round;               // of the chain; the one after its last only reports
  Schedule* schedule;
  JobState* reports;  // in host memory
  Tuning tuning;
};

// The census kernel's argument. It counts the marks that `counted` lacks, and adds them there.
struct CensusPass {
  const JobState* job;
  ptrdiff_t counted;  // words from a space's marks to its second bitmap
  Counter* region_bytes[format::kMaxSpaces];
  uint8_t* rows_seen;
  // An object that finds no room here is left uncounted, for another pass.
  VmAddress* matches;
  Counter* match_count;
  uint64_t match_capacity;
  uint32_t blocks;
};

// The slot kernel's argument. Its counts go on past the capacities, so that the host can make room
// and launch again.
struct SlotPass {
  struct Counts {
    Counter found;
    Counter ranges;
    Counter slots_in_ranges;
  };

  HeapView heap;
  SlotQuery query;
  Counts* counts;
  VmAddress* found;
  uint64_t found_capacity;
  SlotRange* ranges;
  uint64_t range_capacity;
  uint64_t ranges_to_search;  // 0: search the marked objects
  uint32_t blocks;
};

// Some units of a group. A packed side has them one after another.
struct Move {
  enum class Packed : uint32_t { kNeither, kSource, kTarget };

  const std::byte* from;
  std::byte* to;
  uint64_t units;
  Packed packed;
};

// The move kernel's argument. Any of the pointers may be to host memory.
struct Moves {
  const Move* list;
  uint32_t count;
  uint32_t blocks;
};

}  // namespace gcoffload::cuda
