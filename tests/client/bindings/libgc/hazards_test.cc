// What could tell a shared heap from a private one, at the default settings and offloading always.
#include <gcoffload.h>
#include <sys/syscall.h>

#include "tests/client/bindings/common/harm_checks.h"

namespace gcoffload::test {
namespace {

Command Hazard(const std::string& scenario) { return {TestProgram("libgc_hazards"), scenario}; }

class Hazards : public Exec {
 protected:
  json Expect(const std::string& scenario, const std::string& output, const Command& more = {}) {
    Running running = Start(Hazard(scenario), false, more);
    json report = running.ExpectNativeOutput();
    EXPECT_EQ(running.native.out, output);
    by_default_ = running.report_by_default;
    return report;
  }

  json by_default_;
};

class PinnedPages : public Hazards {
 protected:
  void SetUp() override {
    if (syscall(SYS_io_uring_setup, 0, nullptr) < 0 && errno != EFAULT) {
      GTEST_SKIP() << "this host forbids io_uring";
    }
  }
};

TEST_F(Hazards, NoChildOfAForkByNumberWritesItsParentsHeap) {
  ExpectAllOffloaded(Expect(
      "forks-by-number", "the parent reads 100\nthe parent reads 100\nthe child's status is 7\n"));
  EXPECT_GT(by_default_["offloaded"], 0) << by_default_;
}

TEST_F(Hazards, AMappingThatNoWrapperSawHidesNoPointer) {
  EXPECT_GE(Expect("unseen-mapping", "8589869056\n")["fallbacks"].value("heap_remapped", 0), 3);
  EXPECT_GT(by_default_["offloaded"], 0) << by_default_;
}

TEST_F(PinnedPages, StayWhereTheyAreAndAChildStillHasASnapshot) {
  const std::string output = "first\nsecond\nthe child saw f\nthird\n";
  ExpectAllOffloaded(Expect("pinned-buffer", output));
  EXPECT_GT(by_default_["offloaded"], 0) << by_default_;
  EXPECT_GE(Expect("buffer-pinned-after-a-fork", output)["fallbacks"].value("pinned_pages", 0), 3);
}

TEST_F(PinnedPages, AreNotLeftToAConcurrentMark) {
  if (gco_tracking_check() != GCO_OK) GTEST_SKIP() << gco_last_error();
  const json report = Expect("pinned-pointers", "lost 0\n", {"GCOFFLOAD_CONCURRENT=1"});
  EXPECT_GE(report["stopped"].value("pinned_pages", 0), 1) << report;
}

TEST_F(Hazards, CodeInTheHeapRunsOnThroughAForkOnAStackInTheHeap) {
  ExpectAllOffloaded(Expect("code-in-heap", "42\n42\n42\n"));
}

TEST_F(Hazards, AForkNeedsNeitherDescriptorsNorProc) {
  EXPECT_GT(Expect("daemonizes", "0 8589869056\n")["offloaded"], 2);
}

TEST_F(Hazards, NoTimedWaitIsInterruptedOrBegunAgain) {
  EXPECT_GE(Expect("timed-waits", "0 0 0\n")["fallbacks"].value("unstoppable_thread", 0), 1);
  Expect("timed-waits-after-setuid", "0 0 0\n");
}

TEST_F(Hazards, AChildHasOneInstantOfWhatAnotherThreadWrites) {
  ExpectAllOffloaded(Expect("forks-beside-a-writer", "torn snapshots: 0\n"));
}

TEST_F(Hazards, AForkLosesNoWriteToALockedHeap) {
  Expect("locked-beside-a-writer", "lost 0 and 0\n");
}

TEST_F(Hazards, AForkLosesNoWakeUp) { Expect("shared-semaphore", "woken: 1\n"); }

TEST_F(Hazards, AHandlerThatPassesASignalOnDoesNotEndTheProgram) {
  Expect("chains-handlers", "alive\n");
}

TEST_F(Hazards, AFilterEndsOffloadingOnlyIfItMust) {
  ExpectAllOffloaded(Expect("harmless-filter", "done\n"));
  EXPECT_GT(by_default_["offloaded"], 0) << by_default_;
  EXPECT_GE(Expect("filter-against-moves", "no SIGSYS\n")["fallbacks"].value("seccomp", 0), 3);
  EXPECT_GE(Expect("filter-in-heap", "no SIGSYS\n")["fallbacks"].value("seccomp", 0), 3);
}

TEST_F(Hazards, NoCallOfTheAdaptersKills) {
  ExpectNoCallToKill({TestProgram("libgc_memory"), "fork-handler"},
                     {daemon_->environment(), "GCOFFLOAD_CONCURRENT=1"});
}

TEST_F(Hazards, ExecItselfRunsAProgramUnderAFilterThatForbidsOffloading) {
  for (const int call : {SYS_socket, SYS_memfd_create}) {
    const Outcome outcome = RunProgram({TestProgram("forbid"), std::to_string(call),
                                        Program("gcoffload"), "exec", "--", "sh", "-c", "exit 3"});
    EXPECT_EQ(outcome.status, 3);
    EXPECT_EQ(outcome.err,
              "gcoffload: a seccomp filter forbids a system call that offloading needs\n");
  }
}

TEST_F(Hazards, ACoreDumpIsAsSmallAsNatively) {
  if (!DumpsCoreInPlace()) GTEST_SKIP() << "this host sends cores elsewhere";
  ExpectCoreOfNativeSize(Hazard("crashes"), {daemon_->environment(), kByDefault});
}

}  // namespace
}  // namespace gcoffload::test
