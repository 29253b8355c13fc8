// gcoffload exec --concurrent: marks run beside the program, and lose nothing.
#include <gcoffload.h>

#include <csignal>
#include <list>
#include <sstream>

#include "tests/client/bindings/common/exec_fixture.h"
#include "tests/client/bindings/common/filters.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

constexpr char kConcurrently[] = "GCOFFLOAD_CONCURRENT=1";
constexpr char kWithFaults[] = "LD_PRELOAD=" GCOFFLOAD_BINARY_DIR "/tests/bin/libround_faults.so";
// What libgc_mutators prints of the tree that it only holds.
const std::string kBallast = "137438691328\n";
const std::string kNothingLost = "lost 0, " + kBallast;

Command Mutators(const std::string& scenario, int seed = 0) {
  return {TestProgram("libgc_mutators"), scenario, std::to_string(seed)};
}

int Stopped(const json& report, const char* cause) { return report["stopped"].value(cause, 0); }

class Concurrent : public Exec {
 protected:
  void SetUp() override {
    if (gco_tracking_check() != GCO_OK) GTEST_SKIP() << gco_last_error();
  }

  json Expect(const Command& command, const std::string& output, bool verify = false,
              Command environment = {}) {
    environment.push_back(kConcurrently);
    Running running = Start(command, verify, environment);
    const Outcome outcome = running.process->Wait();
    EXPECT_EQ(outcome.status, 0) << command[1] << outcome.err;
    EXPECT_EQ(outcome.out, output) << command[1] << running.report();
    json report = running.report();
    const std::string met = "marks met: ";
    const size_t at = outcome.err.find(met);
    report["marks_met"] =
        at != std::string::npos ? std::stoi(outcome.err.substr(at + met.size())) : 0;
    return report;
  }

  // For a scenario that waits for marks in order to disturb them.
  json ExpectDisturbed(int times, int concurrent, const std::string& scenario,
                       const std::string& output) {
    json report = ExpectConcurrent(concurrent, Mutators(scenario), output);
    EXPECT_GE(report["marks_met"], times) << scenario << report;
    Expect(Mutators(scenario), output, false, {kByDefault});
    return report;
  }

  // On a busy machine a program may outrun its marks, so it has three tries to reach the count.
  // Its output must be right in each.
  json ExpectConcurrent(int at_least, const Command& command, const std::string& output,
                        bool verify = false, const Command& environment = {}) {
    json report;
    for (int attempt = 0; attempt < 3; ++attempt) {
      report = Expect(command, output, verify, environment);
      if (report["concurrent"] >= at_least) break;
    }
    EXPECT_GE(report["concurrent"], at_least) << command[1] << report;
    return report;
  }
};

// Threads move pointers between old objects, read weak links, free, reallocate, read(2) into the
// heap, directly too, discard pages and protect them.
TEST_F(Concurrent, ThreadsThatChangeAnOldHeapLoseNothing) {
  for (const int seed : {1, 2, 3}) {
    const bool verify = seed == 3;
    const json report =
        ExpectConcurrent(3, Mutators(verify ? "briefly" : "changes", seed), kNothingLost, verify);
    EXPECT_GE(report["rounds"], 2 * report["concurrent"].get<int>());
    EXPECT_EQ(report["verified"], verify ? report["offloaded"] : json(0));
  }
}

TEST_F(Concurrent, MarksGoOnAfterAForkOrAnUnmappingInOne) {
  for (const char* scenario : {"forks", "unmaps"}) {
    ExpectDisturbed(2, 6, scenario, kNothingLost);
  }
}

TEST_F(Concurrent, RemappingTheHeapInAMarkLeavesItToLibgc) {
  const json report = ExpectDisturbed(1, 1, "remaps", kNothingLost);
  EXPECT_GE(report["fallbacks"].value("heap_remapped", 0), 3) << report;
}

TEST_F(Concurrent, RandomUseOfTheWholeAllocationApiLosesNothing) {
  ExpectConcurrent(3, {TestProgram("libgc_random"), "4", "unasked"}, "lost 0\n");
}

TEST_F(Concurrent, FloatingGarbageIsGoneByTheNextCollectionAndAnExplicitOneIsExact) {
  const json report =
      ExpectDisturbed(2, 2, "garbage", "gone by the next collection: 1\ngone at once: 1\n");
  EXPECT_GE(Stopped(report, "requested"), 1) << report;
}

TEST_F(Concurrent, VerifyCatchesAPlantedMissedPage) {
  const std::string right = RunProgram(Mutators("one-page")).out;
  ExpectConcurrent(1, Mutators("one-page"), right, true);
  Running running = Start(Mutators("one-page"), true, {kConcurrently, kWithFaults});
  const Outcome outcome = running.process->Wait();
  EXPECT_EQ(outcome.status, 4) << running.report();
  EXPECT_THAT(outcome.err, HasSubstr("that the daemon did not"));
  EXPECT_EQ(outcome.out, right);  // it went on with libgc's marks
}

// A mark's calls are its start, one for each of at least two rounds, and its end.
TEST_F(Concurrent, TheDaemonMayDieOrStopAtEachCallOfAMark) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    std::list<DaemonProcess> daemons;
    std::list<Running> running;
    for (int call = 1; call <= 5; ++call) {
      DaemonProcess& daemon = daemons.emplace_back();
      const std::string fault = "SIGNAL_DAEMON=" + std::to_string(daemon.process().pid()) + " " +
                                std::to_string(signal) + " " + std::to_string(call);
      running.emplace_back(
          Mutators("briefly", call),
          Command{daemon.environment(), kConcurrently, kWithFaults, fault, kImpatient}, false);
    }
    for (Running& each : running) {
      EXPECT_EQ(each.process->Wait().out, kNothingLost) << each.report();
      const json reasons = each.report()["fallbacks"];
      EXPECT_GE(reasons.value(signal == SIGKILL ? "no_daemon" : "stalled", 0), 1) << each.report();
    }
  }
}

TEST_F(Concurrent, AProgramThatOutrunsTheRoundsWaitsAndItsHeapStaysBounded) {
  const json report =
      Expect(Mutators("floods"), "bounded: 1, " + kBallast, false, {kWithFaults, "SLOW_DAEMON=1"});
  EXPECT_GE(Stopped(report, "outrun"), 2) << report;
}

TEST_F(Concurrent, TheBoundHoldsWhenEachAllocationIsHuge) {
  EXPECT_GE(Expect(Mutators("large-garbage"), "bounded: 1, " + kBallast)["offloaded"], 10);
}

TEST_F(Concurrent, AHeapWithNothingToScanGetsOrdinaryCollectionsByDefault) {
  const json report =
      Start({TestProgram("libgc_shapes"), "buffers", "64", "8"}, false, {kConcurrently, kByDefault})
          .ExpectNativeOutput();
  EXPECT_LE(report["concurrent"], 1) << report;
  EXPECT_GE(Stopped(report, "quick"), 3) << report;
}

TEST_F(Concurrent, AVastHeapIsStillCollected) {
  EXPECT_GE(Expect(Mutators("vast-heap"), "collected: 1\n")["offloaded"], 1);
}

TEST_F(Concurrent, AMarkProcedureMayOverflowLibgcsStack) {
  EXPECT_GE(Stopped(Expect(Mutators("overflows"), kNothingLost), "mark_failed"), 1);
  EXPECT_EQ(Start(Mutators("overflows")).process->Wait().out, kNothingLost);
}

TEST_F(Concurrent, AProgramThatPassesNoSafepointIsStillCollected) {
  const json report = Expect(Mutators("no-safepoint"), "bounded: 1, " + kBallast);
  EXPECT_GE(Stopped(report, "no_safepoint"), 3) << report;
}

TEST_F(Concurrent, TheProgramsOwnSwitchesAndLimitHold) {
  ExpectDisturbed(
      2, 1, "switches",
      "while disabled: 0\nautomatic: 1\nwhile not automatic: 0\nat the limit: " + kBallast);
}

TEST_F(Concurrent, TheProgramsCallbacksComeInPairs) {
  ExpectConcurrent(2, Mutators("callbacks"), "unpaired: 0, own: 1\n");
}

TEST_F(Concurrent, AProgramThatUsesLibgcsMarksGetsOrdinaryCollections) {
  EXPECT_GE(Stopped(Expect(Mutators("sets-mark"), "130816\n"), "marks_in_use"), 3);
  EXPECT_GE(Stopped(Expect(Mutators("reads-marks"), "unmarked: 0\n"), "marks_in_use"), 3);
}

TEST_F(Concurrent, UntouchedHeapIsNotMadeResident) {
  const json report = Expect(Mutators("sparse"), "done\n");
  EXPECT_GE(report["offloaded"], 2) << report;
  EXPECT_LT(report["peak_resident_bytes"], 100 << 20);  // of 470 MiB
}

TEST_F(Concurrent, TheEmulatedCudaEngineIsSentOnlyWhatWasWritten) {
  daemon_.emplace(Command{"--engine", "cuda"}, EmulatedDaemon());
  const auto last_upload = [&](const char* mode) {
    Running running = Start(Mutators("rests"), true, {mode, kWithFaults, "SHOW_UPLOADS=1"});
    const Outcome outcome = running.process->Wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::istringstream lines(outcome.err);
    uint64_t last = 0;
    for (uint64_t bytes = 0; lines >> bytes;) last = bytes;
    return last;
  };
  const uint64_t written = last_upload(kConcurrently);
  EXPECT_GT(written, 0);
  EXPECT_LT(2 * written, last_upload("GCOFFLOAD_CONCURRENT=0"));
}

TEST_F(Concurrent, FloatingGarbageDoesNotEnlargeTheHeapCycleAfterCycle) {
  const json report = Expect(Mutators("turns-over"), "bounded: 1, " + kBallast);
  EXPECT_GE(report["offloaded"], 10) << report;
}

TEST_F(Concurrent, GuileEclAndNixPrintTheSameAndLoseNoMark) {
  std::list<Running> running;
  for (const Command& command : Runtimes()) {
    running.emplace_back(command, Command{daemon_->environment(), kConcurrently}, true);
  }
  auto runtime = running.begin();
  for (const Command& command : Runtimes()) {
    json report = runtime->ExpectNativeOutput();
    if (report["concurrent"] == 0) report = ExpectConcurrent(1, command, runtime->native.out, true);
    EXPECT_EQ(report["verified"], report["offloaded"]) << report;
    ++runtime;
  }
}

TEST_F(Concurrent, TheFlagMakesNoTrialAndTheLastLineCountsItsCollections) {
  const TempDir dir;
  const std::string file = dir.path() / "report";
  const std::string command = Program("gcoffload") + " exec --concurrent --report " + file + " " +
                              TestProgram("libgc_mutators") + " floods";
  const Outcome outcome =
      RunProgram({"script", "-qc", command, "/dev/null"}, {daemon_->environment(), kPatient});
  const json report = json::parse(ReadFile(file));
  EXPECT_GE(report["concurrent"], 1) << report;
  EXPECT_EQ(report["trial_ms"], 0);
  EXPECT_EQ(report["last_pause_ms"].size(), 6);
  EXPECT_THAT(outcome.out, HasSubstr("; " + report["concurrent"].dump() + " concurrent, not: "));
}

TEST_F(Concurrent, AnotherBuildOfLibgcIsMarkedToo) {
  if (!std::filesystem::exists(kOtherLibgc))
    GTEST_SKIP() << "./run test installs it, with micromamba";
  ExpectConcurrent(1, Mutators("briefly"), kNothingLost, true,
                   {std::string("LD_LIBRARY_PATH=") + kOtherLibgc});
}

// As a container's profile does.
Outcome RunWithoutUserfaultfd(Command command) {
  return Process([&] {
           InstallFilter(SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM);
           std::vector<char*> words;
           for (std::string& word : command) words.push_back(word.data());
           words.push_back(nullptr);
           return execvp(words[0], words.data());
         })
      .Wait();
}

TEST_F(Exec, WithoutTheKernelsTrackingMarksStopTheWorldAndTheReportAndDoctorSayWhy) {
  const TempDir dir;
  const std::string file = dir.path() / "report";
  const Outcome outcome = RunWithoutUserfaultfd(
      {"env", daemon_->environment(), "GCOFFLOAD_ALWAYS=1", kPatient, Program("gcoffload"), "exec",
       "--concurrent", "--report", file, TestProgram("libgc_mutators"), "briefly"});
  EXPECT_EQ(outcome.out, kNothingLost) << outcome.err;
  const json report = json::parse(ReadFile(file));
  ExpectAllOffloaded(report);
  EXPECT_EQ(report["concurrent"], 0);
  EXPECT_EQ(report["stopped"], json({{"no_tracking", report["collections"]}}));

  EXPECT_THAT(
      RunWithoutUserfaultfd({"env", daemon_->environment(), Program("gcoffload"), "doctor"}).out,
      HasSubstr("exec --concurrent will stop the world for every mark: the kernel lacks "
                "userfaultfd, or a seccomp profile forbids it"));
}

}  // namespace
}  // namespace gcoffload::test
