// Cost follows work. These count memory, pages and items; the benchmark has the times.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "tests/support/process.h"
#include "tests/support/small_vm.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;
using Object = SmallVm::Object;

constexpr uint64_t kMiB = 1 << 20;

[[maybe_unused]] int64_t ResidentBytes(const std::string& process, const std::string& kind) {
  const std::string status = ReadFile("/proc/" + process + "/status");
  return std::stoll(status.substr(status.find(kind + ":") + kind.size() + 1)) * 1024;
}

class Cost : public testing::TestWithParam<uint32_t> {
 protected:
  gco_report Collect(SmallVm& vm) {
    const gco_report report = vm.Collect(GetParam());
    EXPECT_EQ(report.engine, GetParam() == GCO_CYCLE_LOCAL ? GCO_ENGINE_LOCAL : GCO_ENGINE_CPU)
        << report.reason;
    return report;
  }

  DaemonProcess daemon_;
  gco_heap_options options_{.struct_size = sizeof options_,
                            .flags = GCO_HEAP_ALWAYS_OFFLOAD,
                            .socket_dir = daemon_.socket_dir().c_str(),
                            .stall_ms = 20'000,
                            .budget_ms = 200'000};
};

// A write to the marks of the tree would be a segmentation fault.
TEST_P(Cost, AFurtherRoundLeavesOtherMarksAlone) {
  SmallVm vm(options_);
  Object* const tree = vm.NewTree(1 << 18);
  Object* const late = vm.New(SmallVm::kLeaf);
  vm.heap().Maintain();
  gco::Cycle cycle(vm.heap(), GetParam());
  gco::Roots(cycle).Add(tree);
  cycle.PreClosure();
  cycle.Closure();
  auto* const marks = const_cast<uint64_t*>(vm.space().info().marks);
  constexpr size_t kTreeMarks = (32 << 18) / 64;
  ASSERT_EQ(mprotect(marks, kTreeMarks, PROT_NONE), 0);
  gco::Roots(cycle).Add(late);
  cycle.Closure();
  ASSERT_EQ(mprotect(marks, kTreeMarks, PROT_READ | PROT_WRITE), 0);
  EXPECT_TRUE(vm.heap().IsMarked(late));
  EXPECT_TRUE(vm.heap().IsMarked(tree));
}

TEST_P(Cost, ManyRoundsKeepTheirWeakItemsAndEphemerons) {
  SmallVm vm(options_);
  vm.roots.push_back(vm.NewArrayOfLeaves(SmallVm::kWeakArray, 100'000));
  vm.AddEphemeronChain(20'000, 100);
  for (int cycle = 0; cycle < 2; ++cycle) {
    const gco_report report = Collect(vm);
    EXPECT_EQ(report.marked_objects, 3 + 2 * 20'000 + 200);
    EXPECT_EQ(report.closures, 201);
    EXPECT_EQ(vm.dead_items, 100'000);
  }
}

TEST_P(Cost, RowsCanBeAddedReplacedAndRemovedBetweenAnyCycles) {
  SmallVm vm(options_);
  vm.roots.push_back(nullptr);
  uint32_t key = SmallVm::kFirstFreeKey;
  uint64_t live = 0;
  for (const int added : {3000, 1, 0, 5000, 2}) {
    const uint32_t doomed = vm.AddRow(key++);
    for (int i = 0; i < added; ++i, ++live, key += 11'368) {
      vm.AddRow(key);
      Object* const link = vm.New(key, 1);
      (*link)[0] = static_cast<Object*>(const_cast<void*>(std::exchange(vm.roots[0], link)));
    }
    EXPECT_EQ(Collect(vm).marked_objects, live);
    gco::Check(gco_row_remove(vm.heap().get(), doomed));
  }
  const uint32_t row = vm.AddRow(key);
  Object* const holder = vm.New(key, 1);
  (*holder)[0] = vm.New(SmallVm::kLeaf);
  vm.roots.push_back(holder);
  EXPECT_EQ(Collect(vm).marked_objects, live + 2);
  const gco_row_desc without_slots{.struct_size = sizeof without_slots, .key = key};
  gco::Check(gco_row_replace(vm.heap().get(), row, &without_slots));
  EXPECT_EQ(Collect(vm).marked_objects, live + 1);
  gco::Check(gco_row_remove(vm.heap().get(), row));
  EXPECT_THAT([&] { vm.Collect(GetParam()); },
              testing::ThrowsMessage<gco::Error>(HasSubstr("unknown key")));
}

TEST_P(Cost, NoStrideOfKeysFailsAPrepare) {
  for (const uint64_t stride : {uint64_t{11'368}, uint64_t{1} << 32, uint64_t{2'971'215'073}}) {
    SmallVm vm(options_);
    for (uint64_t i = 0; i < 3100; ++i) vm.AddRow(0x8'0000'0000 + i * stride);
    vm.roots.push_back(vm.NewTree(10));
    EXPECT_EQ(Collect(vm).marked_objects, 10);
  }
}

#ifndef __SANITIZE_ADDRESS__  // its shadow memory would be counted
TEST_P(Cost, ABlockSpaceTakesMemoryForWhatIsCommitted) {
  const auto memory = [&] {
    return ResidentBytes("self", "RssAnon") + ResidentBytes("self", "RssShmem") +
           ResidentBytes(std::to_string(daemon_.process().pid()), "RssAnon");
  };
  const int64_t before = memory();
  SmallVm vm(options_);
  gco::Space space = vm.heap().CreateSpace({.struct_size = sizeof(gco_space_desc),
                                            .kind = GCO_SPACE_BLOCKS,
                                            .size = uint64_t{64} << 30,
                                            .granule = 16});
  const uint32_t block_class = vm.heap().Add(gco_block_class_desc{
      .struct_size = sizeof(gco_block_class_desc), .object_size = 32, .scan = GCO_SCAN_ALL});
  std::byte* const far = space.base() + (uint64_t{63} << 30);
  for (std::byte* const block : {space.base(), far}) {
    space.Commit(block, 4096);
    space.SetSpan(block, 4096, block_class);
  }
  *reinterpret_cast<void**>(space.base()) = far;
  vm.roots.push_back(space.base());
  EXPECT_EQ(Collect(vm).marked_objects, 2);
  EXPECT_LT(memory() - before, 32 * kMiB);
}

TEST_P(Cost, TheMemoryOfManyRootsComesBack) {
  const auto memory = [] {
    return ResidentBytes("self", "RssAnon") + ResidentBytes("self", "RssShmem");
  };
  SmallVm vm(options_);
  vm.roots.assign(4 << 20, vm.New(SmallVm::kLeaf));
  const int64_t before = memory();
  Collect(vm);
  EXPECT_GT(memory() - before, 32 * kMiB);
  vm.roots.resize(1);
  for (int cycle = 0; cycle < 2; ++cycle) Collect(vm);
  EXPECT_LT(memory() - before, 16 * kMiB);
}
#endif

TEST_P(Cost, TooManyRootSlotsAreRefusedAtOnce) {
  SmallVm vm(options_);
  vm.heap().Maintain();
  const void* const slot = vm.New(SmallVm::kLeaf);
  for (const uint64_t count : {GCO_MAX_ROOT_SLOTS + 1, (uint64_t{1} << 61) + 1, UINT64_MAX}) {
    const gco::Cycle cycle(vm.heap(), GetParam());
    gco_roots* const roots = gco_roots_begin(cycle.get(), 0);
    EXPECT_EQ(gco_roots_add_slots(roots, &slot, count, 0), GCO_ERROR_ARGUMENT);
    EXPECT_THAT(gco_last_error(), HasSubstr(std::to_string(count)));
    gco_roots_end(roots);
  }
}

TEST_P(Cost, TheReportSaysWhatMissedTheFastLoop) {
  SmallVm vm(options_, {.spaces = 3, .holes = true});
  vm.roots.push_back(vm.NewGraph(300'000));
  EXPECT_EQ(Collect(vm).slow_objects, 0);
  EXPECT_STREQ(vm.heap().Report().slow_reason, "");

  Object& array = *vm.New(SmallVm::kArray, 500);
  for (uint32_t i = 0; i < array.length; ++i) array[i] = vm.New(SmallVm::kWeakArray, 1);
  vm.roots.push_back(&array);
  const gco_report report = Collect(vm);
  EXPECT_EQ(report.slow_objects, 500);
  EXPECT_STREQ(report.slow_reason,
               "500 like those of row 3, which has ephemerons or many weak slots");
  if (GetParam() == GCO_CYCLE_LOCAL) return;
  EXPECT_THAT(RunProgram({Program("gcoffload"), "tenants"}, {daemon_.environment()}).out,
              HasSubstr(report.slow_reason));
}

TEST_P(Cost, BoundsThatDoNotAlternateAreRefused) {
  SmallVm vm(options_);
  gco::Space space = vm.heap().CreateSpace(
      {.struct_size = sizeof(gco_space_desc), .kind = GCO_SPACE_BOUNDED, .size = kMiB});
  space.Commit(space.base(), kMiB);
  space.info().bounds[1] = {.starts = 0b011, .ends = 0b100};
  EXPECT_THAT([&] { vm.Collect(GetParam()); },
              testing::ThrowsMessage<gco::Error>(HasSubstr("a start inside another object")));
  space.info().bounds[1].starts = 0b001;
  vm.roots.push_back(space.base() + 512);
  EXPECT_EQ(vm.Collect(GetParam()).marked_objects, 1);
}

INSTANTIATE_TEST_SUITE_P(In, Cost, testing::Values(0, GCO_CYCLE_LOCAL),
                         [](const auto& each) { return each.param == 0 ? "Daemon" : "Local"; });

}  // namespace
}  // namespace gcoffload::test
