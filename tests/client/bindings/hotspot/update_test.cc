// Shenandoah's updating of references, with the daemon listing the slots.
#include <csignal>

#include "tests/client/bindings/hotspot/java_fixture.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

constexpr char kSum[] = "159999600000\n";

class JavaUpdates : public Exec {
 protected:
  Running StartMoving(const Command& flags, int cycles, bool verify,
                      const Command& environment = {}) {
    // Or a cycle that finds mostly garbage would evacuate nothing.
    const Command evacuating = {"-XX:+UnlockExperimentalVMOptions",
                                "-XX:ShenandoahImmediateThreshold=100"};
    return Start(
        Java(kShenandoah.flags + evacuating + flags + Command{"Moving", std::to_string(cycles)}),
        verify, environment);
  }

  static int Updates(const Running& run, const std::string& key = "offloaded") {
    return run.report().value(json::json_pointer("/updates/" + key), 0);
  }
};

TEST_F(JavaUpdates, SatisfyHotSpotsVerifier) {
  Command other = {"-XX:-UseCompressedOops", "-XX:ConcGCThreads=3", "-XX:ParallelGCThreads=3",
                   "-XX:-ShenandoahPacing"};
  if (JdkFeature() >= 25) other.push_back("-XX:+UseCompactObjectHeaders");
  for (const Command& flags : {Command{}, other}) {
    Running run = StartMoving(kShenandoah.verifiers + flags, 4, false);
    run.ExpectOutput(kSum);
    EXPECT_GE(Updates(run), 3) << run.report();
  }
  const std::string history =
      RunProgram({Program("gcoffload"), "history", "--json"}, {daemon_->environment()}).out;
  for (const char* phase :
       {"describe", "scan_roots", "import", "scan_deferred", "find_slots", "update_slots"}) {
    EXPECT_THAT(history, HasSubstr('"' + std::string(phase) + '"'));
  }
}

TEST_F(JavaUpdates, AreOffloadedAtTheDefaultSettings) {
  Running run = StartMoving({"-Xms256m"}, 12, false, {kByDefault});
  run.ExpectOutput(kSum);
  EXPECT_GE(Updates(run), 1) << run.report();
}

TEST_F(JavaUpdates, LeaveNothingForHotSpotsOwnWalk) {
  Running run = StartMoving({}, 4, true);
  run.ExpectOutput(kSum);
  EXPECT_GE(Updates(run, "verified"), 3) << run.report();
  EXPECT_EQ(run.report()["missed_slots"], 0);
}

TEST_F(JavaUpdates, VerifyingCatchesAndMendsMissedSlots) {
  Running run = StartMoving({}, 4, true, WithFault("lose-slots"));
  const Outcome outcome = run.process->Wait();
  EXPECT_EQ(outcome.out, kSum);
  EXPECT_NE(outcome.status, 0);
  EXPECT_GT(run.report()["missed_slots"], 1000) << run.report();
  EXPECT_THAT(outcome.err, HasSubstr("slots that the daemon did not list"));
}

// So the first test shows that HotSpot really passes over the regions.
TEST_F(JavaUpdates, HotSpotsVerifierCatchesMissedSlots) {
  const Command flags = {"-XX:-CreateCoredumpOnCrash", "-XX:ErrorFile=/dev/null"};
  Running run = StartMoving(kShenandoah.verifiers + flags, 4, false, WithFault("lose-slots"));
  EXPECT_THAT(run.process->Wait().out, HasSubstr("After Updating Ref"));
}

TEST_F(JavaUpdates, SurviveTheDaemonsDeathOrStopInASearch) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const std::string fault =
        "signal-search " + std::to_string(signal) + " " + std::to_string(daemon_->process().pid());
    Running run =
        StartMoving(kShenandoah.verifiers, 3, false, WithFault(fault) + Command{kImpatient});
    run.ExpectOutput(kSum);
    EXPECT_EQ(Updates(run), 1) << run.report();
    EXPECT_GE(Updates(run, "phases"), 2) << run.report();
    daemon_->Restart();
  }
}

}  // namespace
}  // namespace gcoffload::test
