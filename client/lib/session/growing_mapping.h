// The start of a large sparse memfd, mapped only as far as it is used, so that a small heap needs
// little address space. Growing may move it. Nothing here calls malloc.
#pragma once

#include "shm/segment.h"

namespace gcoffload::client {

class GrowingMapping {
 public:
  GrowingMapping() = default;
  GrowingMapping(const GrowingMapping&) = delete;
  GrowingMapping& operator=(const GrowingMapping&) = delete;
  ~GrowingMapping();

  // Its first page is usable at once. `segment` need not be kept.
  Status Create(uint64_t size, Segment& segment);

  // Makes these bytes usable, so that a lack of memory is an error here and no SIGBUS later.
  Status Populate(uint64_t offset, uint64_t size);
  // Gives back the pages from `offset` on.
  void DiscardFrom(uint64_t offset);

  template <typename T>
  T* At(SegmentOffset offset) const {
    return reinterpret_cast<T*>(address_ + Raw(offset));
  }

 private:
  std::byte* address_ = nullptr;
  uint64_t mapped_ = 0;
  uint64_t size_ = 0;
};

}  // namespace gcoffload::client
