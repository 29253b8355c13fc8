#include "client/bindings/hotspot/huge_pages.h"

#include <linux/mman.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "shm/deadline.h"
#include "shm/segment.h"

namespace gcoffload::hotspot {
namespace {

constexpr uint64_t kChunkBytes = uint64_t{2} << 20;
// A program that ends sooner would not win the copy back. With a small heap that is never offloaded
// that takes longer: the copy was 2.5% of the CPU time of the benchmark's 4 s of small programs.
constexpr std::chrono::seconds kFirstLook{2};
constexpr std::chrono::seconds kFirstLookIfSmall{15};
constexpr blkcnt_t kSmallBlocks = (512 << 20) / 512;
constexpr std::chrono::milliseconds kBetweenLooks{250};
constexpr int kMostTries = 4;

bool IsNearlyFull(Address chunk) {
  std::vector<uint8_t> resident(kChunkBytes / PageSize());
  return mincore(&At(chunk), kChunkBytes, resident.data()) == 0 &&
         static_cast<size_t>(std::ranges::count(resident, 0)) <= resident.size() / 8;
}

}  // namespace

HugePages::HugePages(Extent heap, const Descriptor& file)
    : heap_(heap), file_(file), asked_(heap.size / kChunkBytes) {
  sigset_t all;
  sigset_t former;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  const auto watch = [](void* self) -> void* {
    pthread_detach(pthread_self());
    pthread_setname_np(pthread_self(), "gcoffload pages");
    static_cast<HugePages*>(self)->Watch();
    return nullptr;
  };
  pthread_t thread{};
  pthread_create(&thread, nullptr, watch, this);  // small pages serve too
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

void HugePages::Forget(Extent extent) {
  for (size_t chunk = (extent.start - heap_.start) / kChunkBytes;
       chunk < asked_.size() && heap_.start + chunk * kChunkBytes < extent.end(); ++chunk) {
    asked_[chunk] = false;
  }
}

void HugePages::Watch() {
  const Deadline small_until = Clock::now() + kFirstLookIfSmall;
  std::this_thread::sleep_for(kFirstLook);
  blkcnt_t blocks = 0;
  int tries = 0;
  for (struct stat file{}; file_.Intact() && fstat(file_.get(), &file) == 0;
       std::this_thread::sleep_for(kBetweenLooks)) {
    if (file.st_blocks < kSmallBlocks && !hurried_ && Clock::now() < small_until) continue;
    if (std::exchange(blocks, file.st_blocks) != file.st_blocks) tries = kMostTries;
    if (tries > 0) tries = CollapseFullChunks() ? 0 : tries - 1;
  }
}

bool HugePages::CollapseFullChunks() {
  bool finished = true;
  // Most of a large reservation is one hole.
  for (off_t at = 0; (at = lseek(file_.get(), at, SEEK_DATA)) >= 0;) {
    const size_t chunk = at / kChunkBytes;
    if (chunk >= asked_.size()) break;
    const Address start = heap_.start + chunk * kChunkBytes;
    if (!asked_[chunk] && IsNearlyFull(start)) {
      const bool busy = madvise(&At(start), kChunkBytes, MADV_COLLAPSE) != 0 && errno == EAGAIN;
      asked_[chunk] = !busy;
      finished &= !busy;
    }
    at = static_cast<off_t>((chunk + 1) * kChunkBytes);
  }
  return finished;
}

}  // namespace gcoffload::hotspot
