#include "tests/simt/emulated_device.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/simt/kernels.h"

namespace gcoffload::simt {
namespace {

using cuda::HostMemory;
using cuda::Stream;
using format::kChunkSize;

// Sets a mapped address apart from its host address, so that neither works in the other's place.
constexpr uintptr_t kMappedBit = uintptr_t{1} << 62;

std::byte* FlipMapping(const void* address) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) ^ kMappedBit);
}

bool Within(const void* address, size_t size, const void* begin, size_t extent) {
  const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
  return offset < extent && size <= extent - offset;
}

// Up to the end of the last unit that one side of a move touches.
uint64_t SpanOf(const cuda::Move& move, cuda::Move::Packed side) {
  return cuda::kUnit *
         (move.packed == side ? std::popcount(move.units) : std::bit_width(move.units));
}

}  // namespace

EmulatedDevice::EmulatedDevice(uint32_t number)
    : info_{.name = "SIMT emulator (not a GPU)",
            .number = number,
            .memory_bytes = uint64_t{4} << 30,
            .multiprocessors = kMultiprocessors,
            .resident_blocks = {kMultiprocessors, 2 * kMultiprocessors},
            .wants_poison = true},
      random_(number) {}

size_t EmulatedDevice::pins(HostMemory kind) const {
  const std::lock_guard lock(pins_mutex_);
  return std::ranges::count_if(pins_, [&](const auto& pin) { return pin.second.kind == kind; });
}

void EmulatedDevice::DetachPinnedPages(const std::byte* host, uint64_t size) {
  const std::lock_guard lock(pins_mutex_);
  for (auto& [begin, pin] : pins_) {
    if (begin < host + size && host < begin + pin.size) {
      pin.detached_pages.assign(begin, begin + pin.size);
    }
  }
}

bool EmulatedDevice::Holds(const void* address, size_t size) const {
  const auto found = allocations_.lower_bound(static_cast<const std::byte*>(address));
  if (found == allocations_.end() || !Within(address, size, found->first, found->second.size)) {
    return false;
  }
  const std::vector<bool>& backed = found->second.backed;
  const uint64_t offset = static_cast<const std::byte*>(address) - found->first;
  for (uint64_t chunk = offset / kChunkSize; !backed.empty() && chunk * kChunkSize < offset + size;
       ++chunk) {
    if (!backed[chunk]) return false;
  }
  return true;
}

// The bytes that a kernel would find at a device's or a mapped address, if it may touch them.
EmulatedDevice::Reached EmulatedDevice::Reach(const void* address, uint64_t size, bool writing) {
  if (Holds(address, size)) return {static_cast<std::byte*>(const_cast<void*>(address))};
  std::byte* const host = FlipMapping(address);
  const std::lock_guard lock(pins_mutex_);
  const auto found = pins_.lower_bound(host);
  if (found == pins_.end() || !Within(host, size, found->first, found->second.size)) return {};
  Pin& pin = found->second;
  if (writing && pin.kind == HostMemory::kTenantsReadOnly) return {};
  return {pin.detached_pages.empty() ? host : &pin.detached_pages[host - found->first], pin.kind};
}

void EmulatedDevice::FillWithNoise(void* memory, uint64_t size) {
  std::array<uint64_t, 67> noise{};  // a prime number of words, so that no table lines up with it
  std::ranges::generate(noise, std::ref(random_));
  for (uint64_t done = 0; done < size; done += sizeof noise) {
    std::memcpy(static_cast<std::byte*>(memory) + done, noise.data(),
                std::min(sizeof noise, size - done));
  }
}

Status EmulatedDevice::Allocate(uint64_t size, std::byte*& memory) {
  GCO_RETURN_IF_ERROR(sticky_);
  if (fail_allocations || size > info_.memory_bytes) {
    return {Code::kResourceExhausted, "the emulated device is out of memory"};
  }
  auto lines = std::make_unique_for_overwrite<Line[]>(DivideRoundingUp(size, sizeof(Line)));
  memory = reinterpret_cast<std::byte*>(lines.get());
  FillWithNoise(memory, size);
  allocations_[memory] = {std::move(lines), size};
  return {};
}

void EmulatedDevice::Free(std::byte* memory) {
  RunStream(Stream::kTransfer);
  RunStream(Stream::kCompute);
  allocations_.erase(memory);
}

Status EmulatedDevice::ReserveAddresses(uint64_t size, std::byte*& addresses) {
  GCO_RETURN_IF_ERROR(sticky_);
  Pages chunks = size % kChunkSize == 0 ? Pages::Map(size) : Pages();
  if (!chunks) return {Code::kResourceExhausted, "the emulated device has no such addresses"};
  addresses = chunks.get();
  allocations_[addresses] = {nullptr, size, std::move(chunks),
                             std::vector<bool>(size / kChunkSize)};
  return {};
}

void EmulatedDevice::FreeAddresses(std::byte* addresses, uint64_t size) {
  const Allocation& reserved = allocations_.at(addresses);
  if (size != reserved.size || reserved.backed != std::vector<bool>(size / kChunkSize)) {
    sticky_ = {Code::kInternal, "addresses were freed in part, or with memory behind them"};
  }
  allocations_.erase(addresses);
}

void EmulatedDevice::SetBacked(std::byte* chunk, bool backed) {
  auto& [first, reserved] = *allocations_.lower_bound(chunk);
  const uint64_t offset = chunk - first;
  if (offset % kChunkSize != 0 || reserved.backed.at(offset / kChunkSize) == backed) {
    sticky_ = {Code::kInternal, "a chunk is misaligned, or was backed or dropped twice"};
  }
  reserved.backed[offset / kChunkSize] = backed;
  backed_chunks += backed ? 1 : -1;
}

Status EmulatedDevice::BackChunk(std::byte* chunk) {
  GCO_RETURN_IF_ERROR(sticky_);
  if (fail_allocations || backed_chunks >= info_.memory_bytes / kChunkSize) {
    return {Code::kResourceExhausted, "the emulated device is out of memory"};
  }
  SetBacked(chunk, true);
  FillWithNoise(chunk, kChunkSize);
  return sticky_;
}

void EmulatedDevice::DropChunk(std::byte* chunk) {
  RunStream(Stream::kTransfer);
  RunStream(Stream::kCompute);
  SetBacked(chunk, false);
  madvise(chunk, kChunkSize, MADV_DONTNEED);
}

Status EmulatedDevice::Register(const std::byte* host, uint64_t size, HostMemory kind,
                                std::byte*& mapped) {
  const std::lock_guard lock(pins_mutex_);
  const auto below = pins_.lower_bound(host + size - 1);
  if ((kind != HostMemory::kOwn && refuse_tenants_memory) ||
      (below != pins_.end() && host < below->first + below->second.size)) {
    return {Code::kUnimplemented, "the emulated device does not pin this memory"};
  }
  pins_[host] = {size, kind};
  mapped = FlipMapping(host);
  return {};
}

void EmulatedDevice::Unregister(const std::byte* host) {
  RunStream(Stream::kTransfer);
  RunStream(Stream::kCompute);
  const std::lock_guard lock(pins_mutex_);
  unpins += pins_.erase(host);
}

Status EmulatedDevice::Enqueue(Stream stream, const void* memory, uint64_t size,
                               Operation operation) {
  if (sticky_.ok() && size != 0 && !Holds(memory, size)) {
    sticky_ = {Code::kInternal, "a copy is out of bounds"};
  }
  if (sticky_.ok()) streams_[static_cast<int>(stream)].push_back(std::move(operation));
  return sticky_;
}

Status EmulatedDevice::CopyIn(void* to, const void* host, uint64_t size) {
  ++copies;
  return Enqueue(Stream::kTransfer, to, size, [=, this]() -> Status {
    const Reached pinned = Reach(FlipMapping(host), size, false);
    const auto* const last = static_cast<const std::byte*>(host) + size - 1;
    if (pinned.bytes == nullptr && (Reach(FlipMapping(host), 1, false).bytes != nullptr ||
                                    Reach(FlipMapping(last), 1, false).bytes != nullptr)) {
      return {Code::kInternal, "a copy is only partly pinned"};
    }
    if (pinned.kind == HostMemory::kTenantsReadOnly) bytes_copied_from_heaps += size;
    std::memcpy(to, pinned.bytes != nullptr ? pinned.bytes : host, size);
    return {};
  });
}

Status EmulatedDevice::CopyOut(void* host, const void* from, uint64_t size) {
  ++copies;
  return Enqueue(Stream::kTransfer, from, size, [=] {
    std::memcpy(host, from, size);
    return Status();
  });
}

Status EmulatedDevice::Zero(void* memory, uint64_t size) {
  return Enqueue(Stream::kTransfer, memory, size, [=] {
    std::memset(memory, 0, size);
    return Status();
  });
}

void EmulatedDevice::Poison(void* memory, uint64_t size) {
  static_cast<void>(Enqueue(Stream::kTransfer, memory, size, [=, this] {
    FillWithNoise(memory, size);
    return Status();
  }));
}

Status EmulatedDevice::RunKernel(Grid grid, const std::function<void(std::byte*)>& kernel) {
  grid.seed = random_();
  if (!grid.is_device_memory) grid.is_device_memory = std::bind_front(&EmulatedDevice::Holds, this);
  return Run(grid, kernel);
}

// The kernel runs on a copy of the list, with each mapped address checked and translated.
Status EmulatedDevice::RunMoves(const cuda::Moves& moves) {
  const auto* const list = reinterpret_cast<const cuda::Move*>(
      Reach(moves.list, moves.count * sizeof(cuda::Move), false).bytes);
  if (list == nullptr) return {Code::kInternal, "the list of moves is not mapped"};
  std::vector<cuda::Move> translated(list, list + moves.count);
  std::map<const std::byte*, uint64_t, std::greater<>> allowed = {
      {reinterpret_cast<std::byte*>(translated.data()), moves.count * sizeof(cuda::Move)}};
  bool returns_marks = false;
  for (cuda::Move& move : translated) {
    returns_marks |= Holds(move.from, 1);
    const uint64_t read = SpanOf(move, cuda::Move::Packed::kSource);
    const uint64_t written = SpanOf(move, cuda::Move::Packed::kTarget);
    move.from = Reach(move.from, read, false).bytes;
    move.to = Reach(move.to, written, true).bytes;
    if (move.from == nullptr || move.to == nullptr ||
        (std::bit_cast<uintptr_t>(move.from) | std::bit_cast<uintptr_t>(move.to)) % 16 != 0) {
      return {Code::kInternal, "a move is out of bounds or misaligned"};
    }
    allowed[move.from] = std::max(allowed[move.from], read);
    allowed[move.to] = std::max(allowed[move.to], written);
  }
  const bool fails = returns_marks && fail_while_returning_marks;
  const cuda::Moves run{translated.data(), fails ? moves.count / 2 : moves.count};
  const auto is_allowed = [&](const void* address, size_t size) {
    const auto found = allowed.lower_bound(static_cast<const std::byte*>(address));
    return found != allowed.end() && Within(address, size, found->first, found->second);
  };
  GCO_RETURN_IF_ERROR(RunKernel({std::min(moves.blocks, 2U), cuda::kBlockThreads, 0, 0, is_allowed},
                                [&](std::byte*) { MoveKernel(run); }));
  return fails ? Status(Code::kInternal, "the emulated device failed, as it was told to")
               : Status();
}

Status EmulatedDevice::LaunchMoves(const cuda::Moves& moves) {
  return Enqueue(Stream::kTransfer, nullptr, 0, [=, this] { return RunMoves(moves); });
}

Status EmulatedDevice::LaunchCensus(const cuda::CensusPass& pass) {
  return Enqueue(Stream::kTransfer, nullptr, 0, [=, this] {
    return RunKernel({pass.blocks, cuda::kBlockThreads}, [&](std::byte*) { CensusKernel(pass); });
  });
}

Status EmulatedDevice::LaunchSearch(const cuda::SlotPass& pass) {
  return Enqueue(Stream::kTransfer, nullptr, 0, [=, this] {
    return RunKernel({pass.blocks, cuda::kBlockThreads}, [&](std::byte*) { SlotKernel(pass); });
  });
}

Status EmulatedDevice::LaunchSteering(const cuda::Steering& steering) {
  return Enqueue(Stream::kCompute, nullptr, 0, [this, argument = steering]() mutable -> Status {
    if (argument.round == 0) {
      if (before_chain) before_chain();
      if (++chains == fail_at_chain) {
        return {Code::kInternal, "the emulated device failed, as it was told to"};
      }
    }
    const uint64_t size = argument.job_count * sizeof(cuda::JobState);
    std::byte* const reports = Reach(argument.reports, size, true).bytes;
    argument.reports = reinterpret_cast<cuda::JobState*>(reports);
    const auto is_allowed = [&](const void* address, size_t bytes) {
      return Holds(address, bytes) || (reports != nullptr && Within(address, bytes, reports, size));
    };
    return RunKernel({1, cuda::kMaxBatch, SteeringSharedBytes(), 0, is_allowed},
                     [&](std::byte* shared) { SteerKernel(argument, shared); });
  });
}

Status EmulatedDevice::LaunchMarking(cuda::MarkKernel kernel, uint32_t blocks,
                                     const cuda::Schedule* schedule) {
  return Enqueue(Stream::kCompute, schedule, sizeof *schedule, [=, this]() -> Status {
    if (schedule->blocks[kernel] > blocks) return {Code::kInternal, "the grid is too small"};
    // One idle block shows that such blocks do nothing as well as many would.
    return RunKernel({std::min(blocks, schedule->blocks[kernel] + 1), cuda::kBlockThreads,
                      MarkingSharedBytes(kernel)},
                     [&](std::byte* shared) { MarkingKernel(kernel, schedule, shared); });
  });
}

void EmulatedDevice::RunStream(Stream stream) {
  for (const Operation& operation : std::exchange(streams_[static_cast<int>(stream)], {})) {
    if (sticky_.ok()) sticky_ = operation();
  }
}

bool EmulatedDevice::IsIdle(Stream stream) {
  if (random_() % 2 == 0) RunStream(stream);
  return streams_[static_cast<int>(stream)].empty();
}

// The streams are not ordered, so the other one may get ahead.
Status EmulatedDevice::Synchronize(Stream stream) {
  ++waits;
  if (random_() % 4 == 0) {
    RunStream(stream == Stream::kCompute ? Stream::kTransfer : Stream::kCompute);
  }
  RunStream(stream);
  return sticky_;
}

cuda::DeviceOpener EmulatedHost(uint32_t count,
                                const std::function<void(EmulatedDevice&)>& prepare) {
  return [=](std::span<const uint32_t> numbers, cuda::Devices& devices) {
    const auto open = [&](uint32_t number, std::unique_ptr<cuda::Device>& device) {
      auto emulated = std::make_unique<EmulatedDevice>(number);
      if (prepare) prepare(*emulated);
      device = std::move(emulated);
      return Status();
    };
    return cuda::OpenEach(numbers, count, open, devices);
  };
}

cuda::DeviceOpener EmulatedHostOfEnvironment() {
  const auto number_in = [](const char* name, uint32_t otherwise) {
    const char* const text = std::getenv(name);
    return text == nullptr ? otherwise : static_cast<uint32_t>(std::strtoul(text, nullptr, 10));
  };
  const uint32_t fail_at_chain = number_in("GCOFFLOAD_FAIL_AT_LAUNCH", 0);
  unsetenv("GCOFFLOAD_FAIL_AT_LAUNCH");
  const bool refuses = number_in("GCOFFLOAD_REFUSE_PINNING", 0) != 0;
  return EmulatedHost(number_in("GCOFFLOAD_EMULATED_DEVICES", 1), [=](EmulatedDevice& device) {
    if (device.info().number == 0) device.fail_at_chain = fail_at_chain;
    device.refuse_tenants_memory = refuses;
  });
}

}  // namespace gcoffload::simt
