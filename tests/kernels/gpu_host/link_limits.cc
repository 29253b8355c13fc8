#include <cstring>
#include <ctime>
#include <random>

#include "kernels/cuda/link.h"
#include "kernels/cuda/pinned_range.h"
#include "kernels/cuda/sparse_buffer.h"
#include "shm/descriptor.h"
#include "tests/kernels/gpu_host/gpu_bench.h"

namespace gcoffload::bench {
namespace {

using cuda::kGroup;
using cuda::kUnit;
using cuda::PinnedRange;

void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

// A tenant's heap as the daemon sees it: shared, and read-only.
Pages MapHeap(uint64_t bytes) {
  const Descriptor file(memfd_create("heap", MFD_CLOEXEC));
  Pages pages;
  if (file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0) {
    pages = Pages::Map(bytes, MAP_SHARED, file.get());
  }
  if (!pages) Must(Status::FromErrno("cannot map %" PRIu64 " bytes of shared memory", bytes));
  std::memset(pages.get(), 1, bytes);
  if (mprotect(pages.get(), bytes, PROT_READ) != 0) Must(Status::FromErrno("mprotect"));
  return pages;
}

class LinkProbe {
 public:
  LinkProbe(cuda::Device& device, uint64_t bytes)
      : device_(device), bytes_(bytes), heap_(MapHeap(bytes)) {
    Must(link_.Create());
    Back();
    Must(own_.Create(bytes));
    pins_.Cover(heap_.get(), bytes);
  }

  void Run() {
    Time("link, one copy up from pinned memory", bytes_,
         [&] { Must(device_.CopyIn(remote_.get(), own_.host(), bytes_)); });
    Time("link, one copy down to pinned memory", bytes_,
         [&] { Must(device_.CopyOut(own_.host(), remote_.get(), bytes_)); });
    Time("kernel pushes all units", bytes_, [&] {
      for (uint64_t at = 0; at < bytes_; at += kGroup) {
        link_.FetchUnits(own_.host() + at, own_.mapped() + at, remote_.get() + at, ~0UL);
      }
    });
    for (const uint32_t threads : {1, 2, 4, 8}) TimeStaging(threads);
    TimeUnits("host gathers");
    if (!Pin()) return;
    Time("a copy for each chunk of a heap", bytes_, [&] {
      for (uint64_t at = 0; at < bytes_; at += PinnedRange::kPiece) {
        link_.SendPinned(remote_.get() + at, heap_.get() + at, PinnedRange::kPiece);
      }
    });
    TimeUnits("kernel pulls");
  }

 private:
  // The median of five. A wait that spun would show as CPU time.
  void Time(const std::string& what, uint64_t bytes, const std::function<void()>& transfer) {
    std::array<std::pair<double, double>, 5> samples{};
    for (auto& [wall_ms, cpu_ms] : samples) {
      const Clock::time_point start = Clock::now();
      const std::clock_t cpu_start = std::clock();
      transfer();
      Must(link_.Finish());
      wall_ms = Milliseconds(Clock::now() - start);
      cpu_ms = static_cast<double>(std::clock() - cpu_start) * 1e3 / CLOCKS_PER_SEC;
    }
    std::ranges::sort(samples);
    const auto [wall_ms, cpu_ms] = samples[2];
    std::printf("%-42s %8.2f ms %7.1f GB/s, host CPU %8.2f ms\n", what.c_str(), wall_ms,
                static_cast<double>(bytes) / wall_ms / 1e6, cpu_ms);
  }

  void TimeStaging(uint32_t threads) {
    const cuda::Tuning tuning{.staging_threads = threads};
    cuda::Link link(device_, tuning);
    Must(link.Create());
    Must(device_.Zero(remote_.get(), bytes_));
    Time("staging a heap on " + std::to_string(threads) + " threads", bytes_, [&] {
      for (uint64_t at = 0; at < bytes_; at += kGroup) {
        link.SendUnits(remote_.get() + at, heap_.get() + at, nullptr, ~0UL);
      }
      Must(link.Finish());
    });
    Must(device_.CopyOut(own_.host(), remote_.get(), bytes_));
    Must(link_.Finish());
    if (std::memcmp(own_.host(), heap_.get(), bytes_) != 0) {
      throw std::runtime_error("a staged heap did not arrive as it was sent");
    }
  }

  // Engines keep heaps in memory of this kind.
  void Back() {
    Must(remote_.Cover(bytes_));
    remote_.Want({0, bytes_});
    Must(remote_.Charge());
    const Clock::time_point start = Clock::now();
    for (uint64_t chunk = 0; chunk < bytes_ / format::kChunkSize; ++chunk)
      Must(remote_.Back(chunk));
    Must(link_.Finish());
    std::printf("%-42s %8.2f ms\n", "backing the heap, a chunk at a time",
                Milliseconds(Clock::now() - start));
  }

  void TimeUnits(const std::string& how) {
    std::mt19937 random(1);
    for (const uint32_t percent : {1, 5, 100}) {
      std::vector<uint64_t> groups(bytes_ / kGroup);
      uint64_t bytes = 0;
      for (uint64_t unit = 0; unit < bytes_ / kUnit; ++unit) {
        if (random() % 100 >= percent) continue;
        groups[unit / 64] |= uint64_t{1} << unit % 64;
        bytes += kUnit;
      }
      Time(how + " " + std::to_string(percent) + "% of cards", bytes, [&] {
        for (uint64_t at = 0; at < bytes_; at += kGroup) {
          const uint64_t units = groups[at / kGroup];
          if (units == 0) continue;
          link_.SendUnits(remote_.get() + at, heap_.get() + at, pins_.Mapped(at), units);
        }
      });
    }
  }

  bool Pin() {
    for (uint64_t piece = 0; piece < bytes_ / PinnedRange::kPiece; ++piece) pins_.Want(piece);
    const Clock::time_point start = Clock::now();
    while (pins_.PinOne()) continue;
    const bool pinned = pins_.Mapped(bytes_ - 1) != nullptr;
    std::printf("%-42s %8.2f ms\n",
                pinned ? "pinning the heap, a chunk at a time" : "REFUSED to pin read-only memory",
                Milliseconds(Clock::now() - start));
    if (!pinned) std::printf("  %s\n", pool_.heap_pinning.message());
    return pinned;
  }

  cuda::Device& device_;
  const uint64_t bytes_;
  const Pages heap_;
  const cuda::Tuning tuning_;
  cuda::DevicePool pool_{device_, UINT64_MAX, [] { return false; }};
  cuda::Link link_{device_, tuning_};
  cuda::SparseBuffer remote_{pool_};
  cuda::MappedBuffer own_{device_};
  cuda::RetiredPins retired_{device_};
  PinnedRange pins_{pool_, retired_, cuda::HostMemory::kTenantsReadOnly};
};

}  // namespace

void MeasureLink(cuda::Device& device, uint64_t bytes) {
  const cuda::DeviceInfo& info = device.info();
  bytes = RoundUp(bytes, PinnedRange::kPiece);
  std::printf("%s: %u multiprocessors, room for %u fast blocks; a heap of %" PRIu64 " MiB\n",
              info.name.c_str(), info.multiprocessors, info.resident_blocks[cuda::kFastKernel],
              bytes >> 20);
  LinkProbe(device, bytes).Run();
}

}  // namespace gcoffload::bench
