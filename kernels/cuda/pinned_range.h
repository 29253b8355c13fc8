// Host memory that is pinned a piece at a time, so that pinning can stop whenever a cycle begins.
//
// A pin keeps the pages that it found. If their owner gives them back, the device silently goes on
// using the old ones, so whoever learns of that must retire the pin first. Unpinning waits for the
// whole device, and so is left until the tenant's cycle is over.
#pragma once

#include <vector>

#include "kernels/cuda/device_memory.h"

namespace gcoffload::cuda {

// One tenant's pins that nothing uses any more. Their memory cannot be pinned again until they go.
class RetiredPins {
 public:
  explicit RetiredPins(Device& device) : device_(device) {}
  RetiredPins(const RetiredPins&) = delete;
  RetiredPins& operator=(const RetiredPins&) = delete;
  ~RetiredPins() {
    while (UnpinOne()) continue;
  }

  void Add(const std::byte* host) { hosts_.push_back(host); }
  // False if there is none.
  bool UnpinOne();

 private:
  Device& device_;
  std::vector<const std::byte*> hosts_;
};

class PinnedRange {
 public:
  static constexpr uint64_t kPiece = format::kChunkSize;
  // A collector soon fills a region that it has emptied. But a pin holds on to pages, so it
  // outlasts only this many calls of Cover without being wanted.
  static constexpr uint32_t kCoversKept = 8;

  PinnedRange(DevicePool& pool, RetiredPins& retired, HostMemory kind)
      : pool_(pool), retired_(retired), kind_(kind) {}
  PinnedRange(const PinnedRange&) = delete;
  PinnedRange& operator=(const PinnedRange&) = delete;
  ~PinnedRange() { RetireAll(); }

  // Keeps the pins that still fit, and wants no others until told.
  void Cover(const void* host, uint64_t size);
  void Want(uint64_t piece) { pieces_[piece].unwanted_for = 0; }
  // Retires the piece's pin if its pages are of another generation.
  void Follow(uint64_t piece, uint32_t generation);
  // It pins no more until the next Cover.
  void RetireAll();

  // False if there is none left to pin.
  bool PinOne();
  // Whether pinning has yet to make transfers as fast as they will get.
  bool unfinished() const;

  // Where kernels find the byte at `offset`, or null if its piece is not pinned.
  std::byte* Mapped(uint64_t offset) const {
    std::byte* const piece = pieces_[offset / kPiece].mapped;
    return piece == nullptr ? nullptr : piece + offset % kPiece;
  }

 private:
  struct Piece {
    std::byte* mapped = nullptr;
    uint32_t generation = 0;
    uint32_t unwanted_for = 1;  // calls of Cover

    bool awaits_pin() const { return unwanted_for == 0 && mapped == nullptr; }
  };

  void Retire(uint64_t piece);

  DevicePool& pool_;
  RetiredPins& retired_;
  const HostMemory kind_;
  const std::byte* host_ = nullptr;
  uint64_t size_ = 0;
  std::vector<Piece> pieces_;
  size_t next_ = 0;        // no piece before it awaits a pin
  size_t pinned_end_ = 0;  // no piece from it on is pinned
  bool refused_ = false;
};

// Sets the pool's `heap_pinning`, by trying a page of the kind that a tenant's heap has.
void TryPinningAHeap(DevicePool& pool);

}  // namespace gcoffload::cuda
