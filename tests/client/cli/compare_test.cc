#include <csignal>

#include "client/cli/compare_verdict.h"
#include "tests/client/bindings/hotspot/java_fixture.h"

namespace gcoffload::test {
namespace {

using cli::Samples;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Three runs of a minute, each of which took a little more than the last.
Samples ThreeRuns(double cpu_ms, double pause_ms, int offloaded = 5) {
  Samples runs;
  for (const double noise : {0.0, 1.0, 2.0}) {
    runs.push_back({{"wall_ms", 60'000 + noise},
                    {"cpu_ms", cpu_ms + noise},
                    {"pause_ms", pause_ms + noise},
                    {"offloaded", offloaded}});
  }
  return runs;
}

std::string ServersVerdict(const Samples& offloaded) {
  const cli::Verdict verdict = cli::Judge(ThreeRuns(9000, 500, 0), offloaded, true);
  return verdict.name + (" / " + verdict.words);
}

TEST(Verdict, AServerIsJudgedByCpuAndPauses) {
  EXPECT_EQ(ServersVerdict(ThreeRuns(7000, 501)),
            "faster / It helps: less CPU time, and no clear change in time in pauses.");
  EXPECT_EQ(ServersVerdict(ThreeRuns(9002, 200)),
            "faster / It helps: no clear change in CPU time, and less time in pauses.");
  EXPECT_EQ(ServersVerdict(ThreeRuns(9500, 900)),
            "slower / It hurts: more CPU time, and more time in pauses.");
  EXPECT_EQ(ServersVerdict(ThreeRuns(9500, 200)),
            "unclear / It is a trade: more CPU time, and less time in pauses.");
  EXPECT_THAT(ServersVerdict(ThreeRuns(9001, 499)), HasSubstr("unclear / No clear difference"));
  EXPECT_THAT(ServersVerdict(ThreeRuns(7000, 200, 0)), HasSubstr("not_offloaded"));
}

TEST(Verdict, AThousandthOfTheRunInPausesDoesNotOutweighCpu) {
  EXPECT_THAT(ServersVerdict(ThreeRuns(7000, 550)), HasSubstr("faster"));
  EXPECT_THAT(ServersVerdict(ThreeRuns(7000, 570)), HasSubstr("It is a trade"));
}

TEST(Verdict, AProgramThatExitsIsJudgedByWallTimeAlone) {
  Samples offloaded = ThreeRuns(7000, 200);
  EXPECT_STREQ(cli::Judge(ThreeRuns(9000, 500), offloaded, false).name, "unclear");
  for (auto& run : offloaded) run["wall_ms"] = 70'000;
  EXPECT_STREQ(cli::Judge(ThreeRuns(9000, 500), offloaded, false).name, "slower");
}

TEST(Verdict, TwoRunsProveNothing) {
  Samples native = ThreeRuns(9000, 500);
  Samples offloaded = ThreeRuns(7000, 200);
  native.erase(0);
  offloaded.erase(0);
  EXPECT_STREQ(cli::Judge(native, offloaded, true).name, "unclear");
}

TEST(Verdict, AnotherCollectorIsAdvisedOnlyIfYoungCollectionsTakeTheTime) {
  const auto advice = [](const char* kind, int collections, double mark_ms, double pause_ms) {
    Samples run = {{"wall_ms", 10'000},
                   {"collections", collections},
                   {"mark_ms", mark_ms},
                   {"pause_ms", pause_ms}};
    if (kind != nullptr) run["cycles"][kind]["collections"] = collections;
    return cli::AdviceOnYoungCollections(Samples::array({run})).value_or("");
  };
  EXPECT_THAT(advice(nullptr, 0, 0, 1500), HasSubstr("15.0% of the run, in young collections"));
  EXPECT_THAT(advice("g1_concurrent", 1, 20, 1500), HasSubstr("-XX:+UseShenandoahGC"));
  EXPECT_EQ(advice("g1_concurrent", 9, 900, 1500), "");
  EXPECT_EQ(advice("shenandoah_concurrent", 1, 20, 1500), "");
  EXPECT_EQ(advice(nullptr, 9, 20, 1500), "") << "libgc";
  EXPECT_EQ(advice(nullptr, 0, 0, 0), "") << "no collection at all";
}

class Compare : public Exec {
 protected:
  // Scripts find the test's folder in $HERE.
  Process Begin(const Command& arguments) {
    return Process(
        Command{Program("gcoffload"), "compare", "--runs", "1"} + arguments,
        {daemon_->environment(), "GCOFFLOAD_ALWAYS=1", kPatient, "HERE=" + here_.path().string()});
  }

  Outcome Run(const Command& arguments) { return Begin(arguments).Wait(); }

  std::string Read(const char* name) const { return ReadFile(here_.path() / name); }

  // The file has a process ID on each line.
  void ExpectGone(const char* name, int count) const {
    std::istringstream lines(Read(name));
    for (pid_t pid = 0; lines >> pid; --count) EXPECT_NE(kill(pid, 0), 0) << name;
    EXPECT_EQ(count, 0) << name;
  }

  // It never exits. SIGTERM does not cut its collections short.
  static Command Server() {
    return {"--", "sh", "-c",
            "trap 'echo >>$HERE/terminated; exit 1' TERM; sleep 1000 & echo $! >>$HERE/children;"
            "(trap '' TERM; " +
                TestProgram("libgc_features") + " version); wait"};
  }

  const TempDir here_;
};

TEST_F(Compare, EndsEachRunOfAServerWithItsChildrenAndItsLoad) {
  const Outcome outcome = Run(
      Command{"--json", "--duration", "2", "--load", "sleep 1000 & echo $! >>$HERE/loads; wait"} +
      Server());
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json result = json::parse(outcome.out);
  EXPECT_EQ(result["duration_s"], 2);
  EXPECT_EQ(result["native"]["offloaded"], 0);
  EXPECT_GT(result["offloaded"]["offloaded"], 0);
  EXPECT_GT(result["native"]["cpu_ms"], 0);
  EXPECT_EQ(result["verdict"], "unclear");
  EXPECT_EQ(Read("terminated"), "\n\n\n");
  ExpectGone("children", 3);
  ExpectGone("loads", 3);
}

TEST_F(Compare, LeavesAServersWallTimeAndOutputOut) {
  EXPECT_THAT(Run(Command{"--duration", "1"} + Server()).out,
              AllOf(HasSubstr("All pauses"), HasSubstr("in CPU time or pauses"),
                    Not(HasSubstr("Wall time")), Not(HasSubstr("output differed"))));
}

TEST_F(Compare, CountsAServerThatAScriptLeftInTheBackground) {
  const Outcome outcome =
      Run({"--json", "--duration", "1", "--", "sh", "-c",
           "sleep 1000 & trap '' TERM; dd if=/dev/zero of=/dev/null bs=100M count=1 & " +
               TestProgram("libgc_features") + " version"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_GT(json::parse(outcome.out)["native"]["peak_resident_bytes"], 100 << 20);
}

TEST_F(Compare, KillsAServerThatIgnoresSigterm) {
  const Outcome outcome = Run({"--duration", "2", "--", "sh", "-c",
                               "trap '' TERM; sleep 1000 & echo $! >$HERE/deaf; wait"});
  EXPECT_THAT(outcome.err, HasSubstr("sh never loaded libgc or started a JVM"));
  ExpectGone("deaf", 1);
}

TEST_F(Compare, StartsTheLoadAgainUntilTheServerTakesItAndEndsAllOnASignal) {
  const std::string load =
      "test -e $HERE/refused || { echo >$HERE/refused; exit 7; };"
      "test -s $HERE/children && echo $$ >$HERE/loads && exec sleep 1000";
  Process compare = Begin(Command{"--duration", "1000", "--load", load} + Server());
  ASSERT_TRUE(Eventually([&] { return !Read("loads").empty(); }));
  compare.Signal(SIGTERM);
  const Outcome outcome = compare.Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.err, "gcoffload: interrupted by signal 15\n");
  ExpectGone("children", 1);
  ExpectGone("loads", 1);
}

TEST_F(Compare, NamesALoadThatKeepsFailing) {
  const Outcome outcome =
      Run(Command{"--duration", "4", "--load", "echo refused >&2; exit 7"} + Server());
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.err, "gcoffload: the load ended with status 7: refused\n");
}

TEST_F(Compare, NamesAServerThatEndsEarly) {
  EXPECT_EQ(Run({"--duration", "1000", "--", "sh", "-c", "echo port in use >&2; exit 3"}).err,
            "gcoffload: sh, run native, did not last for --duration, and ended with status 3: "
            "port in use\n");
  EXPECT_THAT(Run({"--duration", "1000", "--", "true"}).err, HasSubstr("ended with status 0"));
  EXPECT_THAT(Run({"--duration", "1000", "--", "./absent"}).err, HasSubstr("cannot run ./absent"));
}

TEST_F(Compare, RefusesALoadWithoutADurationAndADurationOfNothing) {
  for (const Command& flags : {Command{"--load", "true"}, Command{"--duration", "0"}}) {
    const Outcome outcome = Run(flags + Command{"--", "true"});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("--duration"));
  }
}

TEST_F(Compare, NamesACollectorForAJvmOnSerial) {
  const Outcome outcome = Run(Command{"--"} + Java({"-XX:+UseSerialGC", "-version"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("Serial"), HasSubstr("-XX:+UseShenandoahGC")));
}

TEST_F(Compare, NamesACollectorForAJvmWithOnlyYoungCollections) {
  const Command java =
      Java({"-XX:+UseParallelGC", "-Xms256m", "-Xmn512k", "-Xshare:off", "--list-modules"});
  EXPECT_THAT(Run(Command{"--"} + java).out,
              AllOf(HasSubstr("in young collections"), HasSubstr("-XX:+UseShenandoahGC")));
  EXPECT_TRUE(json::parse(Run(Command{"--json", "--"} + java).out).contains("advice"));
}

}  // namespace
}  // namespace gcoffload::test
