// Device addresses of which only the chunks in use have memory. Kernels index it as one array, and
// it never moves, so a heap that grows keeps what it has on the device.
#pragma once

#include "kernels/cuda/device_memory.h"
#include "kernels/model/locate.h"

namespace gcoffload::cuda {

class SparseBuffer {
 public:
  explicit SparseBuffer(DevicePool& pool) : pool_(pool) {}
  SparseBuffer(const SparseBuffer&) = delete;
  SparseBuffer& operator=(const SparseBuffer&) = delete;
  ~SparseBuffer() { Free(); }

  // Wants no chunk until told. If it has to grow, it loses its contents.
  Status Cover(uint64_t size);
  void Want(Bounds bytes);
  // Counts the wanted chunks against the budget, so that a heap that does not fit is known before
  // any of it is sent.
  Status Charge();
  // Gives memory to a wanted chunk that has none. It is cleared on the transfer stream, so that no
  // tenant can see another's bytes.
  Status Back(uint64_t chunk);

  // Frees a chunk that is no longer wanted, which waits for the device. False if there is none.
  bool DropSpare();
  void Free();

  std::byte* get() const { return addresses_; }

 private:
  struct Chunk {
    bool wanted = false;
    bool charged = false;
    bool backed = false;
  };

  DevicePool& pool_;
  std::byte* addresses_ = nullptr;
  uint64_t size_ = 0;
  std::vector<Chunk> chunks_;  // up to the last that was ever wanted
  size_t next_spare_ = 0;      // none lies before it
};

}  // namespace gcoffload::cuda
