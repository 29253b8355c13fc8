// A heap's description and bytes, as arrays in this process. It is where the engines' model and
// the reference marker both start, and all that they have in common.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "shm/format.h"

namespace gcoffload {

struct SpaceImage {
  format::Space space;  // the Tables and segment offsets in it are not used
  const std::byte* data;
  std::span<const format::Chunk> chunks;
  std::span<const format::Block> blocks;
  uint64_t* marks;  // MarkWordsInChunk words for each of `chunks`
  // In the daemon, the same words of the exchange segment. They are only for writing.
  uint64_t* published = nullptr;
  bool packed_blocks = false;  // as in a tables segment: none for uncommitted chunks
};

// The arrays of spaces, ranges and chunks must be this process's own memory, which no tenant can
// change. The model copies the others before it checks them.
struct HeapImage {
  format::Policy outside = format::Policy::kError;
  uint64_t model_revision = 0;
  std::span<const SpaceImage> spaces;
  std::span<const format::Range> ranges;
  std::span<const format::Encoding> encodings;
  std::span<const format::Row> rows;
  std::span<const format::Run> runs;
  std::span<const format::BlockClass> block_classes;
  format::Census census{};
  uint64_t model_lineage = 0;  // as in format::Description
  std::span<const uint32_t> changed_rows;
  bool concurrent = false;
};

// Calls visit(first, end) for each stretch of consecutive committed chunks.
template <typename Visit>
void ForEachStretch(std::span<const format::Chunk> chunks, Visit visit) {
  for (uint32_t first = 0; first < chunks.size();) {
    uint32_t end = first;
    while (end < chunks.size() && chunks[end].committed != 0) ++end;
    if (end > first) visit(first, end);
    first = end + 1;
  }
}

inline uint64_t CommittedBytes(const SpaceImage& image) {
  uint64_t bytes = 0;
  ForEachStretch(image.chunks, [&](uint64_t first, uint64_t end) {
    bytes += std::min(end * format::kChunkSize, image.space.size) - first * format::kChunkSize;
  });
  return bytes;
}

// Calls visit(first word, word count) for the marks of each stretch.
template <typename Visit>
void ForEachCommittedMarks(const SpaceImage& image, Visit visit) {
  const uint64_t words = format::MarkWordsInChunk(image.space);
  ForEachStretch(image.chunks, [&](uint32_t first, uint32_t end) {
    visit(first * words, (end - first) * words);
  });
}

// Calls visit(first block, block count) for each stretch, as far as a table of `blocks` reaches.
template <typename Visit>
void ForEachCommittedBlocks(const SpaceImage& image, uint64_t blocks, Visit visit) {
  const uint64_t in_chunk = format::kChunkSize >> image.space.block_shift;
  ForEachStretch(image.chunks, [&](uint64_t first, uint64_t end) {
    const uint64_t stop = std::min(end * in_chunk, blocks);
    if (first * in_chunk < stop) visit(first * in_chunk, stop - first * in_chunk);
  });
}

inline void ClearMarks(const SpaceImage& image) {
  ForEachCommittedMarks(
      image, [&](uint64_t first, uint64_t count) { std::fill_n(image.marks + first, count, 0); });
}

}  // namespace gcoffload
