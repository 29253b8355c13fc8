// What the mark kernels share: queues, claiming a mark, reporting, and a block's start and end.
// nvcc compiles the device code, and so does the host compiler for the tests' emulator.
//
// Every atomic is relaxed. None publishes data: what one launch writes, only a later one reads.
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/model/scan.h"

#ifdef __CUDACC__
#define GCO_UNROLL _Pragma("unroll")
#define GCO_OUT_OF_LINE __noinline__
#else
#define GCO_UNROLL
#define GCO_OUT_OF_LINE
#endif

namespace gcoffload::cuda {

inline constexpr uint32_t kAllLanes = ~0U;

__device__ inline uint32_t LaneId() { return threadIdx.x % kLanes; }
__device__ inline uint32_t WarpId() { return threadIdx.x / kLanes; }
__device__ inline uint32_t CountOf(uint32_t lanes) { return static_cast<uint32_t>(__popc(lanes)); }
__device__ inline uint32_t RankIn(uint32_t lanes) {
  return CountOf(lanes & ((1U << LaneId()) - 1));
}
__device__ inline uint32_t Least(uint64_t a, uint32_t b) {
  return a < b ? static_cast<uint32_t>(a) : b;
}

// The compiler cannot tell where a pointer that was read from memory leads. An access through a
// generic one must ask at run time, and may not be moved past an access to shared memory.
template <typename T>
__device__ inline T* Global(T* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// A mark as kernels test and set it: in half of a word, which takes fewer registers.
struct NarrowMark {
  uint32_t* word;
  uint32_t bit;

  __device__ static NarrowMark Of(const FastSpace& space, uint64_t offset) {
    const uint64_t granule = offset >> space.granule_shift;
    return {Global(reinterpret_cast<uint32_t*>(space.marks) + granule / 32), 1U << granule % 32};
  }

  // Both return the word as it was. The first-level cache would not see other blocks' marks.
  __device__ uint32_t Read() const { return __ldcg(word); }
  __device__ uint32_t Set() const { return atomicOr(word, bit); }
};

__device__ inline bool IsPlain(const RowEntry& row) {
  return row.shape == RowShape::kMask || row.shape == RowShape::kMaskAndTail;
}

// Reserves places for `count` entries. False if they would overwrite the input.
template <typename Entry>
__device__ inline bool Reserve(const Queue<Entry>& queue, uint64_t count, uint64_t& position) {
  position = atomicAdd(Global(&queue.cursors->tail), Counter{count});
  return position + count - queue.begin <= queue.capacity;
}

template <typename Entry>
__device__ inline void Append(const Queue<Entry>& queue, const Entry& entry) {
  if (uint64_t position = 0; Reserve(queue, 1, position)) queue.at(position) = entry;
}

// For a whole warp. Takes up to `wanted` entries from `first` on, and returns how many.
template <typename Entry>
__device__ inline uint32_t Take(const Queue<Entry>& queue, uint32_t wanted, uint64_t& first) {
  Counter head = 0;
  if (LaneId() == 0) head = atomicAdd(Global(&queue.cursors->head), Counter{wanted});
  first = __shfl_sync(kAllLanes, head, 0);
  return first < queue.end ? Least(queue.end - first, wanted) : 0;
}

// Cuts slots into slices for other warps. Very many are cut twice, so no lane writes for long.
__device__ inline void ShareSlots(const JobState& job, uint32_t space, uint64_t offset,
                                  uint64_t count, uint32_t width) {
  const uint32_t piece = count > Work::kMostSlots ? Work::kMostSlots : job.piece_slots;
  const uint64_t pieces = count > Work::kMostSlots
                              ? DivideRoundingUp(count, Work::kMostSlots)
                              : (static_cast<uint32_t>(count) + piece - 1) / piece;
  const Queue<Work>& queue = job.work[kFastKernel];
  uint64_t position = 0;
  if (!Reserve(queue, pieces, position)) return;
  for (uint64_t done = 0; done < count; done += piece) {
    queue.at(position++) = Work(space, offset + done * width, Least(count - done, piece));
  }
}

// The idle lanes of a warp that have been given nothing yet in this step.
class Takers {
 public:
  __device__ Takers(uint32_t idle_lanes, bool idle)
      : count_(CountOf(idle_lanes)), rank_(idle ? RankIn(idle_lanes) : 2 * kLanes) {}

  __device__ uint32_t count() const { return count_; }

  // Whether this lane is among the next `served`, and which of them.
  __device__ bool Serve(uint32_t served, uint32_t& turn) {
    turn = rank_;
    count_ -= served;
    rank_ -= served;
    return turn < served;
  }

 private:
  uint32_t count_;
  uint32_t rank_;  // a lane that is busy, or served already, has one that never comes up
};

// In shared memory.
struct BlockState {
  JobState job;
  uint64_t start_ns;
  uint32_t objects;
  uint32_t busy_lanes;
  uint32_t lanes;
};

// Out of line, as the many places that can fail would otherwise cost registers.
__device__ GCO_OUT_OF_LINE inline void RecordFault(const JobState& job, FaultKind kind,
                                                   VmAddress address, uint64_t key) {
  if (!job.heap.concurrent) {
    if (atomicAdd(Global(&job.tally->faults), 1U) == 0) job.tally->fault = {kind, address, key};
  } else if (IsWorthListing(job.heap, address)) {
    Append(job.found, UnreadableItem(address));
  }
}

// The part of a lane that both kernels have. It is half a visitor of kernels/model/scan.h.
class MarkingLane {
 public:
  __device__ explicit MarkingLane(BlockState& block) : block_(block) {}

  __device__ void Note(const format::Item& item) {
    // A word that points nowhere tends to be in many objects, and the ledger wants it once.
    if (item.kind == format::ItemKind::kReference || item.kind == format::ItemKind::kNearMiss) {
      Counter* const recent =
          Global(job().recent_targets + HashKey(Raw(item.target), 0) % kRecentTargets);
      const Counter target = Raw(item.target);
      if (*recent == target || atomicExch(recent, target) == target) return;
    }
    Append(job().found, item);
    noted_ = true;
  }

  __device__ void Fail(const Fault& fault, Origin /*origin*/) {
    RecordFault(job(), fault.kind, fault.address, fault.key);
    noted_ = true;
  }

 protected:
  __device__ const JobState& job() const { return block_.job; }
  __device__ const HeapView& heap() const { return block_.job.heap; }

  // The plain load mostly hits the first-level cache. If it is stale, that costs only an atomic.
  __device__ void CountWin(const FastSpace& space, uint64_t offset) {
    ++objects_;
    Counter* const changed = Global(space.changed_sheets + (offset >> format::kChunkShift));
    const Counter sheet = Counter{1} << (offset >> format::kSheetShift) % format::kSheetsInChunk;
    if ((*changed & sheet) == 0) atomicOr(changed, sheet);
  }

  // The object if it is newly marked and needs a scan.
  __device__ Work ClaimTarget(const Target& target) {
    const Work object(static_cast<uint32_t>(target.space - heap().spaces),
                      target.address - target.space->base);
    const FastSpace& space = *Global(job().fast_spaces + object.space());
    const NarrowMark mark = NarrowMark::Of(space, object.offset());
    if ((mark.Read() & mark.bit) != 0 || (mark.Set() & mark.bit) != 0) return Work::None();
    CountWin(space, object.offset());
    return target.kind == TargetKind::kLeaf ? Work::None() : object;
  }

  // For a whole warp, before each step: whether the host must empty `found` first.
  __device__ bool FoundTooMany(uint32_t step) {
    if (step == 0 && LaneId() == 0) noted_ = true;  // the round's other kernel may have filled it
    const Queue<format::Item>& found = job().found;
    const bool full = noted_ && atomicAdd(Global(&found.cursors->tail), Counter{0}) - found.begin >
                                    job().found_limit;
    noted_ = false;
    return __ballot_sync(kAllLanes, full) != 0;
  }

  __device__ void Report(uint32_t busy_lanes, uint32_t steps) {
    if (objects_ != 0) atomicAdd(&block_.objects, objects_);
    if (LaneId() != 0) return;
    atomicAdd(&block_.busy_lanes, busy_lanes);
    atomicAdd(&block_.lanes, steps * kLanes);
  }

  BlockState& block_;
  uint32_t objects_ = 0;
  bool noted_ = false;
};

// For a whole block, before anything else. False if this round has no use for it.
__device__ inline bool BeginBlock(const Schedule& schedule, MarkKernel kernel, BlockState& block) {
  if (blockIdx.x >= schedule.blocks[kernel]) return false;
  if (threadIdx.x == 0) {
    uint32_t index = 0;
    while (schedule.end_block[kernel][index] <= blockIdx.x) ++index;
    block.job = *schedule.jobs[index];
    block.start_ns = DeviceNanoseconds();
    block.objects = block.busy_lanes = block.lanes = 0;
  }
  __syncthreads();
  return true;
}

// A multiprocessor's blocks overlap, so each adds only the time that no earlier one has.
__device__ inline void EndBlock(MarkKernel kernel, const BlockState& block) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  JobTally& tally = *Global(block.job.tally);
  atomicAdd(&tally.objects[kernel], Counter{block.objects});
  atomicAdd(&tally.busy_lanes, Counter{block.busy_lanes});
  atomicAdd(&tally.lanes, Counter{block.lanes});
  MultiprocessorTally& worker = tally.multiprocessors[MultiprocessorId() % kMaxWorkers];
  atomicAdd(&worker.objects, Counter{block.objects});
  const Counter now = DeviceNanoseconds();
  const Counter counted = atomicMax(&worker.busy_until_ns, now);
  const Counter since = counted > block.start_ns ? counted : block.start_ns;
  if (now > since) atomicAdd(&worker.time_ns, now - since);
}

}  // namespace gcoffload::cuda
