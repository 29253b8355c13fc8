#include "client/lib/session/exchange_segment.h"

#include <atomic>
#include <bit>

#include "kernels/cpu/cpu_tracer.h"
#include "kernels/cycle/sheet_set.h"

namespace gcoffload::client {
namespace {

// Sparse. It bounds the spaces, up to their last committed chunks, at about a terabyte.
constexpr uint64_t kSize = uint64_t{32} << 30;
constexpr uint64_t kFirstMarks = 512 << 10;
static_assert(Raw(ExchangeSegment::kList) + ExchangeSegment::kListCapacity * sizeof(format::Item) <=
              kFirstMarks);

}  // namespace

Status ExchangeSegment::Create(Segment& segment) { return mapping_.Create(kSize, segment); }

Status ExchangeSegment::LayOut(const HeapImage& heap) {
  if (!has_list_) {
    GCO_RETURN_IF_ERROR(mapping_.Populate(Raw(kList), kListCapacity * sizeof(format::Item)));
    has_list_ = true;
  }
  const std::span<const SpaceImage> spaces = heap.spaces;
  space_count_ = spaces.size();
  committed_chunks_ = 0;
  uint64_t end = kFirstMarks;
  Status status;
  for (size_t i = 0; i < spaces.size(); ++i) {
    SpaceImage& image = spaces_[i] = spaces[i];
    if (!chunks_[i].Assign(image.chunks)) return OutOfMemory("the chunk table");
    image.chunks = chunks_[i];
    while (!heap.concurrent && !image.chunks.empty() && image.chunks.back().committed == 0) {
      image.chunks = image.chunks.first(image.chunks.size() - 1);
    }
    image.space.marks = SegmentOffset{end};
    ForEachCommittedMarks(image, [&](uint64_t first, uint64_t count) {
      if (status.ok()) status = mapping_.Populate(end + first * 8, count * 8);
    });
    committed_chunks_ += DivideRoundingUp(CommittedBytes(image), format::kChunkSize);
    // Doubling keeps later spaces' marks from moving to fresh pages whenever this one grows.
    end += RoundUp(std::bit_ceil(image.chunks.size()) * format::MarkWordsInChunk(image.space) * 8,
                   PageSize());
  }
  GCO_RETURN_IF_ERROR(status);
  changes_ = SegmentOffset{end};
  return mapping_.Populate(end, committed_chunks_ * sizeof(format::ChunkSheets));
}

// Relaxed: the word guards nothing.
uint64_t ExchangeSegment::progress() const {
  return std::atomic_ref(mapping_.At<format::ExchangeHeader>({})->progress)
      .load(std::memory_order_relaxed);
}

// Relaxed: the answer to the closure orders all that follows.
void ExchangeSegment::SetCancel(bool cancel) const {
  std::atomic_ref(mapping_.At<format::ExchangeHeader>({})->cancel)
      .store(cancel ? 1 : 0, std::memory_order_relaxed);
}

void ExchangeSegment::SendPresets(uint32_t space_mask) const {
  for (size_t i = 0; i < space_count_; ++i) {
    if ((space_mask >> i & 1) == 0) continue;
    ForEachCommittedMarks(spaces_[i], [&](uint64_t first, uint64_t count) {
      std::copy_n(spaces_[i].marks + first, count, MarksOf(spaces_[i]) + first);
    });
  }
}

bool ExchangeSegment::ReadChanges(uint64_t chunks) {
  return chunks <= committed_chunks_ &&
         changed_.Assign({mapping_.At<format::ChunkSheets>(changes_), chunks}) &&
         std::ranges::all_of(changed_, [&](const format::ChunkSheets& chunk) {
           return chunk.space < space_count_ && chunk.chunk < spaces_[chunk.space].chunks.size() &&
                  spaces_[chunk.space].chunks[chunk.chunk].committed != 0;
         });
}

void ExchangeSegment::Commit(Gang& gang) const {
  gang.ForEach(changed_.size(), IsWorthMovingInParallel(changed_.size()), {}, [&](size_t i) {
    const SpaceImage& image = spaces_[changed_[i].space];
    ForEachSheetRun(image.space, changed_[i], [&](uint64_t first, uint64_t count) {
      std::copy_n(MarksOf(image) + first, count, image.marks + first);
    });
  });
}

}  // namespace gcoffload::client
