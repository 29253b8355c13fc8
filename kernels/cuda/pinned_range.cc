#include "kernels/cuda/pinned_range.h"

#include <algorithm>

namespace gcoffload::cuda {

bool RetiredPins::UnpinOne() {
  if (hosts_.empty()) return false;
  device_.Unregister(hosts_.back());
  hosts_.pop_back();
  return true;
}

void PinnedRange::Cover(const void* host, uint64_t size) {
  if (host != host_) {
    RetireAll();
    // Pieces that shared a page could not both be pinned, and the move kernel needs alignment.
    refused_ = host == nullptr || reinterpret_cast<uintptr_t>(host) % 4096 != 0;
  } else if (size != size_) {
    for (uint64_t piece = std::min(size, size_) / kPiece; piece < pieces_.size(); ++piece) {
      Retire(piece);
    }
  }
  host_ = static_cast<const std::byte*>(host);
  size_ = size;
  pieces_.resize(DivideRoundingUp(size, kPiece));
  for (uint64_t piece = 0; piece < pieces_.size(); ++piece) {
    uint32_t& unwanted_for = pieces_[piece].unwanted_for;
    if (unwanted_for == kCoversKept) Retire(piece);
    unwanted_for = std::min(unwanted_for + 1, kCoversKept);
  }
  next_ = 0;
  pinned_end_ = std::min(pinned_end_, pieces_.size());
}

void PinnedRange::Follow(uint64_t piece, uint32_t generation) {
  if (std::exchange(pieces_[piece].generation, generation) != generation) Retire(piece);
}

void PinnedRange::Retire(uint64_t piece) {
  if (std::exchange(pieces_[piece].mapped, nullptr) != nullptr) {
    retired_.Add(host_ + piece * kPiece);
  }
}

void PinnedRange::RetireAll() {
  next_ = pieces_.size();
  while (pinned_end_ > 0) Retire(--pinned_end_);
}

bool PinnedRange::PinOne() {
  for (; next_ < pieces_.size() && !refused_; ++next_) {
    if (!pieces_[next_].awaits_pin()) continue;
    const uint64_t offset = next_ * kPiece;
    std::byte* mapped = nullptr;
    const Status status =
        pool_.device.Register(host_ + offset, std::min(kPiece, size_ - offset), kind_, mapped);
    if (kind_ == HostMemory::kTenantsReadOnly) {
      pool_.heap_pinning = status;
      pool_.heap_pins += status.ok() ? 1 : 0;
    }
    refused_ = !status.ok();
    if (!refused_) pieces_[next_].mapped = mapped;
    pinned_end_ = std::max(pinned_end_, next_ + 1);
    return true;
  }
  return false;
}

bool PinnedRange::unfinished() const {
  return !refused_ && std::ranges::any_of(pieces_, &Piece::awaits_pin);
}

void TryPinningAHeap(DevicePool& pool) {
  const Pages page = Pages::Map(PageSize(), MAP_SHARED);
  if (!page || mprotect(page.get(), page.size(), PROT_READ) != 0) {
    pool.heap_pinning = Status::FromErrno("cannot map a page to try pinning");
    return;
  }
  RetiredPins retired(pool.device);
  PinnedRange range(pool, retired, HostMemory::kTenantsReadOnly);
  range.Cover(page.get(), page.size());
  range.Want(0);
  range.PinOne();
}

}  // namespace gcoffload::cuda
