#include "kernels/cuda/device_census.h"

#include "kernels/cuda/unit_set.h"
#include "kernels/model/census.h"

namespace gcoffload::cuda {
namespace {

Status Add(PageVector<format::Item>& items, const format::Item& item) {
  return items.Push(item) ? Status() : OutOfMemory("the census");
}

}  // namespace

Status DeviceCensus::Take(const Job& job, const JobState* remote_job, const MarkCopy& marks,
                          PageVector<format::Item>& items) {
  const HeapView& heap = job.model.view();
  if (heap.census.enabled == 0 || marks.changes().empty()) return {};
  CensusPass pass{.job = remote_job,
                  .counted = marks.counted(),
                  .match_capacity = tuning_.items_in_fetch,
                  .blocks = device_.info().resident_blocks[kFastKernel]};
  uint64_t sums_size = 0;
  GCO_RETURN_IF_ERROR(memory_.Arrange([&](Layout& layout) {
    for (uint32_t i = 0; i < heap.space_count; ++i) {
      const uint64_t regions = (heap.spaces[i].extent >> heap.census.region_shift) + 1;
      pass.region_bytes[i] = layout.Place<Counter>(regions);
    }
    pass.rows_seen = layout.Place<uint8_t>(heap.row_count);
    sums_size = layout.size();
    pass.match_count = layout.Place<Counter>(1);
    pass.matches = layout.Place<VmAddress>(pass.match_capacity);
  }));
  memory_.Poison();
  link_.Zero(memory_.get(), sums_size);
  GCO_RETURN_IF_ERROR(FetchMatches(job, pass, items));
  GCO_RETURN_IF_ERROR(FetchRegions(heap, pass, marks, items));
  return FetchRows(heap, pass, items);
}

// Runs passes until one has had room for all its matches.
Status DeviceCensus::FetchMatches(const Job& job, const CensusPass& pass,
                                  PageVector<format::Item>& items) {
  for (Counter count = pass.match_capacity + 1; count > pass.match_capacity;) {
    link_.Zero(pass.match_count, sizeof count);
    link_.LaunchCensus(pass);
    link_.Fetch(&count, pass.match_count, sizeof count);
    GCO_RETURN_IF_ERROR(link_.Finish());
    std::vector<VmAddress> matches(std::min<uint64_t>(count, pass.match_capacity));
    link_.Fetch(matches.data(), pass.matches, matches.size() * sizeof(VmAddress));
    GCO_RETURN_IF_ERROR(link_.Finish());
    for (const VmAddress object : matches) {
      GCO_RETURN_IF_ERROR(Add(items, {.object = object, .kind = format::ItemKind::kMatch}));
    }
    if (items.size() > job.ledger.max_items()) {
      return job.ledger.OverLimit();
    }
    GCO_RETURN_IF_ERROR(job.control.Poll());
  }
  return {};
}

// Of each space, those from its first changed chunk to its last.
Status DeviceCensus::FetchRegions(const HeapView& heap, const CensusPass& pass,
                                  const MarkCopy& marks, PageVector<format::Item>& items) {
  for (uint32_t number = 0; number < heap.space_count; ++number) {
    const auto changed =
        std::ranges::equal_range(marks.changes(), number, {}, &format::ChunkSheets::space);
    if (changed.empty()) continue;
    const SpaceView& space = heap.spaces[number];
    const uint32_t shift = heap.census.region_shift;
    const uint64_t first = BytesOfChunk(space, changed.front().chunk).begin >> shift;
    const uint64_t last = (BytesOfChunk(space, changed.back().chunk).end - 1) >> shift;
    std::vector<Counter> bytes(last - first + 1);
    link_.Fetch(bytes.data(), pass.region_bytes[number] + first, bytes.size() * sizeof(Counter));
    GCO_RETURN_IF_ERROR(link_.Finish());
    for (uint64_t i = 0; i < bytes.size(); ++i) {
      if (bytes[i] == 0) continue;
      GCO_RETURN_IF_ERROR(Add(items, LiveBytesItem(heap, space, first + i, bytes[i])));
    }
  }
  return {};
}

Status DeviceCensus::FetchRows(const HeapView& heap, const CensusPass& pass,
                               PageVector<format::Item>& items) {
  std::vector<uint8_t> seen(heap.row_count);
  link_.Fetch(seen.data(), pass.rows_seen, seen.size());
  GCO_RETURN_IF_ERROR(link_.Finish());
  for (uint32_t row = 0; row < seen.size(); ++row) {
    if (seen[row] != 0) GCO_RETURN_IF_ERROR(Add(items, RowSeenItem(row)));
  }
  return {};
}

}  // namespace gcoffload::cuda
