// Owned address space, for memory that must never move and never come from malloc.
#pragma once

#include <sys/mman.h>

#include <utility>

#include "shm/segment.h"

namespace gcoffload {

class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages() {
    if (address_ != nullptr) munmap(address_, size_);
  }

  // Writable, aligned for huge pages, and free until touched. Empty on failure, with errno set.
  static Pages Map(uint64_t size, int sharing = MAP_PRIVATE, int descriptor = -1,
                   uint64_t offset = 0) {
    Pages pages;
    pages.address_ = ReserveAddresses(size);
    pages.size_ = size;
    if (pages && !MapAt(pages.address_, size, sharing, descriptor, offset)) return {};
    return pages;
  }

  // Takes the result of mmap or mremap.
  static Pages Own(void* address, uint64_t size) {
    Pages pages;
    pages.address_ = address != MAP_FAILED ? static_cast<std::byte*>(address) : nullptr;
    pages.size_ = size;
    return pages;
  }

  // Replaces whatever is there.
  static bool MapAt(void* address, uint64_t size, int sharing = MAP_PRIVATE, int descriptor = -1,
                    uint64_t offset = 0, int protection = PROT_READ | PROT_WRITE) {
    const int flags = sharing | MAP_FIXED | MAP_NORESERVE | (descriptor < 0 ? MAP_ANONYMOUS : 0);
    return mmap(address, size, protection, flags, descriptor, static_cast<off_t>(offset)) !=
           MAP_FAILED;
  }

  // Replaces what is at `target` in one step, as other threads see it, and gives up ownership.
  bool MoveOver(void* target) {
    if (mremap(address_, size_, size_, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) {
      return false;
    }
    address_ = nullptr;
    return true;
  }

  // For pages that the caller has moved.
  void Release() { address_ = nullptr; }

  explicit operator bool() const { return address_ != nullptr; }
  uint64_t size() const { return address_ == nullptr ? 0 : size_; }
  template <typename T = std::byte>
  T* get() const {
    return reinterpret_cast<T*>(address_);
  }

 private:
  std::byte* address_ = nullptr;
  uint64_t size_ = 0;
};

}  // namespace gcoffload
