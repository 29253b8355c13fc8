// A program loses no object, sees nothing of its heap being shared, and does not grow.
#include <filesystem>

#include "tests/client/bindings/common/exec_fixture.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

class NoHarm : public Exec {
 protected:
  static Command Memory(const std::string& scenario) {
    return {TestProgram("libgc_memory"), scenario};
  }

  json Expect(const Command& command, const std::string& output, const Command& environment = {}) {
    Running running = Start(command, false, environment);
    json report = running.ExpectNativeOutput();
    EXPECT_THAT(running.native.out, HasSubstr(output));
    return report;
  }

  static int Fallbacks(const json& report, const char* reason) {
    return report["fallbacks"].value(reason, 0);
  }
};

TEST_F(NoHarm, AnObjectThatGrowsAfterItWasDescribedIsScannedWhole) {
  ExpectAllOffloaded(Expect({TestProgram("libgc_features"), "late-realloc"}, "child kept: 1"));
}

TEST_F(NoHarm, RandomUseOfTheWholeAllocationApiLosesNothing) {
  for (const int seed : {1, 2, 3}) {
    Running running = Start({TestProgram("libgc_random"), std::to_string(seed)}, seed == 3);
    const json report = running.ExpectNativeOutput();
    EXPECT_EQ(running.native.out, "lost 0\n");
    EXPECT_GT(report["offloaded"], 30) << report;
  }
}

TEST_F(NoHarm, WhatAFinalizerNeedsOutlivesADaemonThatDiesAfterAMarkProcedure) {
  Running running = Start({TestProgram("libgc_features"), "daemon-dies"}, false,
                          {"DAEMON_TO_KILL=" + std::to_string(daemon_->process().pid())});
  EXPECT_EQ(running.process->Wait().out, "lost 0\n");
  EXPECT_EQ(Fallbacks(running.report(), "daemon_lost"), 1) << running.report();
}

TEST_F(NoHarm, ASignalThatComesDuringAMoveStillInterruptsACall) {
  ExpectAllOffloaded(Expect(Memory("signal-in-move"), "interrupted: 1"));
}

TEST_F(NoHarm, ChildrenOfRawForksHaveHeapsOfTheirOwn) {
  ExpectAllOffloaded(Expect(Memory("raw-forks"), "after clone: 8589869056"));
}

TEST_F(NoHarm, ProtectionsSurviveEveryMove) {
  const char* const expected = "later: ---\nlater: r--\nlater: rwx\nlater: rw-\nunder the guard: 7";
  ExpectAllOffloaded(Expect(Memory("protections"), expected));
  // Here the heap is first shared after the program has protected its pages.
  EXPECT_GT(Start(Memory("protections"), true, {kByDefault, "GCOFFLOAD_MIN_HEAP_MIB=4"})
                .ExpectNativeOutput()["offloaded"],
            1);
}

TEST_F(NoHarm, DiscardedPagesReadAsZero) {
  ExpectAllOffloaded(Expect(Memory("discards"), "0 7, freeing: 0\n0 0 7"));
}

TEST_F(NoHarm, AHeapThatTheProgramRemapsStaysPrivate) {
  EXPECT_GE(Fallbacks(Expect(Memory("remaps"), "8589869056"), "heap_remapped"), 3);
}

TEST_F(NoHarm, LimitsSetLateAreKeptAndNamed) {
  ExpectAllOffloaded(Expect(Memory("ample-address-limit"), "malloc: 1"));
  ExpectAllOffloaded(Expect(Memory("core-size"), "small: 1 1"));
  EXPECT_GE(Fallbacks(Expect(Memory("tight-address-limit"), "malloc: 1"), "address_space_limit"),
            3);
  EXPECT_GE(Fallbacks(Expect(Memory("file-size-limit"), "no SIGXFSZ"), "file_size_limit"), 3);
  EXPECT_GE(Fallbacks(Expect(Memory("killing-filter"), "no SIGSYS"), "seccomp"), 3);
}

TEST_F(NoHarm, ThreadsThatLibgcDoesNotStopLoseNoWrite) {
  ExpectAllOffloaded(
      Expect(Memory("unknown-threads"), "lost 0 stores and 0 reads; interrupted: 0"));
}

TEST_F(NoHarm, AForkOnAStackInTheHeapIsSafe) {
  ExpectAllOffloaded(Expect(Memory("fork-from-heap-stack"), "8589869056 0"));
}

TEST_F(NoHarm, AnEarlierForkHandlerMayWaitForAnotherThread) {
  ExpectAllOffloaded(Expect(Memory("fork-handler"), "no deadlock"));
}

TEST_F(NoHarm, GuileOffloadsAgainAfterASubprocess) {
  const json report = Expect(
      {"guile-3.0", "--no-auto-compile", std::string(kHere) + "subprocess.scm"}, "124999750000");
  ExpectAllOffloaded(report);
  EXPECT_GE(report["offloaded"], 13);
}

TEST_F(NoHarm, PeakMemoryIsWithinATenthAndEightMibOfNative) {
  for (const char* scenario : {"sparse", "many-forks", "many-roots"}) {
    Running running = Start(Memory(scenario));
    ExpectAllOffloaded(running.ExpectNativeOutput());
    EXPECT_LE(std::stod(running.process->err()), 1.1 * std::stod(running.native.err) + 8 * 1024)
        << scenario;
  }
}

TEST_F(NoHarm, LibgccppsOperatorNewIsNotUsedByTheAdapter) {
  ExpectAllOffloaded(Expect({TestProgram("libgc_global_new")}, "1000, collected: 1"));
}

TEST_F(NoHarm, LibgcIsFoundThroughDlopenUnderAnyName) {
  std::string library = ReadFile(GCOFFLOAD_LIBGC_FILE);
  const size_t soname = library.find("libgc.so.1");
  ASSERT_NE(soname, std::string::npos);
  const TempDir dir;
  WriteFile(dir.path() / "libxy.so.7", library.replace(soname, 10, "libxy.so.7"));
  for (const std::string& name :
       {std::string("libgc.so.1"), (dir.path() / "libxy.so.7").string()}) {
    ExpectAllOffloaded(Expect({TestProgram("libgc_by_dlopen"), name}, "500000"));
  }
  EXPECT_THAT(Start({TestProgram("libgc_by_dlopen"), "libgc.so.1", "idle"}).process->Wait().err,
              HasSubstr("loaded libgc, but did not start it"));
}

TEST_F(NoHarm, AnotherBuildOfLibgcIsOffloaded) {
  const std::string folder = kOtherLibgc;
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "./run test installs it, with micromamba";
  const Command environment = {"LD_LIBRARY_PATH=" + folder};
  ExpectAllOffloaded(Expect({TestProgram("libgc_features"), "version"}, "8.2.10", environment));
  for (const char* scenario : {"kinds", "weakness"}) {
    ExpectAllOffloaded(
        Start({TestProgram("libgc_features"), scenario}, true, environment).ExpectNativeOutput());
  }
}

TEST_F(NoHarm, AMarkThatCanBeStoppedIsLeftToLibgc) {
  EXPECT_GE(
      Fallbacks(Expect({TestProgram("libgc_features"), "stopping"}, "stopped: 1"), "stop_function"),
      1);
}

TEST_F(NoHarm, ACollectionThatLibgcMostlyFinishedIsComparedButNotCalledOffloaded) {
  const json report =
      Start({TestProgram("libgc_shapes"), "gcj", "6", "3"}, true).ExpectNativeOutput();
  EXPECT_EQ(report["offloaded"], 0) << report;
  EXPECT_GE(Fallbacks(report, "mostly_local"), 3);
  EXPECT_EQ(report["verified"], Fallbacks(report, "mostly_local"));
}

// By default. The forecast for these objects is some thirty times libgc's own time.
TEST_F(NoHarm, AHeapThatWouldLoseIsNeverOffloaded) {
  const json report = Expect({TestProgram("libgc_shapes"), "gcj", "24", "5"}, "done", {kByDefault});
  EXPECT_GE(Fallbacks(report, "backed_off"), 5) << report;
}

}  // namespace
}  // namespace gcoffload::test
