#include "kernels/cuda/device_job.h"

#include <bit>

#include "kernels/model/locate.h"

namespace gcoffload::cuda {
namespace {

// More than a lane can note in one step: for a root, its object and a keep-alive reference, and two
// for each slot, which may be an ephemeron's.
constexpr uint64_t kItemsInStep[kMarkKernels] = {3 + 2 * kSlotsInStep, 1 + kSlotsInStep};

constexpr uint64_t kMostGrowth = 64;

template <typename Visit>
void ForEachQueue(JobState& job, Visit visit) {
  for (Queue<Work>& queue : job.work) visit(queue);
  visit(job.ranges);
  visit(job.roots);
  visit(job.found);
}

uint64_t CapacityFor(uint64_t entries) { return std::bit_ceil(std::max<uint64_t>(entries, 2)); }

std::vector<Work> ToWork(const HeapView& heap, std::span<const VmAddress> objects) {
  std::vector<Work> work(objects.size());
  std::ranges::transform(objects, work.begin(), [&](VmAddress object) {
    const SpaceView* const space = FindSpace(heap, object);
    return Work(static_cast<uint32_t>(space - heap.spaces), object - space->base);
  });
  return work;
}

bool AddToFrontier(const HeapView& heap, Work work, Frontier& frontier) {
  const VmAddress address = heap.spaces[work.space()].base + work.offset();
  if (work.slots() == 0) return frontier.objects.Push(address);
  return frontier.ranges.Push({.first = address,
                               .count = work.slots(),
                               .pattern = 1,
                               .stride = heap.encodings[0].width,
                               .space = static_cast<uint8_t>(work.space())});
}

}  // namespace

uint32_t GridOf(const DeviceInfo& device, const Tuning& tuning, uint32_t kernel) {
  return std::max(device.resident_blocks[kernel] * tuning.occupancy_percent / 100, 1U);
}

void DeviceJob::SetCapacities(const Job& job) {
  const uint64_t bytes = job.model.committed_bytes();
  uint64_t most_warps = 0;
  uint64_t items_in_step = 0;
  for (uint32_t kernel = 0; kernel < kMarkKernels; ++kernel) {
    state_.most_blocks[kernel] = static_cast<uint32_t>(std::clamp<uint64_t>(
        (bytes >> 10) / tuning_.heap_kib_per_block, 1, GridOf(device_.info(), tuning_, kernel)));
    const uint64_t warps = uint64_t{state_.most_blocks[kernel]} * kWarpsInBlock;
    most_warps = std::max(most_warps, warps);
    items_in_step = std::max(items_in_step, warps * kLanes * kItemsInStep[kernel]);
  }
  // At the least, room for all that every warp can spill in two rounds.
  const uint64_t objects =
      std::max(bytes / tuning_.heap_bytes_per_entry, 4 * most_warps * kWarpStackEntries);
  const uint64_t ranges = std::max(objects / 32, 2 * most_warps * (kWarpRanges + kLanes));
  const Frontier& frontier = job.frontier;
  state_.work[kGeneralKernel].capacity = CapacityFor(frontier.size() + growth_ * objects);
  state_.work[kFastKernel].capacity =
      state_.fast_kinds == kNoFastKind ? CapacityFor(0) : state_.work[kGeneralKernel].capacity;
  state_.ranges.capacity = CapacityFor(frontier.ranges.size() + growth_ * ranges);
  state_.roots.capacity = CapacityFor(frontier.roots.size());
  state_.found_limit = std::min<uint64_t>(tuning_.items_in_fetch, items_in_step);
  state_.found.capacity = CapacityFor(state_.found_limit + items_in_step);
}

template <typename Entry>
void DeviceJob::Fill(Queue<Entry>& queue, std::span<const Entry> entries) {
  if (entries.empty()) return;
  queue.end = entries.size();
  const Counter tail = queue.end;
  link_.Send(&queue.cursors->tail, &tail, sizeof tail);
  link_.Send(queue.entries, entries.data(), entries.size_bytes());
}

Status DeviceJob::Start(const Job& job, const ModelCopy& model) {
  state_ = {.test_first = tuning_.test_first != 0,
            .piece_slots = tuning_.piece_slots,
            .strong = job.strong};
  model.Describe(state_);
  SetCapacities(job);
  uint64_t counters_size = 0;
  GCO_RETURN_IF_ERROR(memory_.Arrange([&](Layout& layout) {
    state_.tally = layout.Place<JobTally>(1);
    state_.rows_met = layout.Place<uint8_t>(state_.heap.row_count);
    state_.recent_targets = layout.Place<Counter>(kRecentTargets);
    ForEachQueue(state_, [&](auto& queue) { queue.cursors = layout.Place<Cursors>(1); });
    counters_size = layout.size();
    remote_ = layout.Place<JobState>(1);
    ForEachQueue(state_, [&]<typename Entry>(Queue<Entry>& queue) {
      queue.entries = layout.Place<Entry>(queue.capacity);
    });
  }));
  memory_.Poison();
  link_.Zero(memory_.get(), counters_size);
  Fill<Work>(state_.work[state_.first_kernel()], ToWork(job.model.view(), job.frontier.objects));
  Fill<SlotRange>(state_.ranges, job.frontier.ranges);
  Fill<format::Root>(state_.roots, job.frontier.roots);
  link_.Send(remote_, &state_, sizeof state_);
  return {};
}

template <typename Entry>
Status DeviceJob::Fetch(const Queue<Entry>& queue, PageVector<Entry>& entries) {
  if (queue.size() == 0) return {};
  if (!entries.Reserve(entries.size() + queue.size())) return OutOfMemory("the device's queues");
  for (uint64_t position = queue.begin, count = 0; position < queue.end; position += count) {
    count = std::min(queue.end - position, queue.capacity - position % queue.capacity);
    link_.Fetch(entries.end(), &queue.at(position), count * sizeof(Entry));
    entries.SetSize(entries.size() + count);
  }
  return link_.Finish();
}

Status DeviceJob::TakeReport(const JobState& report, const Job& job, Haul& haul) {
  state_ = report;
  if (state_.verdict == Verdict::kOverflowed) {
    growth_ = std::min(2 * growth_, kMostGrowth);
    return {Code::kResourceExhausted, "a queue on the device overflowed"};
  }
  if (state_.verdict == Verdict::kRunning || state_.verdict == Verdict::kDamaged) return {};
  // Repeats count here, so it is for the CPU to say whether the ledger is over its limit.
  if (haul.found.size() > job.ledger.max_items()) {
    return Status(Code::kResourceExhausted, "the device found more items than max-items")
        .For(Refusal::kMaxItems);
  }
  return Fetch(state_.found, haul.found);
}

Status DeviceJob::FetchRest(const Job& job, Haul& haul) {
  if (state_.verdict == Verdict::kNarrow) {
    PageVector<Work> work;
    for (const Queue<Work>& queue : state_.work) GCO_RETURN_IF_ERROR(Fetch(queue, work));
    for (const Work entry : work) {
      if (!AddToFrontier(job.model.view(), entry, haul.left)) return OutOfMemory("the frontier");
    }
    GCO_RETURN_IF_ERROR(Fetch(state_.ranges, haul.left.ranges));
    GCO_RETURN_IF_ERROR(Fetch(state_.roots, haul.left.roots));
  }
  link_.Fetch(&haul.tally, state_.tally, sizeof haul.tally);
  return link_.Finish();
}

}  // namespace gcoffload::cuda
