// The CUDA runtime as the engine uses it: the one seam behind which tests put an emulator.
//
// Copies, fills and launches join one of two streams, each of which runs in order. Nothing is known
// to have happened until its stream has been synchronised, and until then the host memory of a copy
// must stay as it is: CUDA promises no more even of pageable memory. A Device is used by one thread
// at a time. kResourceExhausted and kUnimplemented leave it usable; any other error is sticky,
// and ends all of the process's devices. A wait puts its thread to sleep.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/launch.h"
#include "shm/status.h"

namespace gcoffload::cuda {

enum class Stream { kCompute, kTransfer };

// A tenant can shrink its segments at any moment.
enum class HostMemory { kOwn, kTenantsReadOnly, kTenantsWritable };

struct DeviceInfo {
  std::string name;
  uint32_t number;  // CUDA's
  uint64_t memory_bytes;
  uint32_t multiprocessors;
  uint32_t resident_blocks[kMarkKernels];  // on all multiprocessors together
  bool wants_poison = false;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;

  // Freeing and unregistering wait for both streams.
  virtual Status Allocate(uint64_t size, std::byte*& memory) = 0;
  virtual void Free(std::byte* memory) = 0;
  // Addresses for whole chunks, which take memory one at a time. Dropping one waits as freeing
  // does.
  virtual Status ReserveAddresses(uint64_t size, std::byte*& addresses) = 0;
  virtual void FreeAddresses(std::byte* addresses, uint64_t size) = 0;
  virtual Status BackChunk(std::byte* chunk) = 0;
  virtual void DropChunk(std::byte* chunk) = 0;
  // Pins host pages, which kernels then reach at `mapped`. kUnimplemented if the device will not.
  virtual Status Register(const std::byte* host, uint64_t size, HostMemory kind,
                          std::byte*& mapped) = 0;
  virtual void Unregister(const std::byte* host) = 0;

  // On the transfer stream. A copy lies inside one registration or outside all.
  virtual Status CopyIn(void* to, const void* host, uint64_t size) = 0;
  virtual Status CopyOut(void* host, const void* from, uint64_t size) = 0;
  virtual Status Zero(void* memory, uint64_t size) = 0;
  virtual Status LaunchMoves(const Moves& moves) = 0;
  virtual Status LaunchCensus(const CensusPass& pass) = 0;
  virtual Status LaunchSearch(const SlotPass& pass) = 0;
  // No kernel may depend on these bytes until they are written. The emulator makes them noise.
  virtual void Poison(void* /*memory*/, uint64_t /*size*/) {}

  // On the compute stream.
  virtual Status LaunchSteering(const Steering& steering) = 0;
  virtual Status LaunchMarking(MarkKernel kernel, uint32_t blocks, const Schedule* schedule) = 0;

  // Whether Synchronize would return at once.
  virtual bool IsIdle(Stream stream) = 0;
  virtual Status Synchronize(Stream stream) = 0;
};

using Devices = std::vector<std::unique_ptr<Device>>;

// Opens the devices with these numbers, or with none named, all that can be used. Fails with the
// reason if that leaves none, or leaves out one that was named.
using DeviceOpener = std::function<Status(std::span<const uint32_t> numbers, Devices& devices)>;

Status OpenGpu(std::span<const uint32_t> numbers, Devices& devices);

// The rule above, for a host with `count` devices.
Status OpenEach(std::span<const uint32_t> numbers, uint32_t count,
                const std::function<Status(uint32_t, std::unique_ptr<Device>&)>& open,
                Devices& devices);

}  // namespace gcoffload::cuda
