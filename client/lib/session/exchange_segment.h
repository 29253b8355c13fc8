// What the daemon tells the VM through shared memory: its progress, one list, the marks, and which
// sheets of those the last closure has changed. The VM reads the last three only right after a
// successful answer.
#pragma once

#include <array>
#include <optional>

#include "client/lib/session/growing_mapping.h"
#include "kernels/cpu/gang.h"
#include "shm/heap_image.h"
#include "shm/page_vector.h"

namespace gcoffload::client {

class ExchangeSegment {
 public:
  static constexpr SegmentOffset kList{4096};
  static constexpr uint64_t kListCapacity = 8192;

  Status Create(Segment& segment);

  // Finds room for the list, and for the marks of the heap's spaces.
  Status LayOut(const HeapImage& heap);
  // With their places here, and their chunks as they were then. Those at the end that are not
  // committed are left out, unless the cycle is concurrent: then no space may shrink.
  std::span<const SpaceImage> spaces() const { return {spaces_.data(), space_count_}; }
  SegmentOffset changes() const { return changes_; }

  uint64_t progress() const;
  void SetCancel(bool cancel) const;
  // Nothing if that many do not fit.
  template <typename Entry>
  std::optional<std::span<const Entry>> List(uint64_t count) const {
    if (count > kListCapacity * sizeof(format::Item) / sizeof(Entry)) return std::nullopt;
    return std::span(mapping_.At<const Entry>(kList), count);
  }

  void SendPresets(uint32_t space_mask) const;

  // Reads which sheets a closure has changed. False if they are not this cycle's, or when out of
  // memory.
  [[nodiscard]] bool ReadChanges(uint64_t chunks);
  // Copies those into the VM's marks.
  void Commit(Gang& gang) const;

 private:
  uint64_t* MarksOf(const SpaceImage& image) const {
    return mapping_.At<uint64_t>(image.space.marks);
  }

  GrowingMapping mapping_;
  bool has_list_ = false;
  std::array<SpaceImage, format::kMaxSpaces> spaces_;
  std::array<PageVector<format::Chunk>, format::kMaxSpaces> chunks_;
  size_t space_count_ = 0;
  SegmentOffset changes_{};
  uint64_t committed_chunks_ = 0;
  PageVector<format::ChunkSheets> changed_;
};

}  // namespace gcoffload::client
