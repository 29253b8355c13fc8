// Owned device memory within a budget, and owned host memory that kernels can reach.
#pragma once

#include <cinttypes>

#include "kernels/cuda/device.h"
#include "shm/pages.h"

namespace gcoffload::cuda {

struct DevicePool {
  // Counts `size` more bytes as used, once `take` has got them. Evicts until both are possible.
  template <typename Take>
  Status Charge(uint64_t size, Take take) {
    Status status;
    do {
      status =
          size > budget - used
              ? Status(Code::kResourceExhausted,
                       "%" PRIu64 " more bytes do not fit in device-memory, %" PRIu64, size, budget)
              : take();
    } while (status.code() == Code::kResourceExhausted && size <= budget && evict());
    if (status.ok()) used += size;
    return status;
  }

  Device& device;
  uint64_t budget;
  std::function<bool()> evict;  // frees an idle tenant's memory; false if there is none
  uint64_t used = 0;
  uint64_t heap_pins = 0;
  Status heap_pinning;  // how the last attempt to pin a heap ended
};

class DeviceBuffer {
 public:
  explicit DeviceBuffer(DevicePool& pool) : pool_(pool) {}
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { Free(); }

  // If it has to grow, it loses its contents, and is cleared on the transfer stream so that no
  // tenant can see another's bytes.
  Status Reserve(uint64_t size) {
    if (size <= size_) return {};
    Free();
    GCO_RETURN_IF_ERROR(pool_.Charge(size, [&] { return pool_.device.Allocate(size, memory_); }));
    size_ = size;
    return pool_.device.Zero(memory_, size);
  }

  // The same with an eighth to spare if there is room, for what tends to grow a little at a time.
  Status ReserveRoomily(uint64_t size) {
    if (size <= size_) return {};
    const Status status = Reserve(RoundUp(size + size / 8, kUnit));
    return status.code() == Code::kResourceExhausted ? Reserve(size) : status;
  }

  void Free() {
    if (size_ != 0) pool_.device.Free(memory_);
    pool_.used -= std::exchange(size_, 0);
    memory_ = nullptr;
  }

  void Poison() const {
    if (size_ != 0) pool_.device.Poison(memory_, size_);
  }

  // Calls lay_out(Layout&) once to measure what it places, and again to place it here.
  template <typename LayOut>
  Status Arrange(LayOut lay_out);

  template <typename T = std::byte>
  T* get() const {
    return reinterpret_cast<T*>(memory_);
  }
  uint64_t size() const { return size_; }

 private:
  DevicePool& pool_;
  std::byte* memory_ = nullptr;
  uint64_t size_ = 0;
};

// Arrays one after another, each on a unit's boundary. Without memory it only measures them.
class Layout {
 public:
  explicit Layout(std::byte* memory = nullptr) : memory_(memory) {}

  template <typename T>
  T* Place(uint64_t count) {
    const uint64_t offset = std::exchange(size_, RoundUp(size_ + count * sizeof(T), kUnit));
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + offset);
  }
  uint64_t size() const { return size_; }

 private:
  std::byte* const memory_;
  uint64_t size_ = 0;
};

template <typename LayOut>
Status DeviceBuffer::Arrange(LayOut lay_out) {
  Layout measured;
  lay_out(measured);
  GCO_RETURN_IF_ERROR(ReserveRoomily(std::max(measured.size(), kUnit)));
  Layout placed(memory_);
  lay_out(placed);
  return {};
}

// Pinned, and left out of core dumps, since tenants' bytes pass through it.
class MappedBuffer {
 public:
  explicit MappedBuffer(Device& device) : device_(device) {}
  MappedBuffer(const MappedBuffer&) = delete;
  MappedBuffer& operator=(const MappedBuffer&) = delete;
  ~MappedBuffer() {
    if (mapped_ != nullptr) device_.Unregister(host_.get());
  }

  Status Create(uint64_t size) {
    host_ = Pages::Map(RoundUp(size, 4096));
    if (!host_) return Status::FromErrno("cannot map a buffer for the GPU");
    madvise(host_.get(), host_.size(), MADV_DONTDUMP);
    return device_.Register(host_.get(), host_.size(), HostMemory::kOwn, mapped_);
  }

  template <typename T = std::byte>
  T* host() const {
    return host_.get<T>();
  }
  template <typename T = std::byte>
  T* mapped() const {
    return reinterpret_cast<T*>(mapped_);
  }
  uint64_t size() const { return host_.size(); }

 private:
  Device& device_;
  Pages host_;
  std::byte* mapped_ = nullptr;
};

}  // namespace gcoffload::cuda
