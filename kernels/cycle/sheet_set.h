// A set of parts of a heap's mark bitmaps. Emptying or listing it costs by what it holds.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "shm/heap_image.h"
#include "shm/page_vector.h"

namespace gcoffload {

// Calls visit(first word, word count) for each run of sheets of a chunk, within its space's bitmap.
template <typename Visit>
void ForEachSheetRun(const format::Space& space, const format::ChunkSheets& chunk, Visit visit) {
  const uint64_t words = format::MarkWordsInChunk(space);
  for (uint64_t rest = chunk.sheets; rest != 0; rest &= rest + (rest & -rest)) {
    const uint64_t first = std::countr_zero(rest);
    const uint64_t end = first + std::countr_one(rest >> first);
    // With large granules several sheets share a word.
    const uint64_t first_word = first * words / format::kSheetsInChunk;
    visit(chunk.chunk * words + first_word,
          DivideRoundingUp(end * words, format::kSheetsInChunk) - first_word);
  }
}

// Calls visit(ChunkSheets) with all the sheets of each committed chunk.
template <typename Visit>
void ForEachWholeChunk(uint32_t space, const SpaceImage& image, Visit visit) {
  for (uint32_t chunk = 0; chunk < image.chunks.size(); ++chunk) {
    if (image.chunks[chunk].committed != 0) visit(format::ChunkSheets{space, chunk, ~uint64_t{0}});
  }
}

// The sheet with the mark of the byte at `offset` in a space, as a bit of its chunk's mask.
constexpr uint64_t SheetBit(uint64_t offset) {
  return uint64_t{1} << (offset >> format::kSheetShift) % format::kSheetsInChunk;
}

// Any number of threads may add and test at once. All is relaxed: a stale test only repeats an Add,
// and whoever lists or empties the set has joined the adders first.
class SheetSet {
 public:
  // Empties it, and makes room for these spaces. False when out of memory.
  [[nodiscard]] bool Cover(std::span<const SpaceImage> spaces) {
    Clear();
    size_t chunks = 0;
    for (size_t space = 0; space < spaces.size(); ++space) {
      first_chunk_[space] = chunks;
      chunks += spaces[space].chunks.size();
    }
    return masks_.Reserve(chunks) && members_.Reserve(chunks);
  }

  // Keeps its members, for spaces that have grown. With `only_committed`, it drops the others.
  [[nodiscard]] bool Extend(std::span<const SpaceImage> spaces, bool only_committed = true) {
    PageVector<format::ChunkSheets> kept;
    for (size_t i = 0; i < size(); ++i) {
      if (!kept.Push((*this)[i])) return false;
    }
    if (!Cover(spaces)) return false;
    for (const format::ChunkSheets& chunk : kept) {
      if (!only_committed || spaces[chunk.space].chunks[chunk.chunk].committed != 0) Add(chunk);
    }
    return true;
  }

  // A mask of sheets for each chunk of the space, for a loop to test before it calls Add.
  const uint64_t* masks(uint32_t space) const { return masks_.data() + first_chunk_[space]; }

  // The chunk must be committed, and `added.sheets` not 0.
  void Add(const format::ChunkSheets& added) {
    const std::atomic_ref mask(masks_[first_chunk_[added.space] + added.chunk]);
    if ((~mask.load(std::memory_order_relaxed) & added.sheets) == 0) return;
    if (mask.fetch_or(added.sheets, std::memory_order_relaxed) != 0) return;
    members_[size_.fetch_add(1, std::memory_order_relaxed)] = {added.space, added.chunk};
  }
  // Of a set that covers the same spaces.
  void AddAll(const SheetSet& other) {
    for (size_t i = 0; i < other.size(); ++i) Add(other[i]);
  }

  // The chunks that have a sheet in the set, in no particular order.
  size_t size() const { return size_.load(std::memory_order_relaxed); }
  format::ChunkSheets operator[](size_t index) const {
    const auto [space, chunk] = members_[index];
    return {space, chunk, masks(space)[chunk]};
  }

  void Clear() {
    for (const auto [space, chunk] : std::span(members_.data(), size())) {
      masks_[first_chunk_[space] + chunk] = 0;
    }
    size_.store(0, std::memory_order_relaxed);
  }

 private:
  struct Member {
    uint32_t space;
    uint32_t chunk;
  };

  std::array<size_t, format::kMaxSpaces> first_chunk_{};
  PageVector<uint64_t> masks_;  // zero throughout its capacity, but for the members
  PageVector<Member> members_;
  std::atomic<size_t> size_ = 0;
};

}  // namespace gcoffload
