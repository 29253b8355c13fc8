// The kernel for the common case: plain rows and regular blocks, in any number of spaces, with
// holes or without. It is compiled for each mix of kinds of space and each width of slot.
//
// Marking is bound by the latency of random accesses, so a step is laid out to have many in flight
// and to keep the warp together. Idle lanes take an object each from the warp's stack, or share a
// slice, which makes arrays coalesce. Then every lane loads a few slots, then looks up all their
// targets, then tests all their marks, then claims them, and the warp pushes the winners by ballot.
//
// It needs to be right only about the common case. A reference of any other sort gets a second
// look from kernels/model/, and an object of any other sort goes to the general kernel.
#pragma once

#include "kernels/cuda/warp.cuh"

namespace gcoffload::cuda {

struct FastBlockMemory {
  BlockState block;
  FastSpace spaces[format::kMaxSpaces];
  format::Encoding encoding;
  Work stacks[kWarpsInBlock][kWarpStackEntries];
};

// A ring in shared memory, whose ends every lane tracks in registers. When it is full its older
// half goes to the job's queue: in a depth-first search, that has the most behind it. The whole
// warp makes each call.
class WarpStack {
 public:
  __device__ WarpStack(Work* entries, const Queue<Work>& queue)
      : entries_(entries), queue_(queue) {}

  __device__ uint32_t height() const { return top_ - bottom_; }
  __device__ Work& FromTop(uint32_t depth) const { return At(top_ - 1 - depth); }
  __device__ void Pop(uint32_t count) { top_ -= count; }

  __device__ void Push(Work work) {
    const uint32_t lanes = __ballot_sync(kAllLanes, work.exists());
    if (height() + CountOf(lanes) > kWarpStackEntries) Spill(kWarpStackEntries / 2);
    if (work.exists()) At(top_ + RankIn(lanes)) = work;
    top_ += CountOf(lanes);
  }

  __device__ void Spill(uint32_t count) {
    __syncwarp();  // all pushes have landed
    uint64_t position = 0;
    if (LaneId() == 0 && !Reserve(queue_, count, position)) position = kNoRoom;
    position = __shfl_sync(kAllLanes, position, 0);
    for (uint32_t i = LaneId(); i < count && position != kNoRoom; i += kLanes) {
      queue_.at(position + i) = At(bottom_ + i);
    }
    bottom_ += count;
    __syncwarp();  // before these places are used again
  }

 private:
  static constexpr uint64_t kNoRoom = ~uint64_t{0};

  __device__ Work& At(uint32_t position) const { return entries_[position % kWarpStackEntries]; }

  Work* const entries_;
  const Queue<Work>& queue_;
  uint32_t bottom_ = 0;
  uint32_t top_ = 0;
};

// Follows one reference of any sort.
class SecondLook : public MarkingLane {
 public:
  struct Outcome {
    Work to_scan;
    uint32_t objects;
    bool noted;
  };

  // Out of line, so that all the fast loops share it and none gives it registers.
  __device__ GCO_OUT_OF_LINE static Outcome At(BlockState& block, VmAddress address,
                                               bool conservative) {
    SecondLook look(block);
    Follow(block.job.heap, address, conservative, {}, look);
    return {look.to_scan_, look.objects_, look.noted_};
  }

  __device__ void Claim(const Target& target, Origin /*origin*/) { to_scan_ = ClaimTarget(target); }

 private:
  using MarkingLane::MarkingLane;

  Work to_scan_ = Work::None();
};

template <FastKinds kKinds, typename Slot>
class FastLane : public MarkingLane {
 public:
  __device__ explicit FastLane(FastBlockMemory& memory)
      : MarkingLane(memory.block),
        memory_(memory),
        stack_(memory.stacks[WarpId()], memory.block.job.work[kFastKernel]) {}

  __device__ void Run() {
    uint32_t busy_lanes = 0;
    uint32_t steps = 0;
    for (; !FoundTooMany(steps); ++steps) {
      // Past its steps, a warp only finishes the objects that it has begun.
      const Work object = steps < job().steps[kFastKernel] ? TakeWork() : Work::None();
      const uint32_t busy = __ballot_sync(kAllLanes, object.exists() || pattern_ != 0);
      if (busy == 0) break;
      busy_lanes += CountOf(busy);
      Work tail = Work::None();
      if (object.exists() && !Open(object, tail)) Append(job().work[kGeneralKernel], object);
      if constexpr ((kKinds & kFastTyped) != 0) stack_.Push(tail);
      ScanSomeSlots();
    }
    if (pattern_ != 0) Append(job().ranges, RestOfObject());
    if (stack_.height() != 0) stack_.Spill(stack_.height());
    Report(busy_lanes, steps);
  }

 private:
  static constexpr uint32_t kWidth = sizeof(Slot);
  static constexpr uint32_t kNoRow = ~0U;

  // What a slot refers to, as it is worked out.
  struct Candidate {
    Work object;
    uint32_t code;  // of its block, or the end of its stretch; 0 if it needs a second look
    bool leaf;
  };

  __device__ static bool IsTyped(const FastSpace& space) {
    return kKinds == kFastTyped || (kKinds == kFastBoth && space.kind == kFastTyped);
  }

  __device__ void Point(uint32_t space, uint64_t offset, uint64_t pattern) {
    first_ = Work(space, offset);
    pattern_ = pattern;
  }

  __device__ SlotRange RestOfObject() const {
    return {.first = memory_.spaces[first_.space()].base + first_.offset(),
            .count = 1,
            .pattern = pattern_,
            .space = static_cast<uint8_t>(first_.space())};
  }

  // Moves a share of the job's queue onto the empty stack.
  __device__ void TakeFromQueue(uint32_t takers) {
    const Queue<Work>& queue = job().work[kFastKernel];
    // Waiting for a few takers saves atomics on the one word that all warps share.
    if (queue_is_dry_ || takers < kLanes / 4) return;
    const uint32_t wanted = Least(queue.share, takers);
    uint64_t first = 0;
    const uint32_t taken = Take(queue, wanted, first);
    queue_is_dry_ = taken < wanted;
    Work work = LaneId() < taken ? queue.at(first + LaneId()) : Work::None();
    if (work.slots() > job().piece_slots) {
      ShareSlots(job(), work.space(), work.offset(), work.slots(), kWidth);
      work = Work::None();
    }
    __syncwarp();  // every lane has read what it popped
    stack_.Push(work);
  }

  // Gives each idle lane an object to open, or points it at a few slots of a slice.
  __device__ Work TakeWork() {
    Takers takers(__ballot_sync(kAllLanes, pattern_ == 0), pattern_ == 0);
    Work object = Work::None();
    for (bool asked = false; takers.count() != 0;) {
      if (stack_.height() == 0 && !asked) {
        asked = true;
        TakeFromQueue(takers.count());
      }
      if (stack_.height() == 0) break;
      __syncwarp();  // all writes to the stack have landed
      const uint32_t reach = Least(stack_.height(), takers.count());
      const uint32_t slices =
          __ballot_sync(kAllLanes, LaneId() < reach && stack_.FromTop(LaneId()).slots() != 0);
      const uint32_t objects = slices == 0 ? reach : LowestBit(slices);
      if (uint32_t turn = 0; takers.Serve(objects, turn)) object = stack_.FromTop(turn);
      stack_.Pop(objects);
      if (slices != 0) DealSlice(takers);
    }
    __syncwarp();  // every lane has read the stack, before anything is pushed
    return object;
  }

  // What is left of the slice stays on the stack, below the children of what was dealt.
  __device__ void DealSlice(Takers& takers) {
    const Work slice = stack_.FromTop(0);
    const uint32_t served = Least(DivideRoundingUp(slice.slots(), kSlotsInStep), takers.count());
    if (uint32_t turn = 0; takers.Serve(served, turn)) {
      const uint32_t skipped = turn * kSlotsInStep;
      Point(slice.space(), slice.offset() + skipped * kWidth,
            LowBits(Least(slice.slots() - skipped, kSlotsInStep)));
    }
    const uint32_t dealt = served * kSlotsInStep;
    if (dealt >= slice.slots()) return stack_.Pop(1);
    __syncwarp();  // every lane has read the slice
    if (LaneId() == 0) {
      stack_.FromTop(0) =
          Work(slice.space(), slice.offset() + dealt * kWidth, slice.slots() - dealt);
    }
  }

  // Points the lane at the object's slots. False, with nothing done, if it is not plain.
  __device__ bool Open(Work object, Work& tail) {
    const FastSpace& space = memory_.spaces[object.space()];
    if (object.offset() >= space.extent) return false;
    return IsTyped(space) ? OpenTyped(space, object, tail) : OpenInBlock(space, object);
  }

  __device__ bool OpenInBlock(const FastSpace& space, Work object) {
    const uint32_t code = space.block_codes[object.offset() >> space.block_shift];
    if (code >= kIrregularBlock || object.offset() % kWidth != 0) return false;
    Point(object.space(), object.offset(), heap().block_classes[code].slot_mask);
    return pattern_ != 0;
  }

  __device__ static Bounds BoundsAround(const FastSpace& space, uint64_t offset) {
    if (space.stretches == nullptr) return {0, space.extent};
    const Stretch stretch = space.stretches[offset >> format::kChunkShift];
    const uint64_t end = uint64_t{stretch.end} << format::kChunkShift;
    return {uint64_t{stretch.first} << format::kChunkShift,
            end < space.extent ? end : space.extent};
  }

  // A device faults on a misaligned load, and a fault is the end of it for every tenant.
  __device__ static bool CanLoad(Bounds bounds, uint64_t offset, uint64_t slots) {
    return offset % kWidth == 0 && slots < Work::kOffsetLimit &&
           bounds.Holds(offset, slots * kWidth);
  }

  __device__ bool OpenTyped(const FastSpace& space, Work object, Work& tail) {
    const uint64_t offset = object.offset();
    const Bounds bounds = BoundsAround(space, offset);
    uint64_t key = 0;
    if (!ReadField(space.data, bounds, offset, space.key, key)) return false;
    const RowEntry& entry = FindRow(heap(), key);
    if (!IsPlain(entry)) return false;
    const uint64_t first = offset + static_cast<uint64_t>(int64_t{entry.mask_offset});
    const uint64_t pattern = entry.slot_mask;
    if (pattern != 0 && !CanLoad(bounds, first, HighestBit(pattern) + 1)) return false;

    uint64_t tail_offset = 0;
    uint64_t tail_slots = 0;
    if (entry.shape == RowShape::kMaskAndTail) {
      const format::Run& run = heap().runs[entry.tail_run];
      tail_offset = offset + static_cast<uint64_t>(int64_t{run.offset});
      if (!ReadField(space.data, bounds, offset, run.count, tail_slots) ||
          (tail_slots != 0 && !CanLoad(bounds, tail_offset, tail_slots))) {
        return false;
      }
    }

    if (pattern != 0) Point(object.space(), first, pattern);
    if (tail_slots > job().piece_slots) {
      ShareSlots(job(), object.space(), tail_offset, tail_slots, kWidth);
    } else if (tail_slots > 2 * kSlotsInStep || (tail_slots != 0 && pattern != 0)) {
      tail = Work(object.space(), tail_offset, static_cast<uint32_t>(tail_slots));
    } else if (tail_slots != 0) {
      Point(object.space(), tail_offset, LowBits(tail_slots));
    }
    // Lanes may race to meet a row first. Then each follows its reference, which does no harm.
    if (job().rows_met[entry.row] == 0) new_row_ = entry.row;
    return true;
  }

  __device__ static bool ReadField(const std::byte* data, Bounds bounds, uint64_t object,
                                   const format::Field& field, uint64_t& value) {
    value = 0;
    if (field.width != 0) {
      const uint64_t at = object + static_cast<uint64_t>(int64_t{field.offset});
      if (!bounds.Holds(at, field.width)) return false;
      value = Load(data + at, field.width) >> field.shift;
      if (field.mask != 0) value &= field.mask;
    }
    value += static_cast<uint64_t>(field.addend);
    return true;
  }

  // The last space that starts at or below the address, or else the first. Every lane takes the
  // same number of turns, and with one space none.
  __device__ uint32_t NearestSpace(VmAddress address) const {
    uint32_t place = 0;
    for (uint32_t count = heap().space_count; count > 1; count -= count / 2) {
      if (address >= memory_.spaces[place + count / 2].sorted_base) place += count / 2;
    }
    return memory_.spaces[place].sorted_number;
  }

  __device__ Candidate LookUp(Slot raw) const {
    constexpr uint32_t kSettled = 1;
    if (!IsReference(memory_.encoding, raw)) return {Work::None(), kSettled};
    const VmAddress address = Decode(memory_.encoding, raw);
    const uint32_t number = NearestSpace(address);
    const FastSpace& space = memory_.spaces[number];
    const uint64_t offset = address - space.base;
    if (offset >= space.extent) {
      const bool ignored = job().ignores_outside && offset >= heap().spaces[number].size;
      return {Work::None(), ignored ? kSettled : 0};
    }
    if (!IsTyped(space)) return {{number, offset}, space.block_codes[offset >> space.block_shift]};
    if (space.stretches == nullptr) return {{number, offset}, kSettled};
    return {{number, offset}, space.stretches[offset >> format::kChunkShift].end};
  }

  // Moves a candidate to its object's start. False if it needs a second look.
  __device__ bool Settle(Candidate& candidate) const {
    if (candidate.code == 0) return false;
    if (!candidate.object.exists()) return true;
    const uint32_t number = candidate.object.space();
    const FastSpace& space = memory_.spaces[number];
    const uint64_t offset = candidate.object.offset();
    if (IsTyped(space)) return (offset & LowBits(space.granule_shift)) == 0;

    if (candidate.code >= kIrregularBlock) return false;
    const BlockClassView& block_class = heap().block_classes[candidate.code];
    const uint32_t block_size = 1U << space.block_shift;
    const uint32_t within = static_cast<uint32_t>(offset) & (block_size - 1);
    const uint32_t start = __umulhi(within, block_class.reciprocal) * block_class.regular_size;
    candidate.object = Work(number, offset - (within - start));
    candidate.leaf = block_class.description.scan == format::Scan::kNothing;
    return start + block_class.regular_size <= block_size &&
           (within == start || IsValidDisplacement(heap().spaces[number], within - start));
  }

  __device__ Slot LoadSlotAt(uint32_t index) const {
    return LoadAligned<Slot>(
        Global(memory_.spaces[first_.space()].data + first_.offset() + index * kWidth));
  }

  // Leaves a bit only in the marks that this lane was the first to set. No result is looked at in
  // the loop that asks for it, as the lane would wait there.
  __device__ void Claim(NarrowMark (&marks)[kSlotsInStep]) const {
    uint32_t before[kSlotsInStep] = {};
    if (job().test_first) {
      GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) {
        if (marks[i].bit != 0) before[i] = marks[i].Read();
      }
      GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) marks[i].bit &= ~before[i];
    }
    GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) {
      if (marks[i].bit != 0) before[i] = marks[i].Set();
    }
    GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) marks[i].bit &= ~before[i];
  }

  // Each loop starts all of its accesses before the next one waits for any.
  __device__ void ScanSomeSlots() {
    Slot raw[kSlotsInStep];
    uint64_t rest = pattern_;
    GCO_UNROLL for (Slot& slot : raw) {
      slot = rest != 0 ? LoadSlotAt(LowestBit(rest)) : 0;
      rest &= rest - 1;
    }
    Candidate found[kSlotsInStep];
    GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) found[i] = LookUp(raw[i]);

    uint64_t unusual = 0;
    GCO_UNROLL for (Candidate& candidate : found) {
      if (!Settle(candidate)) {
        unusual |= pattern_ & (0 - pattern_);
        candidate.object = Work::None();
      }
      pattern_ &= pattern_ - 1;
    }

    NarrowMark marks[kSlotsInStep];
    GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) {
      const Work object = found[i].object;
      marks[i] =
          NarrowMark::Of(memory_.spaces[object.exists() ? object.space() : 0], object.offset());
      if (!object.exists()) marks[i].bit = 0;
    }
    Claim(marks);
    GCO_UNROLL for (uint32_t i = 0; i < kSlotsInStep; ++i) {
      const Work object = found[i].object;
      const bool won = marks[i].bit != 0;
      if (won) CountWin(memory_.spaces[object.space()], object.offset());
      stack_.Push(won && !found[i].leaf ? object : Work::None());
    }
    LookAgain(unusual);
  }

  // At the slots that `unusual` picks, and at the keep-alive reference of a row just met.
  __device__ void LookAgain(uint64_t unusual) {
    while (__ballot_sync(kAllLanes, unusual != 0 || new_row_ != kNoRow) != 0) {
      VmAddress address = VmAddress::kNull;
      bool conservative = false;
      if (unusual != 0) {
        address = Decode(memory_.encoding, LoadSlotAt(LowestBit(unusual)));
        conservative = IsConservative(memory_.encoding);
        unusual &= unusual - 1;
      } else if (new_row_ != kNoRow) {
        job().rows_met[new_row_] = 1;
        address = heap().rows[new_row_].keep_alive;
        new_row_ = kNoRow;
      }
      SecondLook::Outcome outcome{Work::None()};
      if (address != VmAddress::kNull) outcome = SecondLook::At(block_, address, conservative);
      objects_ += outcome.objects;
      noted_ = noted_ || outcome.noted;
      stack_.Push(outcome.to_scan);
    }
  }

  FastBlockMemory& memory_;
  WarpStack stack_;
  Work first_{0, 0};      // where `pattern_` starts
  uint64_t pattern_ = 0;  // the slots that this lane has yet to scan
  uint32_t new_row_ = kNoRow;
  bool queue_is_dry_ = false;
};

template <FastKinds kKinds>
__device__ inline void RunFastLane(FastBlockMemory& memory) {
  if (memory.encoding.width == 4) {
    FastLane<kKinds, uint32_t>(memory).Run();
  } else {
    FastLane<kKinds, uint64_t>(memory).Run();
  }
}

// A block serves one job, so the choice of loop costs nothing, and one launch serves all tenants.
__device__ inline void FastBlock(const Schedule& schedule, FastBlockMemory& memory) {
  if (!BeginBlock(schedule, kFastKernel, memory.block)) return;
  const JobState& job = memory.block.job;
  if (threadIdx.x < job.heap.space_count) memory.spaces[threadIdx.x] = job.fast_spaces[threadIdx.x];
  if (threadIdx.x == kBlockThreads - 1) memory.encoding = job.heap.encodings[0];
  __syncthreads();
  if (job.fast_kinds == kFastTyped) {
    RunFastLane<kFastTyped>(memory);
  } else if (job.fast_kinds == kFastBlocks) {
    RunFastLane<kFastBlocks>(memory);
  } else {
    RunFastLane<kFastBoth>(memory);
  }
  EndBlock(kFastKernel, memory.block);
}

}  // namespace gcoffload::cuda
