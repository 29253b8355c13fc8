// A large array of which only a few parts are used. The rest reads as zero and takes no memory.
#pragma once

#include "shm/pages.h"

namespace gcoffload {

template <typename T>
class SparseArray {
 public:
  // The caller has zeroed the parts that it used before. False when out of address space.
  [[nodiscard]] bool Reserve(size_t count) {
    const uint64_t bytes = count * sizeof(T);
    if (bytes <= pages_.size() && pages_.size() <= 8 * bytes + format::kChunkSize) return true;
    pages_ = bytes == 0 ? Pages() : Pages::Map(bytes + bytes / 2);
    if (pages_) madvise(pages_.get(), pages_.size(), MADV_NOHUGEPAGE);
    return bytes <= pages_.size();
  }

  T* data() const { return pages_.get<T>(); }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  Pages pages_;
};

}  // namespace gcoffload
