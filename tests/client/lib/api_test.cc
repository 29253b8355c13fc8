#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <cstring>
#include <mutex>
#include <sstream>
#include <thread>

#include "tests/support/client_collector.h"
#include "tests/support/process.h"
#include "tests/support/random_heap.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

constexpr size_t kPage = 4096;

gco_space_desc SpaceOf(uint64_t size) {
  return {.struct_size = sizeof(gco_space_desc), .size = size};
}

TEST(Api, BadArgumentsAreNamed) {
  gco::Heap heap;
  const auto complaint = [](gco_status status) {
    return status == GCO_ERROR_ARGUMENT ? gco_last_error() : "";
  };
  gco_space* space = nullptr;
  gco_space_desc desc = SpaceOf(kPage);
  desc.granule = 24;
  EXPECT_THAT(complaint(gco_space_create(heap.get(), &desc, &space)), HasSubstr("granule is 24"));
  desc.flags = 1 << 20;
  EXPECT_THAT(complaint(gco_space_create(heap.get(), &desc, &space)), HasSubstr("flags 0x100000"));
  desc.struct_size = 0;
  EXPECT_THAT(complaint(gco_space_create(heap.get(), &desc, &space)),
              HasSubstr("struct_size is 0"));
  EXPECT_THAT(complaint(gco_space_create(nullptr, &desc, &space)), HasSubstr("NULL"));
  const gco_encoding_desc wide{.struct_size = sizeof wide, .width = 256 + 8};
  EXPECT_THAT(complaint(gco_encoding_add(heap.get(), &wide, nullptr)), HasSubstr("must be 4 or 8"));
  heap.Add(gco::Sized<gco_row_desc>());
  heap.Add(gco::Sized<gco_row_desc>());
  EXPECT_THAT(complaint(gco_prepare(heap.get(), 0)), HasSubstr("rows 0 and 1 both have the key"));
  EXPECT_EQ(gco_row_remove(heap.get(), 1), GCO_OK);
  const gco::Cycle cycle(heap);
  EXPECT_EQ(gco_row_remove(heap.get(), 0), GCO_ERROR_ORDER);
}

TEST(Api, ANewerCallersStructIsTakenUnlessItUsesWhatIsNew) {
  struct {
    gco_heap_options known;
    uint64_t newer;
  } options{{sizeof options}, 0};
  EXPECT_NO_THROW(gco::Heap{options.known});
  options.newer = 1;
  EXPECT_THROW(gco::Heap{options.known}, gco::Error);
}

TEST(Api, ARootThatCouldNotBeAddedFailsTheCycle) {
  gco::Heap heap;
  gco::Cycle cycle(heap);
  const void* slot = nullptr;
  EXPECT_EQ(gco_roots_add_slots(gco_roots_begin(heap.get(), 0), &slot, 1, 5), GCO_ERROR_ARGUMENT);
  EXPECT_THROW(cycle.PreClosure(), gco::Error);
}

TEST(Api, MemoryGivenBackComesBackAsZeroWhetherSharedOrNot) {
  for (const bool shared : {true, false}) {
    gco::Heap heap;
    gco::Space space = heap.CreateSpace(SpaceOf(uint64_t{1} << 36));
    space.Commit(space.base(), 3 * kPage);
    std::memset(space.base(), 7, 3 * kPage);
    ASSERT_EQ(shared ? GCO_OK : gco_heap_unshare(heap.get()), GCO_OK);
    space.Decommit(space.base() + 1, 2 * kPage);
    space.Commit(space.base(), 3 * kPage);
    EXPECT_EQ(space.base()[kPage - 1], std::byte{7});
    EXPECT_EQ(space.base()[kPage], std::byte{0});
    EXPECT_EQ(space.base()[2 * kPage], std::byte{7});
  }
}

TEST(Api, AnAdoptedMemfdIsMarkedInTheDaemon) {
  const DaemonProcess daemon;
  gco::Heap heap({.struct_size = sizeof(gco_heap_options),
                  .flags = GCO_HEAP_ALWAYS_OFFLOAD,
                  .socket_dir = daemon.socket_dir().c_str(),
                  .stall_ms = 20'000});
  gco_space_desc desc = SpaceOf(kPage);
  desc.memory = GCO_MEMORY_ADOPT;
  desc.fd = memfd_create("heap", MFD_CLOEXEC);
  desc.fd_offset = kPage;
  ASSERT_EQ(ftruncate(desc.fd, 2 * kPage), 0);
  desc.address = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, desc.fd, kPage);
  void** const words = static_cast<void**>(desc.address);
  words[0] = &words[5];
  heap.CreateSpace(desc).Commit(words, kPage);
  close(desc.fd);
  heap.Add(gco::Sized<gco_encoding_desc>());
  const gco_run run{.struct_size = sizeof run, .count = {.addend = 1}};
  heap.Add(gco_row_desc{.struct_size = sizeof(gco_row_desc), .run_count = 1, .runs = &run});
  ASSERT_TRUE(heap.Maintain());
  {
    gco::Cycle cycle(heap);
    gco::Roots(cycle).Add(words);
    cycle.PreClosure();
    cycle.Closure();
  }
  EXPECT_EQ(heap.Report().engine, GCO_ENGINE_CPU);
  EXPECT_TRUE(heap.IsMarked(&words[5]));
  EXPECT_FALSE(heap.IsMarked(&words[4]));
}

TEST(Api, TheCensusAddsUpTheMarkedObjects) {
  const RandomHeap random = MakeRandomHeap(HeapStyle::kMixed, 3);
  const TempDir nobody_here;
  ClientCollector collector(nobody_here.path(), GCO_ENGINE_LOCAL);
  ASSERT_TRUE(collector.Load(random.heap).ok());
  collector.Collect();
  uint64_t expected = 0;
  for (const PlacedObject& object : random.objects) {
    if (collector.heap().IsMarked(reinterpret_cast<void*>(Raw(object.address))))
      expected += object.size;
  }
  uint64_t live_bytes = 0;
  for (size_t i = 0; i < random.heap.spaces.size(); ++i) {
    const gco_space_info& info = collector.space(i).info();
    const gco_census_desc census{sizeof census, 47, info.base, info.size, &live_bytes};
    ASSERT_EQ(gco_census(collector.heap().get(), &census), GCO_OK) << gco_last_error();
  }
  EXPECT_GT(expected, 0);
  EXPECT_EQ(live_bytes, expected);
}

size_t ResidentPages(const gco::Space& space, size_t size) {
  std::vector<uint8_t> resident(size / kPage);
  EXPECT_EQ(mincore(space.base(), size, resident.data()), 0);
  return std::ranges::count(resident, 1);
}

TEST(Api, ALazyCommitTouchesNothingEvenWhenSharedAgain) {
  constexpr size_t kSize = size_t{2} << 30;
  const DaemonProcess daemon;
  gco::Heap heap({.struct_size = sizeof(gco_heap_options),
                  .flags = GCO_HEAP_ALWAYS_OFFLOAD,
                  .socket_dir = daemon.socket_dir().c_str(),
                  .stall_ms = 20'000});
  gco_space_desc desc = SpaceOf(kSize);
  desc.flags = GCO_SPACE_LAZY_COMMIT;
  gco::Space space = heap.CreateSpace(desc);
  space.Commit(space.base(), kSize);
  EXPECT_EQ(ResidentPages(space, kSize), 0);

  space.base()[5] = std::byte{1};
  gco::Check(gco_heap_unshare(heap.get()));
  space.base()[kSize - 1] = std::byte{2};
  ASSERT_TRUE(heap.Maintain());
  gco::Check(gco_heap_share(heap.get()));
  EXPECT_EQ(ResidentPages(space, kSize), 2);
  EXPECT_EQ(space.base()[5], std::byte{1});
  EXPECT_EQ(space.base()[kSize - 1], std::byte{2});

  // The daemon will not take on that many holes.
  gco::Cycle(heap).PreClosure();
  EXPECT_EQ(heap.Report().fallback, GCO_FALLBACK_REFUSED);
  space.Decommit(space.base() + kPage, kSize - kPage);
  gco::Cycle(heap).PreClosure();
  EXPECT_EQ(heap.Report().fallback, GCO_FALLBACK_NONE);
}

// What a core dump would have of the space.
size_t DumpedBytes(const gco::Space& space) {
  std::istringstream maps(ReadFile("/proc/self/smaps"));
  const auto base = reinterpret_cast<uintptr_t>(space.base());
  size_t bytes = 0;
  uintptr_t begin = 0;
  uintptr_t end = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find(':') > line.find(' ')) {
      begin = std::stoul(line, nullptr, 16);
      end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
    }
    if (line.starts_with("VmFlags") && line.find(" dd") == std::string::npos &&
        begin - base < space.info().size) {
      bytes += end - begin;
    }
  }
  return bytes;
}

TEST(Api, ACoreDumpHasOnlyWhatIsCommitted) {
  gco::Heap heap;
  gco::Space space = heap.CreateSpace(SpaceOf(uint64_t{1} << 36));
  space.Commit(space.base() + (uint64_t{1} << 35), 6 << 20);
  space.Decommit(space.base() + (uint64_t{1} << 35), 2 << 20);
  EXPECT_EQ(DumpedBytes(space), 4 << 20);
  gco::Check(gco_heap_unshare(heap.get()));
  EXPECT_EQ(DumpedBytes(space), 4 << 20);
}

TEST(Api, TheVmsForkHandlerMayWaitForAThreadThatCommits) {
  static std::mutex heap_lock;
  static std::atomic<bool> forking;
  const Outcome outcome =
      Process([] {
        alarm(60);
        const auto unlock = [] { heap_lock.unlock(); };
        pthread_atfork([] { forking = true, heap_lock.lock(); }, unlock, unlock);
        gco::Heap heap;
        gco::Space space = heap.CreateSpace(SpaceOf(kPage));
        heap_lock.lock();
        std::thread forker([] { Process([] { return 0; }).Wait(); });
        while (!forking) std::this_thread::yield();
        space.Commit(space.base(), kPage);
        heap_lock.unlock();
        forker.join();
        return gco_heap_is_shared(heap.get());
      }).Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Api, AFallbackNamesTheLimitThatCausedIt) {
  const DaemonProcess daemon;
  const auto reason = [&](const std::function<void()>& restrict_process) {
    return Process([&] {
             gco::Heap heap({.struct_size = sizeof(gco_heap_options),
                             .flags = GCO_HEAP_ALWAYS_OFFLOAD | GCO_HEAP_NO_LOCAL_MARKING,
                             .socket_dir = daemon.socket_dir().c_str(),
                             .stall_ms = 20'000});
             restrict_process();
             gco_heap_maintain(heap.get());
             gco_prepare(heap.get(), 0);
             gco_release(heap.get());
             _exit(static_cast<int>(heap.Report().fallback));
             return 0;
           })
        .Wait()
        .status;
  };
  const auto limit = [](int resource) {
    return [resource] {
      const rlimit none{};
      setrlimit(resource, &none);
    };
  };
  EXPECT_EQ(reason([] {}), GCO_FALLBACK_NONE);
  EXPECT_EQ(reason(limit(RLIMIT_FSIZE)), GCO_FALLBACK_FILE_SIZE_LIMIT);
#ifndef __SANITIZE_ADDRESS__  // the sanitizers need descriptors and address space themselves
  EXPECT_EQ(reason(limit(RLIMIT_NOFILE)), GCO_FALLBACK_DESCRIPTOR_LIMIT);
  EXPECT_EQ(reason(limit(RLIMIT_AS)), GCO_FALLBACK_ADDRESS_SPACE_LIMIT);
#endif
  chmod(daemon.socket_dir().c_str(), 0);
  EXPECT_EQ(reason([] { std::ignore = setuid(65534); }), GCO_FALLBACK_DENIED);
  chmod(daemon.socket_dir().c_str(), 0700);
}

constexpr int kNoNamespace = 77;

bool MountSmallDevShm() {
  return unshare(geteuid() == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("small", "/dev/shm", "tmpfs", 0, "size=4m") == 0;
}

TEST(Api, AnAdoptedSpaceThatIsSharedAgainIsNotBoundByDevShm) {
  const DaemonProcess daemon;
  const Outcome outcome =
      Process([&] {
        if (!MountSmallDevShm()) return kNoNamespace;
        gco::Heap heap({.struct_size = sizeof(gco_heap_options),
                        .flags = GCO_HEAP_ALWAYS_OFFLOAD,
                        .socket_dir = daemon.socket_dir().c_str(),
                        .stall_ms = 20'000});
        gco_space_desc desc = SpaceOf(16 << 20);
        desc.memory = GCO_MEMORY_ADOPT;
        desc.fd = memfd_create("heap", MFD_CLOEXEC);
        if (ftruncate(desc.fd, static_cast<off_t>(desc.size)) != 0) return 1;
        desc.address = mmap(nullptr, desc.size, PROT_READ | PROT_WRITE, MAP_SHARED, desc.fd, 0);
        heap.CreateSpace(desc).Commit(desc.address, kPage);
        gco::Check(gco_heap_unshare(heap.get()));
        heap.Maintain();
        gco::Check(gco_heap_share(heap.get()));
        std::memset(desc.address, 1, desc.size);  // as libgc does, with no commit
        return 0;
      }).Wait();
  if (outcome.status == kNoNamespace) GTEST_SKIP() << "this user cannot mount a small /dev/shm";
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Api, AFullDevShmIsAnErrorAtCommit) {
  const Outcome outcome =
      Process([] {
        if (!MountSmallDevShm()) return kNoNamespace;
        gco::Heap heap;
        gco::Space space = heap.CreateSpace(SpaceOf(64 << 20));
        if (gco_space_commit(space.get(), space.base(), 8 << 20) != GCO_ERROR_NO_MEMORY) return 1;
        std::puts(gco_last_error());
        space.Commit(space.base(), 1 << 20);
        gco::Check(gco_heap_unshare(heap.get()));
        space.Commit(space.base(), 8 << 20);
        std::memset(space.base(), 1, 8 << 20);
        return 0;
      }).Wait();
  if (outcome.status == kNoNamespace) GTEST_SKIP() << "this user cannot mount a small /dev/shm";
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("8388608 more bytes in /dev/shm"));
}

}  // namespace
}  // namespace gcoffload::test
