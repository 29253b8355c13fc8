#include "client/lib/session/growing_mapping.h"

#include <sys/mman.h>

#include <algorithm>
#include <cinttypes>

namespace gcoffload::client {

GrowingMapping::~GrowingMapping() {
  if (address_ != nullptr) munmap(address_, mapped_);
}

Status GrowingMapping::Create(uint64_t size, Segment& segment) {
  GCO_RETURN_IF_ERROR(Segment::CreateMemfd(size, segment));
  void* const address = mmap(nullptr, PageSize(), PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_NORESERVE, segment.writable.get(), 0);
  if (address == MAP_FAILED) return Status::FromErrno("cannot map shared memory");
  address_ = static_cast<std::byte*>(address);
  mapped_ = PageSize();
  size_ = size;
  madvise(address_, mapped_, MADV_DONTDUMP);
  return Populate(0, mapped_);
}

Status GrowingMapping::Populate(uint64_t offset, uint64_t size) {
  if (size == 0) return {};
  const uint64_t end = offset + size;
  if (end > size_) {
    return {Code::kResourceExhausted,
            "%" PRIu64 " bytes of tables, roots or marks are over the limit of %" PRIu64, end,
            size_};
  }
  if (end > mapped_) {
    const uint64_t wanted = std::min(RoundUp(end + end / 4, uint64_t{256} << 10), size_);
    void* const moved = mremap(address_, mapped_, wanted, MREMAP_MAYMOVE);
    if (moved == MAP_FAILED) return Status::FromErrno("cannot map %" PRIu64 " bytes", wanted);
    address_ = static_cast<std::byte*>(moved);
    mapped_ = wanted;
  }
  return gcoffload::Populate(address_ + offset, size);
}

void GrowingMapping::DiscardFrom(uint64_t offset) {
  offset = RoundUp(offset, PageSize());
  if (offset >= mapped_) return;
  madvise(address_ + offset, mapped_ - offset, MADV_REMOVE);
  munmap(address_ + offset, mapped_ - offset);
  mapped_ = offset;
}

}  // namespace gcoffload::client
