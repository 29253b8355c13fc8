// What crosses between host and device, and that nothing stale is ever read. Under the emulator.
#include <numeric>
#include <set>

#include "kernels/cuda/link.h"
#include "kernels/cuda/pinned_range.h"
#include "kernels/cuda/sparse_buffer.h"
#include "kernels/cuda/write_log.h"
#include "tests/kernels/gpu_fixture.h"
#include "tests/support/process.h"
#include "tests/support/random_heap.h"

namespace gcoffload::test {
namespace {

using cuda::HostMemory;
using cuda::MarkCounts;
using routing::Route;
using testing::HasSubstr;

class GpuTransfers : public GpuTest {
 protected:
  static constexpr uint64_t kHeapBytes = kNodes * kNodeSize;
  static constexpr uint64_t kTableBytes = 16 << 10;  // more than any of these heaps' tables

  // A scanned block, and then blocks of leaves.
  struct Blocks {
    explicit Blocks(uint64_t size) {
      heap.AddSpace({.base = HighArena(),
                     .size = size,
                     .kind = format::SpaceKind::kBlocks,
                     .flags = format::kTracksWrites});
      heap.AddEncoding({});
      scanned = heap.AddBlockClass({.object_size = 32, .scan = format::Scan::kAll});
      unscanned = heap.AddBlockClass({.object_size = 32});
      for (uint64_t at = 0; at < size; at += 4096) {
        heap.SetSpan(HighArena() + at, 4096, at == 0 ? scanned : unscanned);
      }
      heap.AddClosure({HighArena()});
    }

    TestHeap heap;
    uint32_t scanned;
    uint32_t unscanned;
  };

  // Cuts off half of a resident tree.
  static Step Prune(Tenant& tenant) {
    tenant.heap.Store(HighArena() + 8, 0);
    return {.writes = {{HighArena() + 8, 0, 8}}};
  }
};

TEST_F(GpuTransfers, RootSlotsInBlocksWithoutReferencesSurviveAHandOver) {
  constexpr uint64_t kSlots = 1 << 16;
  UseRoutes({Route::kCpuThenGpu});
  Start(Tuned("wide_entries=1"));
  Blocks blocks(4 << 20);
  const VmAddress slots = HighArena() + 4096;
  for (uint64_t i = 0; i < kSlots; ++i) {
    blocks.heap.StoreReference(slots + i * 8, HighArena() + (1 << 20) + i * 32);
  }
  blocks.heap.script[0].roots = {{slots, kSlots, format::RootKind::kSlots}};
  const CycleStats stats = Add(std::move(blocks.heap)).Collect();
  EXPECT_TRUE(stats.used_gpu);
  EXPECT_EQ(stats.marked_objects, kSlots);
}

TEST_F(GpuTransfers, RootSlotsInBlocksWithoutReferencesAreReadAnewEachTime) {
  Start();
  Blocks blocks(1 << 20);
  const VmAddress slot = HighArena() + 8192;
  blocks.heap.script[0].roots.push_back({slot, 1, format::RootKind::kSlots});
  Tenant& tenant = Add(std::move(blocks.heap));
  EXPECT_LT(tenant.Collect().uploaded_bytes, kTableBytes);
  tenant.heap.StoreReference(slot, HighArena() + 64);  // no card, as no object has a slot there
  EXPECT_EQ(tenant.Collect().marked_objects, 2);
}

class GpuSpanClasses : public GpuTransfers, public testing::WithParamInterface<Route::Engines> {};

TEST_P(GpuSpanClasses, ASpanThatIsScannedThenNotThenAgainIsUploadedAgain) {
  UseRoutes({Route::kGpuThenCpu, GetParam(), Route::kGpuThenCpu});
  Start();
  Blocks blocks(8192);
  Tenant& tenant = Add(std::move(blocks.heap));
  tenant.Collect();
  tenant.heap.SetSpan(HighArena(), 4096, blocks.unscanned);
  tenant.heap.StoreReference(HighArena(), HighArena() + 4096);  // no slot, so no card
  tenant.Collect();
  tenant.heap.SetSpan(HighArena(), 4096, blocks.scanned);
  EXPECT_EQ(tenant.Collect().marked_objects, 2);
}

INSTANTIATE_TEST_SUITE_P(WithTheMiddleCycleOn, GpuSpanClasses,
                         testing::Values(Route::kGpuThenCpu, Route::kCpu), [](const auto& route) {
                           return route.param == Route::kCpu ? "Cpu" : "Gpu";
                         });

TEST_F(GpuTransfers, ASpanWhoseSlotsMoveIsUploadedAgain) {
  Start();
  Blocks blocks(8192);
  blocks.heap.SetSpan(
      HighArena(), 4096,
      blocks.heap.AddBlockClass({.object_size = 32, .bitmap = 1, .scan = format::Scan::kBitmap}));
  Tenant& tenant = Add(std::move(blocks.heap));
  tenant.Collect();
  tenant.heap.StoreReference(HighArena() + 8, HighArena() + 4096);  // no slot, so no card
  tenant.heap.SetSpan(HighArena(), 4096, blocks.scanned);
  EXPECT_EQ(tenant.Collect().marked_objects, 2);
}

TEST_F(GpuTransfers, TheGpuPullsAResidentHeapsDirtyCardsItself) {
  Start();
  Tenant& tenant = AddResident();
  const uint64_t full = tenant.Collect().uploaded_bytes;
  AwaitPins(2);
  Step prepare = Prune(tenant);
  for (uint64_t offset = 512 * 7; offset < kHeapBytes; offset += 512 * 20) {
    prepare.writes.push_back({HighArena() + offset, kNodeKey, 8});
  }
  const MarkCounts counts = CountsOf([&] { tenant.Collect(prepare); });
  EXPECT_GE(full, kHeapBytes);
  EXPECT_LT(counts.sent_bytes, kHeapBytes / 20 + kTableBytes);
  EXPECT_LT(counts.staged_bytes, kTableBytes);
  EXPECT_EQ(device().bytes_copied_from_heaps, 0);
  std::printf("sent %lu bytes, then %lu; the host staged %lu\n", full, counts.sent_bytes,
              counts.staged_bytes);
}

TEST_F(GpuTransfers, AFurtherClosureMovesOnlyTheMarksThatChange) {
  Start();
  Tenant& tenant = Add(TreeHeap(kNodes));
  tenant.heap.script[0].roots = {RootAt(HighArena() + 64 * kNodeSize)};
  tenant.Collect();
  AwaitPins(2);
  std::vector<format::Item> deferred;
  ASSERT_TRUE(tenant.collector.Prepare({}).ok());
  ASSERT_TRUE(tenant.collector.Closure(tenant.heap.script[0], deferred).ok());
  const VmAddress leaf = HighArena() + (kNodes - 1) * kNodeSize;
  const auto close = [&](VmAddress root) {
    return CountsOf(
        [&] { EXPECT_TRUE(tenant.collector.Closure({.roots = {RootAt(root)}}, deferred).ok()); });
  };
  const MarkCounts one_more = close(leaf);
  const MarkCounts none = close(leaf);
  // One sheet, to the daemon's bitmap and to the exchange segment, and by no host thread.
  EXPECT_EQ(one_more.fetched_bytes - none.fetched_bytes, 2 * 512);
  EXPECT_EQ(one_more.staged_bytes, none.staged_bytes);
  EXPECT_LT(one_more.sent_bytes, 1024);
  std::printf("sent %lu bytes, fetched %lu\n", one_more.sent_bytes, one_more.fetched_bytes);
  uint64_t marked = 0;
  EXPECT_TRUE(tenant.collector.Release(marked).ok());
}

TEST_F(GpuTransfers, PinnedBitmapsOfRandomHeapsGetEveryMark) {
  Start();
  for (uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    tenants_.clear();
    Tenant& tenant = Add(MakeRandomHeap(HeapStyle::kMixed, seed, 500).heap);
    tenant.heap.script.resize(1);
    tenant.heap.script[0].writes.clear();
    tenant.Collect();
    EXPECT_TRUE(Eventually([&] { return device().pins(HostMemory::kTenantsReadOnly) != 0; }));
    EXPECT_TRUE(tenant.Collect().used_gpu);
  }
}

TEST_F(GpuTransfers, MemoryIsPinnedBetweenCyclesAndNeverReadStale) {
  Start();
  Tenant& tenant = AddResident();
  tenant.Collect();
  EXPECT_EQ(device().bytes_copied_from_heaps, 0);
  AwaitPins(2);
  tenant.Collect({.writes = {{HighArena(), 0, kHeapBytes}}});
  EXPECT_EQ(device().bytes_copied_from_heaps, kHeapBytes);

  device().DetachPinnedPages(tenant.heap.BytesAt(HighArena()), 4096);
  ++tenant.heap.spaces[0].chunks[0].generation;
  Prune(tenant);
  EXPECT_EQ(tenant.Collect().marked_objects, kResidentLive / 2 + 1);
}

TEST_F(GpuTransfers, APinOutlastsAnEmptyChunkForSomeCyclesAndNeverGoesInsideOne) {
  Start();
  Tenant& tenant = AddResident();
  tenant.Collect();
  AwaitPins(2);
  const uint64_t unpins = device().unpins;
  format::Chunk& second = tenant.heap.spaces[0].chunks[1];
  second.committed = 0;
  tenant.Collect();
  second.committed = 1;
  tenant.Collect();
  EXPECT_EQ(device().bytes_copied_from_heaps, format::kChunkSize);

  ++second.generation;
  std::vector<format::Item> deferred;
  ASSERT_TRUE(tenant.collector.Prepare({}).ok() &&
              tenant.collector.Closure(tenant.heap.script[0], deferred).ok());
  EXPECT_EQ(device().unpins, unpins);
  uint64_t marked = 0;
  ASSERT_TRUE(tenant.collector.Release(marked).ok());
  EXPECT_TRUE(Eventually([&] { return device().unpins == unpins + 1; }));
  AwaitPins(2);

  second.committed = 0;
  for (uint32_t cycle = 0; cycle <= cuda::PinnedRange::kCoversKept; ++cycle) tenant.Collect();
  AwaitPins(1);
}

TEST_F(GpuTransfers, DeviceMemoryFollowsTheChunksInUse) {
  constexpr uint64_t kChunks = 512;
  Start({.memory_budget = 32 << 20});
  TestHeap heap = TreeHeap(100);
  const VmAddress far = HighArena() + (kChunks - 1) * format::kChunkSize + (1 << 30);
  heap.AddSpace(
      {.base = HighArena() + (1 << 30), .size = kChunks * format::kChunkSize, .key = {.width = 8}},
      "xx" + std::string(kChunks - 3, '.') + "x");
  heap.Store(far, kNodeKey);
  heap.script[0].roots.push_back(RootAt(far));
  Tenant& tenant = Add(std::move(heap));
  EXPECT_TRUE(tenant.Collect().used_gpu);
  // Four of the heap's, and those at both ends of its marks.
  const uint64_t chunks = device().backed_chunks;
  EXPECT_LE(chunks, 4 + 3);
  const uint64_t used = status().used_bytes;

  tenant.heap.spaces[1].chunks[1].committed = 0;
  EXPECT_TRUE(tenant.Collect().used_gpu);
  EXPECT_TRUE(Eventually([&] { return status().used_bytes == used - format::kChunkSize; }));
  EXPECT_EQ(device().backed_chunks, chunks - 1);
  tenants_.clear();
  EXPECT_EQ(device().backed_chunks, 0);
  EXPECT_EQ(status().failure, "");
}

TEST_F(GpuTransfers, AResidentHeapThatGrowsSendsOnlyItsNewChunk) {
  Start();
  Tenant& tenant = AddResident();
  tenant.heap.spaces[0].chunks[1].committed = 0;
  tenant.Collect();
  tenant.heap.spaces[0].chunks[1].committed = 1;
  EXPECT_LT(tenant.Collect().uploaded_bytes, format::kChunkSize + kTableBytes);
}

TEST_F(GpuTransfers, AnIdleTenantIsUnpinnedAndStaysResident) {
  Start(Tuned("unpin_after_s=2"));
  Tenant& tenant = AddResident();
  tenant.Collect();
  AwaitPins(2);
  AwaitPins(0, 0);
  EXPECT_LT(tenant.Collect().uploaded_bytes, kTableBytes);
  AwaitPins(2);
}

TEST_F(GpuTransfers, StagesWhereTheDeviceRefusesToPin) {
  Start(Tuned("staging_kib=64"));
  device().refuse_tenants_memory = true;
  Tenant& tenant = AddResident();
  tenant.Collect();
  EXPECT_GT(CountsOf([&] {
              tenant.Collect({.writes = {{HighArena(), 0, kHeapBytes}}});
            }).staged_bytes,
            kHeapBytes);
  EXPECT_EQ(tenant.Collect(Prune(tenant)).marked_objects, kResidentLive / 2 + 1);
  EXPECT_TRUE(Eventually([&] { return !status().staging_reason.empty(); }));
}

TEST_F(GpuTransfers, EvictsTheLeastRecentlyUsedAndLeavesWhatDoesNotFitToTheCpu) {
  Start({.memory_budget = 22 << 20});
  Tenant& first = AddResident();
  Tenant& second = AddResident();
  for (Tenant* tenant : {&first, &second, &first, &AddResident()}) tenant->Collect();
  EXPECT_EQ(status().resident_heaps, 2);
  EXPECT_LT(first.Collect().uploaded_bytes, kTableBytes);
  EXPECT_GT(second.Collect().uploaded_bytes, kHeapBytes);
  const CycleStats large = Add(TreeHeap(8 * kNodes)).Collect();
  EXPECT_FALSE(large.used_gpu);
  EXPECT_THAT(large.engine_reason, HasSubstr("do not fit in device-memory"));
  EXPECT_LE(status().used_bytes, 22 << 20);
}

TEST_F(GpuTransfers, WritesMadeInACycleOnTheCpuReachTheResidentCopy) {
  UseRoutes({Route::kGpuThenCpu, Route::kCpu, Route::kGpuThenCpu});
  Start();
  Tenant& tenant = AddResident();
  tenant.Collect();
  EXPECT_FALSE(tenant.Collect(Prune(tenant)).used_gpu);
  const CycleStats third = tenant.Collect();
  EXPECT_EQ(third.marked_objects, kResidentLive / 2 + 1);
  EXPECT_LT(third.uploaded_bytes, kTableBytes);
}

TEST_F(GpuTransfers, WritesMadeInACycleThatWasTurnedAwayReachTheResidentCopy) {
  Start();
  Tenant& tenant = AddResident();
  tenant.Collect();
  // More roots than the queues were made for, and no memory to enlarge them.
  tenant.heap.script[0].roots.resize(1 << 18, RootAt(HighArena()));
  device().fail_allocations = true;
  EXPECT_FALSE(tenant.Collect(Prune(tenant)).used_gpu);
  device().fail_allocations = false;
  tenant.heap.script[0].roots.resize(1);
  const CycleStats third = tenant.Collect();
  EXPECT_TRUE(third.used_gpu);
  EXPECT_EQ(third.marked_objects, kResidentLive / 2 + 1);
  EXPECT_LT(third.uploaded_bytes, kTableBytes);
}

TEST_F(GpuTransfers, ANewDescriptionSendsOnlyWhatWasWrittenEvenWithoutCards) {
  Start();
  Tenant& tenant = Add(NodeHeap(kNodes, [](uint64_t) { return std::array{~0UL, ~0UL, ~0UL}; }));
  EngineCollector& collector = tenant.collector;
  collector.concurrent = true;
  std::vector<format::Item> deferred;
  ASSERT_TRUE(collector.Prepare({}).ok() &&
              collector.Closure(tenant.heap.script[0], deferred).ok());
  tenant.heap.StoreReference(HighArena() + 8, HighArena() + kNodeSize);
  const MarkCounts counts = CountsOf([&] {
    EXPECT_TRUE(collector.Redescribe({{{HighArena() + 8, 8}}}).ok());
    EXPECT_TRUE(collector.Closure({}, deferred).ok());
  });
  uint64_t marked = 0;
  EXPECT_TRUE(collector.Release(marked).ok());
  EXPECT_EQ(marked, 2);
  EXPECT_LT(counts.sent_bytes, kHeapBytes / 64 + kTableBytes);  // the marks go again
  EXPECT_GT(tenant.Collect().uploaded_bytes, kHeapBytes);
}

TEST_F(GpuTransfers, RootSlotsThatRepeatAreLeftToTheCpu) {
  Start();
  Blocks blocks(1 << 20);
  blocks.heap.StoreReference(HighArena() + 8192, HighArena() + 64);
  blocks.heap.script[0].roots.resize(6, {HighArena(), 1 << 17, format::RootKind::kSlots});
  const CycleStats stats = Add(std::move(blocks.heap)).Collect();
  EXPECT_EQ(stats.marked_objects, 2);
  EXPECT_THAT(stats.engine_reason, HasSubstr("the same slots again and again"));
}

TEST(WriteLog, GivesUpOnRangesThatRepeatOrLieInHoles) {
  TestHeap heap;
  heap.AddSpace(
      {.base = HighArena(), .size = 16 * format::kChunkSize, .flags = format::kTracksWrites},
      "x..............x");
  const MarkedImage image(heap);
  Model model;
  ASSERT_TRUE(model.Compile(image.image()).ok());
  cuda::WriteLog log;
  log.BeginCycle(model);
  EXPECT_TRUE(log.Take()[0].everywhere);
  const auto gives_up = [&](uint64_t count, uint64_t stride, uint64_t size) {
    std::vector<AddressRange> ranges(count);
    for (uint64_t i = 0; i < count; ++i) ranges[i] = {HighArena() + i * stride, size};
    log.Note(ranges);
    return log.Take()[0].everywhere;
  };
  EXPECT_TRUE(gives_up(5, 0, format::kChunkSize));
  EXPECT_TRUE(gives_up(16, format::kChunkSize, 1));
  EXPECT_FALSE(gives_up(2, 15 * format::kChunkSize, format::kChunkSize));
}

TEST(DeviceMemory, IsZeroedBeforeATenantGetsIt) {
  simt::EmulatedDevice device;
  cuda::DevicePool pool{device, 1 << 20, [] { return false; }};
  cuda::DeviceBuffer buffer(pool);
  ASSERT_TRUE(buffer.Reserve(4096).ok() && device.Synchronize(cuda::Stream::kTransfer).ok());
  EXPECT_EQ(std::count(buffer.get(), buffer.get() + 4096, std::byte{0}), 4096);
}

TEST(SparseBuffer, GivesUpItsOwnSpareChunksToStayInItsBudget) {
  using format::kChunkSize;
  simt::EmulatedDevice device;
  cuda::DevicePool pool{device, 2 * kChunkSize, [] { return false; }};
  cuda::SparseBuffer buffer(pool);
  const auto use = [&](uint64_t first, uint64_t count) {
    EXPECT_TRUE(buffer.Cover(uint64_t{16} << 30).ok());
    buffer.Want({first * kChunkSize, (first + count) * kChunkSize});
    return buffer.Charge().ok() && buffer.Back(first).ok() && buffer.Back(first + 1).ok();
  };
  EXPECT_TRUE(use(0, 2));
  EXPECT_TRUE(use(8000, 2));
  EXPECT_EQ(device.backed_chunks, 2);
  EXPECT_FALSE(use(8000, 3));
  EXPECT_EQ(pool.used, 2 * kChunkSize);
  // Not even the emulator lets a chunk without memory be touched.
  EXPECT_FALSE(device.Zero(buffer.get() + 7999 * kChunkSize, 2 * kChunkSize).ok());
}

TEST(Stagers, GivesEachShareAThreadOfItsOwn) {
  cuda::Stagers stagers(4);
  for (const uint32_t shares : {4, 1, 3}) {
    std::vector<std::thread::id> ids(shares);
    stagers.Run(shares, [&](uint32_t share) { ids.at(share) = std::this_thread::get_id(); });
    EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), shares);
    EXPECT_THAT(ids, testing::Each(testing::Ne(std::thread::id())));
  }
}

TEST(Link, StagesALargeUploadOnSeveralThreads) {
  constexpr uint64_t kBytes = 2 << 20;
  simt::EmulatedDevice device;
  cuda::DevicePool pool{device, kBytes, [] { return false; }};
  const cuda::Tuning tuning;
  cuda::Link link(device, tuning);
  cuda::DeviceBuffer remote(pool);
  ASSERT_TRUE(link.Create().ok() && remote.Reserve(kBytes).ok());
  std::vector<uint32_t> words(kBytes / 4);
  std::iota(words.begin(), words.end(), 1);
  const auto* const heap = reinterpret_cast<const std::byte*>(words.data());
  for (uint64_t at = 0; at < kBytes; at += cuda::kGroup) {
    link.SendUnits(remote.get() + at, heap + at, nullptr, ~uint64_t{0});
  }
  ASSERT_TRUE(link.Finish().ok());
  EXPECT_EQ(std::memcmp(remote.get(), words.data(), kBytes), 0);
  EXPECT_NE(link.helpers_time(), Clock::duration());
}

}  // namespace
}  // namespace gcoffload::test
