// What every engine must get right. A test file instantiates it with its own collectors.
#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "tests/support/bounded_heap.h"
#include "tests/support/random_heap.h"
#include "tests/support/shaped_heaps.h"
#include "tests/support/slot_searches.h"
#include "tests/support/vm_layouts.h"

namespace gcoffload::test {

struct Subject {
  std::string name;
  uint64_t seeds;
  // The result keeps alive whatever engine or daemon it needs.
  std::function<std::shared_ptr<Collector>()> make;
};

inline std::string NameOf(const testing::TestParamInfo<Subject>& info) { return info.param.name; }
inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  // A quarter of random headers match.
  static constexpr format::Census kCensus{.header_mask = 0x18, .enabled = 1, .region_shift = 14};

  Trace Compare(TestHeap& heap) {
    const Trace expected = Play(heap, *MakeReferenceCollector());
    Trace actual = Play(heap, *collector_);
    EXPECT_EQ(Difference(expected, actual), "");
    return actual;
  }

  void ExpectMarked(TestHeap heap, uint64_t objects) {
    const Trace trace = Compare(heap);
    ASSERT_STREQ(trace.status.message(), "");
    EXPECT_EQ(trace.steps.back().marked.size(), objects);
  }

  void CompareRandomHeaps(HeapStyle style) {
    for (uint64_t seed = 0; seed < GetParam().seeds && !HasFailure(); ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      RandomHeap random = MakeRandomHeap(style, seed, seed % 8 == 7 ? 20'000 : 1500);
      for (TestHeap::Space& space : random.heap.spaces) {
        if (seed % 2 == 0) space.space.flags |= format::kTracksWrites;
      }
      if (seed % 3 == 1) random.heap.census = kCensus;
      EXPECT_STREQ(Compare(random.heap).status.message(), "");
    }
  }

  const std::shared_ptr<Collector> collector_ = GetParam().make();
};

TEST_P(Conformance, RandomMixedHeaps) { CompareRandomHeaps(HeapStyle::kMixed); }
TEST_P(Conformance, RandomTypedHeaps) { CompareRandomHeaps(HeapStyle::kPlainTyped); }
TEST_P(Conformance, RandomBlockHeaps) { CompareRandomHeaps(HeapStyle::kPlainBlocks); }

TEST_P(Conformance, RandomBoundedHeaps) {
  for (uint64_t seed = 0; seed < GetParam().seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    TestHeap heap = RandomBoundedHeap(seed, 1500);
    if (seed % 3 == 1) heap.census = kCensus;
    const Trace trace = Compare(heap);
    ASSERT_STREQ(trace.status.message(), "");
    EXPECT_GT(trace.steps.back().marked.size(), 100);
  }
}

TEST_P(Conformance, SlotsThatPointIntoRegions) {
  size_t slots = 0;
  for (uint64_t seed = 0; seed < GetParam().seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const std::array styles = {HeapStyle::kMixed, HeapStyle::kPlainTyped, HeapStyle::kPlainBlocks};
    RandomHeap random = MakeRandomHeap(styles[seed % styles.size()], seed, 1500);
    AddSlotSearches(random, seed);
    const Trace trace = Compare(random.heap);
    ASSERT_STREQ(trace.status.message(), "");
    for (const StepResult& step : trace.steps) slots += step.slots.size();
  }
  EXPECT_GT(slots, 100 * GetParam().seeds);
}

// Each has more than one call or one launch can return.
TEST_P(Conformance, SlotsOfLargeHeaps) {
  const auto expect_slots = [&](TestHeap heap, size_t least) {
    heap.script.push_back(RandomSearch(heap, 1));
    heap.script.back().search.encoding = 0;
    EXPECT_GT(Compare(heap).steps.back().slots.size(), least);
  };
  expect_slots(ArrayHeap(200'000), 80'000);
  expect_slots(GraphHeap(100'000), 80'000);
  expect_slots(EphemeronChainHeap(5000), 2000);
  expect_slots(RandomBoundedHeap(1, 1500), 10);
}

TEST_P(Conformance, ManySpacesWithHoles) {
  for (const uint32_t spaces : {1, 2, 32}) {
    TestHeap heap = SpreadGraphHeap(40'000, spaces);
    if (spaces == 2) heap.census = kCensus;
    ExpectMarked(std::move(heap), 40'000);
  }
}

TEST_P(Conformance, LayoutsOfRealVms) {
  for (VmLayout& layout : VmLayouts()) {
    const Trace trace = Compare(layout.heap);
    ASSERT_STREQ(trace.status.message(), "") << layout.name;
    EXPECT_EQ(Difference(layout.expected, trace.steps.back()), "") << layout.name;
  }
}

TEST_P(Conformance, AHeapOfLeavesNeedsNoEncoding) {
  TestHeap heap;
  heap.AddSpace({.base = HighArena(), .size = 4096});
  heap.AddRow({.size_base = 8});
  heap.AddClosure({HighArena(), HighArena() + 512});
  ExpectMarked(std::move(heap), 2);
}

TEST_P(Conformance, ExtremeShapes) {
  ExpectMarked(ListHeap(1'000'000), 1'000'000);
  ExpectMarked(ArrayHeap(200'000), 200'001);
  ExpectMarked(GraphHeap(100'000), 100'000);
  ExpectMarked(EphemeronChainHeap(50'000), 50'002);
  ExpectMarked(NodeHeap(1000,
                        [](uint64_t i) {
                          return std::array{(i + 1) % 1000, i, i / 2};
                        }),
               1000);
  TestHeap all_roots = ListHeap(30'000, true);
  for (uint64_t i = 0; i < 30'000; ++i) {
    all_roots.script[0].roots.push_back(RootAt(HighArena() + i * kNodeSize));
  }
  ExpectMarked(std::move(all_roots), 30'000);
  TestHeap rootless = TreeHeap(100);
  rootless.script[0].roots.clear();
  ExpectMarked(std::move(rootless), 0);
}

TEST_P(Conformance, AScatteredListThatIsCutBetweenCycles) {
  TestHeap heap = ListHeap(50'000, true);
  for (uint64_t cycle = 0; cycle < 3; ++cycle) {
    Step prepare{Step::kPrepare};
    if (cycle != 0) prepare.writes = {{HighArena() + (100 * cycle * kNodeSize + 8), 0, 8}};
    heap.script.push_back(prepare);
    heap.script.push_back(heap.script[0]);
  }
  EXPECT_EQ(Compare(heap).marked_objects.at(1), 50'000);
}

TEST_P(Conformance, ADamagedHeapIsAnErrorThatNamesTheSlot) {
  const VmAddress slot = HighArena() + (3000 * kNodeSize + 8);
  const std::pair<VmAddress, const char*> damages[] = {
      {VmAddress{0x1000}, "outside every space"},
      {HighArena() + (9000 * kNodeSize + 4), "not aligned"},
      {HighArena() + (9000 * kNodeSize + 24), "unknown key"}};
  for (const auto& [target, complaint] : damages) {
    TestHeap heap = TreeHeap(10'000);
    heap.StoreReference(slot, target);
    const Status status = Compare(heap).status;
    EXPECT_EQ(status.code(), Code::kDataLoss);
    EXPECT_THAT(status.message(), testing::AllOf(testing::HasSubstr(complaint),
                                                 testing::HasSubstr("slot " + Hex(slot))));
  }
}

}  // namespace gcoffload::test
