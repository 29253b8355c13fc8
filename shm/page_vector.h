// A growable array on pages of its own. Everything that may run inside a VM's pause uses this,
// because a suspended thread may hold malloc's lock. Growth can fail, and says so.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "shm/format.h"
#include "shm/status.h"

namespace gcoffload {

inline Status OutOfMemory(const char* what) {
  return {Code::kResourceExhausted, "out of memory for %s", what};
}

template <typename T>
class PageVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  PageVector() = default;
  PageVector(PageVector&& other) noexcept { swap(other); }
  PageVector& operator=(PageVector&& other) noexcept {
    swap(other);
    return *this;
  }
  ~PageVector() {
    if (data_ != nullptr) munmap(data_, bytes_);
  }

  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  size_t capacity() const { return bytes_ / kItemSize; }

  void swap(PageVector& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(bytes_, other.bytes_);
  }

  [[nodiscard]] bool Reserve(size_t count) { return count <= capacity() || Grow(count); }

  // Up to the capacity. Elements keep whatever bytes they have; fresh pages are zero.
  void SetSize(size_t count) { size_ = count; }
  void Clear() { size_ = 0; }

  // New elements are zero.
  [[nodiscard]] bool Resize(size_t count) {
    const bool fresh = count > capacity();
    if (!Reserve(count)) return false;
    if (!fresh && count > size_)
      std::memset(static_cast<void*>(end()), 0, (count - size_) * kItemSize);
    size_ = count;
    return true;
  }

  [[nodiscard]] bool Push(const T& value) {
    if (!Reserve(size_ + 1)) return false;
    data_[size_++] = value;
    return true;
  }
  T Pop() { return data_[--size_]; }

  [[nodiscard]] bool Append(std::span<const T> values) {
    if (!Reserve(size_ + values.size())) return false;
    size_ = std::copy(values.begin(), values.end(), end()) - data_;
    return true;
  }
  [[nodiscard]] bool Assign(std::span<const T> values) {
    Clear();
    return Append(values);
  }

  // Keeps the order, and calls `erase` once for each element.
  template <typename Predicate>
  void EraseIf(Predicate erase) {
    size_ = std::remove_if(begin(), end(), erase) - data_;
  }

  // Empties it, and gives its pages back if they are more than `keep_bytes`.
  void Trim(size_t keep_bytes = kSmall) {
    if (bytes_ > keep_bytes) PageVector().swap(*this);
    Clear();
  }

  // Empties it. The pages stay if at least a quarter of them were in use, as they likely will be
  // again, and fetching them anew costs more than filling them.
  void Recycle(size_t used) { Trim(std::max(4 * used * kItemSize, kSmall)); }

 private:
  static constexpr size_t kSmall = size_t{256} << 10;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): items may be pointers
  static constexpr size_t kItemSize = sizeof(T);

  [[gnu::noinline]] bool Grow(size_t count) {
    if (count > format::kAddressLimit / kItemSize) return false;
    size_t bytes = std::max(count * kItemSize, 2 * bytes_);
    bytes = RoundUp(bytes, bytes >= format::kChunkSize ? format::kChunkSize : size_t{16} << 10);
    void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return false;
    if (bytes >= format::kChunkSize) madvise(pages, bytes, MADV_HUGEPAGE);
    PageVector larger;
    larger.data_ = static_cast<T*>(pages);
    larger.bytes_ = bytes;
    larger.size_ = std::copy(begin(), end(), larger.data_) - larger.data_;
    swap(larger);
    return true;
  }

  T* data_ = nullptr;
  size_t size_ = 0;
  size_t bytes_ = 0;
};

}  // namespace gcoffload
