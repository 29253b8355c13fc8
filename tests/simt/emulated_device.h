// A Device on the emulator, as unforgiving as CUDA's rules allow. Memory that is new or stale is
// noise. Nothing on a stream happens until it is synchronised, so even a copy from pageable memory
// reads it as late as can be. Kernels reach pinned memory only at its mapped address, which is not
// its host address. An access out of bounds, or misaligned, is a sticky error.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include "kernels/cuda/device.h"
#include "shm/pages.h"
#include "tests/simt/emulator.h"

namespace gcoffload::simt {

class EmulatedDevice final : public cuda::Device {
 public:
  explicit EmulatedDevice(uint32_t number = 0);

  // Faults to inject, and what a test can see. Any thread may use these.
  std::atomic<bool> fail_allocations = false;
  std::atomic<bool> refuse_tenants_memory = false;
  std::atomic<bool> fail_while_returning_marks = false;
  std::atomic<uint64_t> fail_at_chain = 0;  // counted from 1
  std::atomic<uint64_t> chains = 0;
  std::atomic<uint64_t> copies = 0;
  std::atomic<uint64_t> unpins = 0;
  std::atomic<uint64_t> backed_chunks = 0;
  std::atomic<uint64_t> waits = 0;
  std::atomic<uint64_t> bytes_copied_from_heaps = 0;
  std::function<void()> before_chain;  // set while the device is idle
  size_t pins(cuda::HostMemory kind) const;
  // As when a hole is punched: the pins over these addresses keep the pages that they have now.
  void DetachPinnedPages(const std::byte* host, uint64_t size);

  const cuda::DeviceInfo& info() const override { return info_; }
  Status Allocate(uint64_t size, std::byte*& memory) override;
  void Free(std::byte* memory) override;
  Status ReserveAddresses(uint64_t size, std::byte*& addresses) override;
  void FreeAddresses(std::byte* addresses, uint64_t size) override;
  Status BackChunk(std::byte* chunk) override;
  void DropChunk(std::byte* chunk) override;
  Status Register(const std::byte* host, uint64_t size, cuda::HostMemory kind,
                  std::byte*& mapped) override;
  void Unregister(const std::byte* host) override;
  Status CopyIn(void* to, const void* host, uint64_t size) override;
  Status CopyOut(void* host, const void* from, uint64_t size) override;
  Status Zero(void* memory, uint64_t size) override;
  void Poison(void* memory, uint64_t size) override;
  Status LaunchMoves(const cuda::Moves& moves) override;
  Status LaunchCensus(const cuda::CensusPass& pass) override;
  Status LaunchSearch(const cuda::SlotPass& pass) override;
  Status LaunchSteering(const cuda::Steering& steering) override;
  Status LaunchMarking(cuda::MarkKernel kernel, uint32_t blocks,
                       const cuda::Schedule* schedule) override;
  bool IsIdle(cuda::Stream stream) override;
  Status Synchronize(cuda::Stream stream) override;

 private:
  struct Pin {
    uint64_t size;
    cuda::HostMemory kind;
    std::vector<std::byte> detached_pages;
  };
  struct alignas(256) Line {
    std::byte bytes[256];
  };
  struct Allocation {
    std::unique_ptr<Line[]> lines;
    uint64_t size;
    // In place of the lines, for reserved addresses.
    Pages chunks;
    std::vector<bool> backed;
  };
  struct Reached {
    std::byte* bytes = nullptr;
    cuda::HostMemory kind{};
  };
  using Operation = std::function<Status()>;

  bool Holds(const void* address, size_t size) const;
  void SetBacked(std::byte* chunk, bool backed);
  Reached Reach(const void* address, uint64_t size, bool writing);
  Status RunMoves(const cuda::Moves& moves);
  Status RunKernel(Grid grid, const std::function<void(std::byte*)>& kernel);
  void FillWithNoise(void* memory, uint64_t size);
  Status Enqueue(cuda::Stream stream, const void* memory, uint64_t size, Operation operation);
  void RunStream(cuda::Stream stream);

  const cuda::DeviceInfo info_;
  std::mt19937_64 random_;
  Status sticky_;
  std::map<const std::byte*, Allocation, std::greater<>> allocations_;
  std::array<std::vector<Operation>, 2> streams_;
  mutable std::mutex pins_mutex_;
  std::map<const std::byte*, Pin, std::greater<>> pins_;
};

// An opener for a host with `count` of them. `prepare` sees each as it is opened.
cuda::DeviceOpener EmulatedHost(uint32_t count,
                                const std::function<void(EmulatedDevice&)>& prepare = {});

// One for a program: $GCOFFLOAD_EMULATED_DEVICES devices, or one. $GCOFFLOAD_FAIL_AT_LAUNCH gives
// device 0 a sticky error at that chain, until a restart. With $GCOFFLOAD_REFUSE_PINNING=1, no
// device pins a tenant's memory.
cuda::DeviceOpener EmulatedHostOfEnvironment();

}  // namespace gcoffload::simt
