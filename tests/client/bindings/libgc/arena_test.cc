// An arena that is partly shared, which real programs reach only by their timing.
#include "client/bindings/libgc/arena.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <span>

namespace gcoffload::libgc {
namespace {

using format::kChunkSize;

class PartlySharedArena : public testing::Test {
 protected:
  void SetUp() override {
    Grow(4 * kChunkSize);
    ASSERT_TRUE(arena_.Share(Deadline::min()).ok());
    ASSERT_EQ(arena_.shared_bytes(), kChunkSize);
    ASSERT_FALSE(arena_.shared());
  }
  void TearDown() override { munmap(bytes().data(), bytes().size()); }

  std::span<char> bytes() const {
    return {reinterpret_cast<char*>(Raw(arena_.used().begin)), arena_.used().size};
  }
  void Grow(uint64_t size) {
    ASSERT_NE(arena_.Grow(size), nullptr);
    expected_.resize(bytes().size());
    Fill(bytes().size() - size, size, 'a');
  }
  void Fill(uint64_t offset, uint64_t size, char value) {
    std::fill_n(&bytes()[offset], size, value);
    std::fill_n(&expected_[offset], size, value);
  }
  void Discard(uint64_t offset, uint64_t size) {
    EXPECT_EQ(arena_.Discard(&bytes()[offset], size, MADV_DONTNEED), 0);
    std::fill_n(&expected_[offset], size, 0);
  }
  // The file is what the daemon would read.
  void FinishAndCompare() {
    EXPECT_TRUE(std::ranges::equal(bytes(), expected_));
    for (int step = 0; step < 10; ++step) ASSERT_TRUE(arena_.Share(Deadline::min()).ok());
    ASSERT_TRUE(arena_.shared());
    EXPECT_TRUE(std::ranges::equal(bytes(), expected_));
    std::string in_file(expected_.size(), '?');
    EXPECT_EQ(pread(arena_.file().get(), in_file.data(), in_file.size(), 0), std::ssize(in_file));
    EXPECT_TRUE(in_file == expected_);
  }

  Arena arena_;
  std::string expected_;
};

TEST_F(PartlySharedArena, KeepsWritesAndGrowthOnBothSides) {
  Fill(kChunkSize - 10, 20, 'b');
  Grow(kChunkSize + PageSize());
  EXPECT_EQ(arena_.shared_bytes(), kChunkSize);
  FinishAndCompare();
}

TEST_F(PartlySharedArena, DiscardsOnEitherSideAndAcross) {
  Discard(0, PageSize());
  Discard(2 * kChunkSize, PageSize());
  Discard(kChunkSize - PageSize(), 2 * PageSize());
  EXPECT_EQ(arena_.shared_bytes(), kChunkSize);
  FinishAndCompare();
}

TEST_F(PartlySharedArena, KeepsItsEpochWhenItOutgrowsItsFile) {
  const uint64_t epoch = arena_.epoch();
  ASSERT_NE(arena_.Grow(arena_.capacity()), nullptr);
  ASSERT_TRUE(arena_.Share().ok());
  EXPECT_GE(arena_.capacity(), bytes().size());
  EXPECT_EQ(arena_.epoch(), epoch);
}

TEST_F(PartlySharedArena, KeepsProtectionsAfterEachStep) {
  char* const guard = &bytes()[kChunkSize];
  ASSERT_EQ(arena_.Protect(guard, PageSize(), PROT_READ), 0);
  ASSERT_TRUE(arena_.Share(Deadline::min()).ok());
  // The kernel refuses to write there, and raises no signal.
  EXPECT_EQ(pread(arena_.file().get(), guard, 1, 0), -1);
  EXPECT_EQ(errno, EFAULT);
  FinishAndCompare();
}

TEST_F(PartlySharedArena, GrowsWithTheLastProtectionUsed) {
  ASSERT_NE(arena_.Grow(PageSize(), PROT_READ), nullptr);
  EXPECT_EQ(pread(arena_.file().get(), arena_.GrowAsBefore(PageSize()), 1, 0), -1);
  EXPECT_EQ(errno, EFAULT);
}

TEST_F(PartlySharedArena, IsPrivateAfterAFork) {
  arena_.BeforeFork();
  const pid_t child = fork();
  if (child == 0) {
    std::ranges::fill(bytes(), 'c');
    _exit(0);
  }
  arena_.AfterForkInParent();
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  FinishAndCompare();
}

TEST_F(PartlySharedArena, StartsAgainIfTheProgramClosesItsFile) {
  close(arena_.file().get());
  FinishAndCompare();
}

}  // namespace
}  // namespace gcoffload::libgc
