// States of a shared heap that real programs reach only by their timing.
#include "client/bindings/common/shared_heap.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <future>
#include <random>
#include <span>

namespace gcoffload::binding {
namespace {

using format::kChunkSize;

constexpr int kWritable = PROT_READ | PROT_WRITE;
constexpr uint64_t kReserved = uint64_t{4} << 30;

TEST(PageRuns, AgreeWithATableOfPages) {
  std::mt19937 random(1);
  PageRuns runs;
  std::array<std::pair<Backing, int>, 64> pages{};
  for (int step = 0; step < 5000; ++step) {
    const uint64_t begin = random() % pages.size();
    const uint64_t end = begin + 1 + random() % std::min<size_t>(pages.size() - begin, 12);
    const std::pair state(random() % 2 != 0 ? Backing::kShared : Backing::kPrivate, random() % 2);
    ASSERT_TRUE(runs.MakeRoom());
    runs.Set({begin, end, state.first, static_cast<int>(state.second)});
    std::fill(&pages[begin], pages.data() + end, state);
    for (uint64_t page = 0; page < pages.size(); ++page) {
      const PageRun run = runs.At(page, pages.size());
      ASSERT_EQ(std::pair(run.backing, run.protection), pages[page]) << step;
      ASSERT_TRUE(run.end == pages.size() || pages[run.end] != pages[page]) << step;
    }
  }
}

// It has been through a fork beside another thread, and one piece has moved back.
class PartlySharedHeap : public testing::Test {
 protected:
  void SetUp() override {
    heap_.Place(reinterpret_cast<uintptr_t>(base_), 0);
    Grow(4 * kChunkSize);
    ASSERT_EQ(heap_.Vouch(), kNoReason);
    ForkAndScribble();
    ASSERT_EQ(heap_.Share(Deadline::min()), kNotShared);
    ASSERT_TRUE(heap_.IsInFile(base_, kChunkSize));
    ASSERT_FALSE(heap_.IsInFile(base_ + kChunkSize, 1));
  }
  void TearDown() override {
    end_.set_value();
    munmap(base_, kReserved);
  }

  std::span<char> bytes() const { return {base_, expected_.size()}; }
  void Add(uint64_t size) {
    char* const end = base_ + heap_.addresses().size;
    ASSERT_TRUE(Pages::MapAt(end, size));
    heap_.Add(end, size, kWritable);
  }
  void Grow(uint64_t size) {
    Add(size);
    expected_.resize(expected_.size() + size);
    Fill(expected_.size() - size, size, 'a');
  }
  void Fill(uint64_t offset, uint64_t size, char value) {
    std::fill_n(base_ + offset, size, value);
    std::fill_n(&expected_[offset], size, value);
  }
  void Discard(uint64_t offset, uint64_t size, int advice = MADV_DONTNEED) {
    EXPECT_EQ(heap_.Discard(base_ + offset, size, advice), 0);
    std::fill_n(&expected_[offset], size, 0);
  }
  void ForkAndScribble() {
    heap_.BeforeFork();
    const pid_t child = fork();
    if (child == 0) {
      heap_.AfterForkInChild();
      const bool same = std::ranges::equal(bytes(), expected_);
      std::ranges::fill(bytes(), 'c');
      _exit(same ? 0 : 1);
    }
    heap_.AfterForkInParent();
    int status = 1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
  // The file is what the daemon would read.
  void FinishAndCompare() {
    EXPECT_TRUE(std::ranges::equal(bytes(), expected_));
    ASSERT_EQ(heap_.Share(), kNoReason);
    EXPECT_EQ(heap_.Vouch(), kNoReason);
    EXPECT_TRUE(std::ranges::equal(bytes(), expected_));
    std::string in_file(expected_.size(), '?');
    EXPECT_EQ(pread(file(), in_file.data(), in_file.size(), 0), std::ssize(in_file));
    EXPECT_TRUE(in_file == expected_);
  }
  int file() const { return heap_.file().descriptor().get(); }

  std::promise<void> end_;
  std::future<void> other_thread_ = std::async([this] { end_.get_future().wait(); });
  char* const base_ = reinterpret_cast<char*>(ReserveAddresses(kReserved));
  SharedHeap heap_{"test-heap"};
  std::string expected_;
};

TEST_F(PartlySharedHeap, KeepsWritesAndGrowthOnBothSides) {
  Fill(kChunkSize - 10, 20, 'b');
  Grow(kChunkSize + PageSize());
  FinishAndCompare();
}

TEST_F(PartlySharedHeap, DiscardsOnEitherSideAndAcross) {
  Discard(0, PageSize());
  Discard(2 * kChunkSize, PageSize(), MADV_FREE);
  Discard(kChunkSize - PageSize(), 2 * PageSize());
  FinishAndCompare();
}

TEST_F(PartlySharedHeap, KeepsItsEpochWhenItOutgrowsItsFile) {
  const uint64_t epoch = heap_.epoch();
  Add(heap_.file().size());
  FinishAndCompare();
  EXPECT_GE(heap_.file().size(), heap_.addresses().size);
  EXPECT_EQ(heap_.epoch(), epoch);
}

TEST_F(PartlySharedHeap, KeepsProtectionsThatItWasNotToldOf) {
  for (char* const guard : {base_, base_ + kChunkSize}) mprotect(guard, PageSize(), PROT_READ);
  heap_.Unshare();
  FinishAndCompare();
  for (char* const guard : {base_, base_ + kChunkSize}) {
    // The kernel refuses to write there, and raises no signal.
    EXPECT_EQ(pread(file(), guard, 1, 0), -1);
    EXPECT_EQ(errno, EFAULT);
  }
}

TEST_F(PartlySharedHeap, IsPrivateAfterAFork) {
  ForkAndScribble();
  FinishAndCompare();
}

TEST_F(PartlySharedHeap, StartsAgainIfTheProgramClosesItsFile) {
  close(file());
  FinishAndCompare();
}

TEST_F(PartlySharedHeap, DoesNotHoldTwiceWhatIsFirstTouchedAfterAFork) {
  FinishAndCompare();
  Add(8 * kChunkSize);
  const Descriptor former = Descriptor::CopyOf(file());
  heap_.Unshare();
  std::fill_n(base_ + expected_.size(), 8 * kChunkSize, 'd');
  heap_.Tidy();
  struct stat status {};
  ASSERT_EQ(fstat(former.get(), &status), 0);
  EXPECT_EQ(status.st_blocks, 0);
  expected_.append(8 * kChunkSize, 'd');
  FinishAndCompare();
}

}  // namespace
}  // namespace gcoffload::binding
