// Copies memory and leaves its untouched pages untouched, at the source and at the destination.
// Nothing here calls malloc.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstring>

#include "shm/format.h"
#include "shm/segment.h"

namespace gcoffload {

class TouchedPages {
 public:
  static constexpr size_t kMostInChunk = format::kChunkSize / 4096;
  using Set = std::bitset<kMostInChunk>;

  // For anonymous memory.
  TouchedPages() = default;
  // For a mapping, shared or private, that would have the start of `file` at `origin`.
  TouchedPages(const Descriptor& file, uintptr_t origin)
      : file_(file.Intact() ? file.get() : kLostFile), origin_(origin) {}

  // Of a chunk or less. The pages left out read as zero. Where the kernel will not say, it looks.
  Set Find(const std::byte* begin, uint64_t size) {
    const uint64_t page = PageSize();
    const auto address = reinterpret_cast<uintptr_t>(begin);
    const auto bytes = static_cast<ssize_t>(size / page * sizeof entries_[0]);
    if (pread(page_map_.get(), entries_.data(), bytes,
              static_cast<off_t>(address / page * sizeof entries_[0])) != bytes) {
      entries_.fill(kPresent);
    }
    Set touched;
    for (uint64_t i = 0; i < size / page; ++i) {
      const std::byte* const at = begin + i * page;
      // A page that was only read is present too, as the kernel's one page of zeros.
      touched[i] = (entries_[i] & (kExclusive | kSwapped)) != 0 ||
                   (((entries_[i] & kPresent) != 0 || IsInFile(address + i * page)) &&
                    (*at != std::byte{0} || std::memcmp(at, at + 1, page - 1) != 0));
    }
    return touched;
  }

  // Has the kernel do what a write to each page would.
  static Status Touch(const Set& pages, std::byte* begin) {
    return ForEachRun(pages,
                      [&](uint64_t at, uint64_t size) { return Populate(begin + at, size); });
  }

  static Status Copy(const Set& pages, const std::byte* from, std::byte* to) {
    return ForEachRun(pages, [&](uint64_t at, uint64_t size) -> Status {
      GCO_RETURN_IF_ERROR(Populate(to + at, size));
      std::memcpy(to + at, from + at, size);
      return {};
    });
  }

 private:
  template <typename Visit>
  static Status ForEachRun(const Set& pages, Visit visit) {
    for (size_t first = 0, end = 0; first < pages.size(); first = ++end) {
      while (end < pages.size() && pages[end]) ++end;
      if (end != first) GCO_RETURN_IF_ERROR(visit(first * PageSize(), (end - first) * PageSize()));
    }
    return {};
  }

  static constexpr int kNoFile = -1;
  static constexpr int kLostFile = -2;
  static constexpr uint64_t kExclusive = uint64_t{1} << 56;
  static constexpr uint64_t kSwapped = uint64_t{1} << 62;
  static constexpr uint64_t kPresent = uint64_t{1} << 63;

  // Reading a hole would fill it.
  bool IsInFile(uintptr_t address) {
    if (file_ < 0) return file_ == kLostFile;
    const auto offset = static_cast<off_t>(address - origin_);
    if (offset < asked_ || offset > next_data_) {
      asked_ = offset;
      next_data_ = lseek(file_, offset, SEEK_DATA);
      if (next_data_ < 0) next_data_ = errno == ENXIO ? INT64_MAX : offset;
    }
    return offset == next_data_;
  }

  const Descriptor page_map_{open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)};
  std::array<uint64_t, kMostInChunk> entries_{};
  int file_ = kNoFile;
  uintptr_t origin_ = 0;
  off_t asked_ = 0;
  off_t next_data_ = -1;
};

}  // namespace gcoffload
