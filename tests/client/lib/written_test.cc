// What counts as written, and what a rescan or a changed description does with single objects.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cstring>
#include <gcoffload.hpp>

#include "tests/client/lib/concurrent_fixture.h"

namespace gcoffload::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

constexpr uint64_t kPage = 4096;
constexpr uint64_t kCommitted = 8 << 20;

// A typed heap of cells, each a key and then a slot.
class Cells : public testing::Test {
 protected:
  enum Key : uint64_t { kStrong = 1, kWeak, kDeferred, kRedirect, kUnknown };
  using Offsets = std::vector<std::pair<uint64_t, uint64_t>>;

  void Create(gco_space_desc desc) {
    heap_.emplace(PatientOptions(daemon_.socket_dir()));
    desc.struct_size = sizeof desc;
    desc.size = 8 * kCommitted;
    desc.key.width = 8;
    space_.emplace(heap_->CreateSpace(desc));
    space_->Commit(space_->base(), kCommitted);
    heap_->Add(gco::Sized<gco_encoding_desc>());
    gco_run run{.struct_size = sizeof run, .offset = 8, .count = {.addend = 1}};
    heap_->Add(gco_row_desc{sizeof(gco_row_desc), GCO_ROW_DEFERRED, kDeferred, {}, 4 * kPage});
    heap_->Add(gco_row_desc{sizeof(gco_row_desc), GCO_ROW_REDIRECT, kRedirect, {}, 16});
    heap_->Add({.struct_size = sizeof(gco_row_desc), .key = kStrong, .run_count = 1, .runs = &run});
    run.strength = 1;
    heap_->Add({.struct_size = sizeof(gco_row_desc), .key = kWeak, .run_count = 1, .runs = &run});
    ASSERT_TRUE(heap_->Maintain());
  }

  gco_heap* heap() const { return heap_->get(); }
  std::byte* At(uint64_t offset) const { return space_->base() + offset; }
  void Put(uint64_t offset, Key key, const void* slot = nullptr) const {
    const uint64_t words[] = {key, reinterpret_cast<uintptr_t>(slot)};
    std::memcpy(At(offset), words, sizeof words);
  }

  void Begin(uint32_t flags = GCO_CYCLE_CONCURRENT) const {
    gco::Check(gco_prepare(heap(), flags));
    gco::Check(gco_pre_closure(heap()));
  }

  // The kind of each item that comes back, and the address that it is about.
  std::vector<std::pair<int, void*>> Close(std::vector<const void*> references = {}) const {
    gco_roots* const roots = gco_roots_begin(heap(), 0);
    gco::Check(gco_roots_add(roots, references.data(), references.size()));
    gco_roots_end(roots);
    gco_list list{};
    gco::Check(gco_closure(heap(), 0, &list));
    std::vector<std::pair<int, void*>> items;
    for (const gco_item& item : std::span(list.items, list.count)) {
      items.emplace_back(item.kind, item.kind == GCO_ITEM_OBJECT ? item.object : item.target);
    }
    return items;
  }

  Offsets Rescan() const {
    gco_written written{};
    gco::Check(gco_rescan(heap(), &written));
    Offsets offsets;
    for (const gco_extent& extent : std::span(written.extents, written.count)) {
      offsets.emplace_back(static_cast<std::byte*>(extent.address) - At(0), extent.size);
      written.bytes -= extent.size;
    }
    EXPECT_EQ(written.bytes, 0);
    return offsets;
  }

  DaemonProcess daemon_{{"--engine", "cuda"}, EmulatedDaemon()};
  std::optional<gco::Heap> heap_;
  std::optional<gco::Space> space_;
};

class KernelTracking : public Cells {
 protected:
  void SetUp() override {
    if (gco_tracking_check() != GCO_OK) GTEST_SKIP() << gco_last_error();
  }
};

TEST_F(KernelTracking, NamesEachSmallPageOnceWhoeverWroteIt) {
  Create({.flags = GCO_SPACE_TRACK_WRITES});
  Put(0, kStrong);
  Begin();
  EXPECT_THAT(Rescan(), IsEmpty());
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  ASSERT_EQ(write(ends[1], "x", 1), 1);
  ASSERT_EQ(read(ends[0], At(700 * kPage), 1), 1);
  close(ends[0]);
  close(ends[1]);
  Put(3 * kPage - 8, kStrong);
  EXPECT_THAT(Rescan(), ElementsAre(Pair(2 * kPage, 2 * kPage), Pair(700 * kPage, kPage)));
  EXPECT_THAT(Rescan(), IsEmpty());

  Offsets scattered;
  for (uint64_t offset = 0; offset < kCommitted; offset += 2 * kPage) {
    Put(offset, kStrong);
    scattered.emplace_back(offset, kPage);
  }
  EXPECT_EQ(Rescan(), scattered);
  space_->Commit(At(kCommitted), kPage);
  Put(kCommitted, kStrong);
  EXPECT_THAT(Rescan(), ElementsAre(Pair(kCommitted, kPage)));
}

TEST_F(KernelTracking, DoubtsAllAfterARemapOrWhenItsDescriptorIsClosed) {
  const int file = memfd_create("heap", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(file, 8 * kCommitted), 0);
  const int protection = PROT_READ | PROT_WRITE;
  void* const memory = mmap(nullptr, 8 * kCommitted, protection, MAP_SHARED, file, 0);
  Create({.flags = GCO_SPACE_TRACK_WRITES,
          .memory = GCO_MEMORY_BORROWED,
          .address = memory,
          .fd = file});
  Begin();
  Put(0, kStrong);
  ASSERT_EQ(mmap(memory, kPage, protection, MAP_SHARED | MAP_FIXED, file, 0), memory);
  EXPECT_THAT(Rescan(), ElementsAre(Pair(0, kCommitted)));
  EXPECT_THAT(Rescan(), IsEmpty());

  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (std::filesystem::read_symlink(entry, gone) == "anon_inode:[userfaultfd]") {
      close(std::stoi(entry.path().filename()));
    }
  }
  EXPECT_THAT(Rescan(), ElementsAre(Pair(0, kCommitted)));
  Put(kPage, kStrong);
  EXPECT_THAT(Rescan(), ElementsAre(Pair(kPage, kPage)));
  heap_.reset();
  munmap(memory, 8 * kCommitted);
  close(file);
}

TEST_F(KernelTracking, KeepsACopyOnTheGpuUpToDate) {
  Create({.flags = GCO_SPACE_TRACK_WRITES});
  const auto collect = [&](uint32_t flags) {
    Begin(flags);
    Close({At(0)});
    gco::Check(gco_release(heap()));
    return heap_->Report();
  };
  Put(0, kStrong);
  EXPECT_GE(collect(0).uploaded_bytes, kCommitted);
  collect(0);  // the first cycle learned that watching pays
  for (uint64_t cell = 1; cell <= 4; ++cell) {
    Put((cell - 1) * 500 * kPage, kStrong, At(cell * 500 * kPage));
    Put(cell * 500 * kPage, kStrong);
    const gco_report report = collect(cell % 2 == 0 ? GCO_CYCLE_CONCURRENT : 0);
    EXPECT_EQ(report.marked_objects, cell + 1);
    EXPECT_LT(report.uploaded_bytes, 8 * kPage);
  }
}

TEST_F(Cells, ASandboxThatForbidsTrackingIsNamedAndAllCountsAsWritten) {
  Process sandboxed([&] {
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog program{std::size(rules), rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
    if (gco_tracking_check() != GCO_ERROR_SYSTEM) return 1;
    std::fputs(gco_last_error(), stderr);
    Create({.flags = GCO_SPACE_TRACK_WRITES});
    Begin();
    const Offsets all{{0, kCommitted}};
    const Offsets first = Rescan();
    return first == all && Rescan() == all ? 0 : 2;
  });
  const Outcome outcome = sandboxed.Wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::HasSubstr("a seccomp profile forbids it"));
}

TEST_F(Cells, WhatCannotBeReadComesBackOnceAndWhatIsNewDoesNot) {
  Create({});
  Put(0, kStrong, At(16));
  Put(16, kUnknown);
  Put(32, kStrong, At(4 * kCommitted));
  Put(48, kStrong, At(3));
  Put(64, kStrong, At(3));
  Begin();
  EXPECT_THAT(Close({At(0), At(32), At(48)}),
              testing::UnorderedElementsAre(Pair(GCO_ITEM_UNREADABLE, At(16)),
                                            Pair(GCO_ITEM_UNREADABLE, At(3))));
  EXPECT_THAT(Close({At(64)}), IsEmpty());
}

TEST_F(Cells, ADeferredObjectComesBackWhenAnyOfItIsWritten) {
  Create({});
  Put(0, kDeferred);
  Begin();
  EXPECT_THAT(Close({At(0)}), ElementsAre(Pair(GCO_ITEM_OBJECT, At(0))));
  for (const uint64_t offset : {4 * kPage - 1, 4 * kPage}) {
    ASSERT_GCO_OK(gco_note_write(heap(), At(offset), 1));
    Rescan();
    EXPECT_EQ(Close().size(), offset < 4 * kPage ? 1 : 0);
  }
}

TEST_F(Cells, AWeakSlotThatWasWrittenIsListedWithItsNewTarget) {
  Create({});
  Put(0, kWeak);
  Put(16, kStrong);
  Begin();
  Close({At(0)});
  Put(0, kWeak, At(16));
  ASSERT_GCO_OK(gco_note_write(heap(), At(8), 8));
  Rescan();
  Close();
  gco_list dead{};
  ASSERT_GCO_OK(gco_post_closure(heap(), GCO_ALL_STRENGTHS, &dead));
  ASSERT_EQ(dead.count, 1);
  EXPECT_EQ(dead.items[0].target, At(16));
}

TEST_F(Cells, AMarkOnWhatBecomesARedirectLosesNothing) {
  Create({});
  Put(0, kStrong, At(32));
  Put(16, kStrong);
  Begin();
  Close({At(0)});
  Put(32, kRedirect);
  ASSERT_GCO_OK(gco_note_write(heap(), At(32), 8));
  Rescan();
  Close();
  EXPECT_TRUE(heap_->IsMarked(At(16)));
}

TEST_F(Cells, DecommittedMarksLastUntilRelease) {
  Create({});
  Put(kPage, kStrong);
  Begin();
  Close({At(kPage)});
  space_->Decommit(At(kPage), kPage);
  EXPECT_TRUE(heap_->IsMarked(At(kPage)));
  ASSERT_GCO_OK(gco_release(heap()));
  EXPECT_FALSE(heap_->IsMarked(At(kPage)));
}

TEST_F(Cells, ACensusKnowsTheRowsOfTheLastClosure) {
  Create({});
  Put(0, kStrong);
  Put(16, kUnknown);
  uint64_t live_bytes = 0;
  const gco_census_desc census{sizeof census, 48, At(0), kCommitted, &live_bytes};
  Begin();
  Close({At(0)});
  ASSERT_GCO_OK(gco_census(heap(), &census));
  heap_->Add(gco_row_desc{sizeof(gco_row_desc), GCO_ROW_SCANNED, kUnknown, {}, 16});
  Close({At(16)});
  ASSERT_GCO_OK(gco_census(heap(), &census));
  EXPECT_EQ(live_bytes, 16);
}

TEST_F(Cells, MisuseIsNamed) {
  Create({});
  Begin(0);
  EXPECT_EQ(gco_closure_start(heap(), 0), GCO_ERROR_ORDER);
  EXPECT_STREQ(gco_last_error(), "gco_closure_start needs a cycle begun with GCO_CYCLE_CONCURRENT");
  EXPECT_EQ(gco_space_commit(space_->get(), At(0), 1), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_space_preset_range(space_->get(), At(0), 9 * kCommitted), GCO_ERROR_ARGUMENT);
  gco_cancel(heap());
  EXPECT_THAT(Close(), IsEmpty());
  ASSERT_GCO_OK(gco_release(heap()));

  const auto census = gco::Sized<gco_census_options>();
  ASSERT_GCO_OK(gco_census_request(heap(), &census));
  Begin();
  EXPECT_EQ(gco_closure_poll(heap(), nullptr), GCO_ERROR_ORDER);
  EXPECT_EQ(gco_rescan(heap(), nullptr), GCO_ERROR_ARGUMENT);
  EXPECT_STREQ(gco_last_error(), "a cycle that takes a census cannot rescan");
}

}  // namespace
}  // namespace gcoffload::test
