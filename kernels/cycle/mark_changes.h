// Which sheets of a tenant's bitmaps have gained marks, so that no step of a closure has to visit
// the others. Whoever sets a bit in the model's marks says so here: the owner for presets, and an
// engine before it asks the ledger for a round or returns. Naming too much only costs time.
#pragma once

#include "kernels/cycle/sheet_set.h"

namespace gcoffload {

class MarkChanges {
 public:
  [[nodiscard]] bool BeginCycle(std::span<const SpaceImage> spaces) {
    return in_round_.Cover(spaces) && in_closure_.Cover(spaces);
  }
  [[nodiscard]] bool Follow(std::span<const SpaceImage> spaces) {
    return in_round_.Extend(spaces) && in_closure_.Extend(spaces);
  }
  void EndRound() { in_round_.Clear(); }
  void EndClosure() {
    in_round_.Clear();
    in_closure_.Clear();
  }

  // From any thread.
  void Add(const format::ChunkSheets& changed) {
    in_closure_.Add(changed);
    in_round_.Add(changed);
  }
  void AddObject(uint32_t space, uint64_t offset) {
    Add({space, static_cast<uint32_t>(offset >> format::kChunkShift), SheetBit(offset)});
  }
  void AddSpace(uint32_t space, const SpaceImage& image) {
    ForEachWholeChunk(space, image, [&](const format::ChunkSheets& chunk) { Add(chunk); });
  }

  // Since the last closure ended, and so with this one's presets.
  const SheetSet& in_closure() const { return in_closure_; }
  // Since the ledger last looked for ephemerons that have come alive.
  const SheetSet& in_round() const { return in_round_; }

 private:
  SheetSet in_round_;
  SheetSet in_closure_;
};

inline bool HasPublishedMarks(std::span<const SpaceImage> spaces) {
  return std::ranges::any_of(spaces, [](auto& image) { return image.published != nullptr; });
}

// Copies one chunk's sheets to where the tenant reads them.
inline void PublishSheets(std::span<const SpaceImage> spaces, const format::ChunkSheets& chunk) {
  const SpaceImage& image = spaces[chunk.space];
  ForEachSheetRun(image.space, chunk, [&](uint64_t first, uint64_t count) {
    std::copy_n(image.marks + first, count, image.published + first);
  });
}

}  // namespace gcoffload
