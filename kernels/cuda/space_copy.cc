#include "kernels/cuda/space_copy.h"

namespace gcoffload::cuda {

static_assert(PinnedRange::kPiece == format::kChunkSize);

constexpr uint64_t kAllUnits = ~uint64_t{0};

Status SpaceCopy::Plan(const HeapView& heap, const SpaceView& space, const SpaceImage& image) {
  tracks_writes_ = (space.flags & format::kTracksWrites) != 0;
  if (space.extent >= Work::kOffsetLimit) {
    return {Code::kResourceExhausted, "a space on a GPU must end within 1 TiB of its base"};
  }
  GCO_RETURN_IF_ERROR(bytes_.Cover(std::min(size_, Work::kOffsetLimit)));
  pins_.Cover(host_, std::min(size_, image.chunks.size() * format::kChunkSize));
  for (uint64_t chunk = 0; chunk < image.chunks.size(); ++chunk) {
    pins_.Follow(chunk, image.chunks[chunk].generation);
  }
  chunks_.resize(DivideRoundingUp(space.extent, format::kChunkSize));
  for (uint64_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    PlanChunk(heap, space, chunk, image.chunks[chunk]);
  }
  next_group_ = 0;
  return bytes_.Charge();
}

void SpaceCopy::PlanChunk(const HeapView& heap, const SpaceView& space, uint64_t number,
                          const format::Chunk& now) {
  std::unique_ptr<Chunk>& chunk = chunks_[number];
  const Bounds bytes = BytesOfChunk(space, number);
  if (chunk != nullptr && (now.committed != chunk->described.committed ||
                           now.generation != chunk->described.generation)) {
    ForEachGroup(bytes, [&](uint64_t group, uint64_t units) { Drop(group, units); });
    chunk = nullptr;
  }
  if (now.committed == 0) return;
  if (chunk == nullptr) chunk = std::make_unique<Chunk>(Chunk{now});
  bytes_.Want(bytes);

  chunk->needed = {};
  if (space.kind == format::SpaceKind::kBlocks) {
    const Bounds blocks = BlocksOf(space, bytes);
    for (uint64_t first = blocks.begin, end = 0; first < blocks.end; first = end + 1) {
      for (end = first; end < blocks.end && IsScanned(heap, space, end);) ++end;
      if (end > first) Need({BytesOfBlock(space, first).begin, BytesOfBlock(space, end - 1).end});
    }
  } else {
    Need(bytes);
  }
  if (chunk->needed != UnitSet{} && tuning_.pin != 0) pins_.Want(number);
}

void SpaceCopy::Need(Bounds bytes) {
  ForEachGroup(bytes, [&](uint64_t group, uint64_t units) {
    chunks_[group / kGroupsInChunk]->needed[group % kGroupsInChunk] |= units;
    next_group_ = std::min(next_group_, group);
  });
}

void SpaceCopy::Drop(uint64_t group, uint64_t units) {
  uint64_t& current = chunks_[group / kGroupsInChunk]->current[group % kGroupsInChunk];
  units &= current;
  if (units == 0) return;
  current &= ~units;
  next_group_ = std::min(next_group_, group);
  for (; device_.info().wants_poison && units != 0; units &= units - 1) {
    device_.Poison(data() + group * kGroup + LowestBit(units) * kUnit, kUnit);
  }
}

void SpaceCopy::Invalidate(const SpaceWrites& writes) {
  const auto drop = [&](uint64_t number, const UnitSet& units) {
    if (number >= chunks_.size() || chunks_[number] == nullptr) return;
    for (uint64_t group = 0; group < kGroupsInChunk; ++group) {
      Drop(number * kGroupsInChunk + group, units[group]);
    }
  };
  for (const SpaceWrites::Chunk& chunk : writes.chunks) drop(chunk.number, chunk.units);
  if (!writes.everywhere) return;
  UnitSet all;
  all.fill(kAllUnits);
  for (uint64_t number = 0; number < chunks_.size(); ++number) drop(number, all);
}

// Nothing names the writes to a block that is not scanned, so its copy is never known to be good.
void SpaceCopy::Require(const HeapView& heap, const SpaceView& space, Bounds bytes) {
  for (uint64_t block = bytes.begin >> space.block_shift; block << space.block_shift < bytes.end;
       ++block) {
    if (IsScanned(heap, space, block)) continue;
    const Bounds whole = BytesOfBlock(space, block);
    const Bounds part{std::max(whole.begin, bytes.begin), std::min(whole.end, bytes.end)};
    Need(part);
    ForEachGroup(part, [&](uint64_t group, uint64_t units) { Drop(group, units); });
  }
}

// Sends the whole groups that follow each other from `group` on, or else what that one lacks.
// Returns how many groups that covered.
uint64_t SpaceCopy::UploadRun(Link& link, Chunk& chunk, uint64_t group) {
  const auto missing = [&](uint64_t index) { return chunk.needed[index] & ~chunk.current[index]; };
  const uint64_t first = group % kGroupsInChunk;
  if (missing(first) == 0) return 1;
  const uint64_t offset = group * kGroup;
  const std::byte* const mapped = pins_.Mapped(offset);
  uint64_t end = first;
  while (mapped != nullptr && end < kGroupsInChunk && missing(end) == kAllUnits) ++end;
  if ((end - first) * kGroup >= uint64_t{tuning_.shortest_copy_kib} << 10) {
    link.SendPinned(data() + offset, host_ + offset, (end - first) * kGroup);
    std::fill(chunk.current.begin() + first, chunk.current.begin() + end, kAllUnits);
    return end - first;
  }
  link.SendUnits(data() + offset, host_ + offset, mapped, missing(first));
  chunk.current[first] |= chunk.needed[first];
  return 1;
}

Status SpaceCopy::UploadSome(Link& link) {
  while (!complete() && !link.slice_is_full()) {
    const uint64_t number = next_group_ / kGroupsInChunk;
    if (chunks_[number] == nullptr) {
      next_group_ = (number + 1) * kGroupsInChunk;
      continue;
    }
    // A block that is not scanned is not read, and so needs no memory.
    if (chunks_[number]->needed[next_group_ % kGroupsInChunk] != 0) {
      GCO_RETURN_IF_ERROR(bytes_.Back(number));
    }
    next_group_ += UploadRun(link, *chunks_[number], next_group_);
  }
  return {};
}

}  // namespace gcoffload::cuda
