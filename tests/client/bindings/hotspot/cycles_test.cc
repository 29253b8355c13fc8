// Each kind of cycle, with the daemon marking.
#include <csignal>
#include <regex>
#include <set>
#include <sstream>
#include <thread>

#include "tests/client/bindings/hotspot/java_fixture.h"
#include "tests/support/random.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr char kChurned[] = "524032 nodes\n";

class JavaCycles : public Exec, public testing::WithParamInterface<Kind> {
 protected:
  const Kind& kind_ = GetParam();

  void ExpectSemantics(const Command& flags) {
    Running run = Start(Java(kind_.flags + kind_.verifiers + flags + Command{"Semantics"}), true);
    const Outcome outcome = run.process->Wait();
    const Command plain = Java(kind_.flags + flags + Command{"Semantics"});
    const Outcome native = RunProgram(plain);
    Start(plain, false, {kByDefault}).ExpectOutput(native.out);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, native.out);
    EXPECT_THAT(native.out, HasSubstr("hashes kept: 20000"));
    EXPECT_THAT(native.out, Not(HasSubstr("false")));
    ExpectServed(run.report(), kind_, 5);
  }

  json Churn(const Command& flags, int cycles, bool verify, const Command& environment = {}) {
    Running run = Start(Java(kind_.flags + flags + Command{"Churn", std::to_string(cycles)}),
                        verify, environment);
    outcome_ = run.process->Wait();
    EXPECT_EQ(outcome_.out, kChurned) << outcome_.err;
    return run.report();
  }

  json ChurnWhileTheDaemonGets(int signal) {
    const std::string daemon = std::to_string(daemon_->process().pid());
    return Churn({}, 5, false,
                 WithFault("signal " + std::to_string(signal) + " " + daemon) +
                     Command{"GCOFFLOAD_STALL_MS=4000"});
  }

  Outcome outcome_{};
};

TEST_P(JavaCycles, ChangeNothingThatAProgramCanSee) { ExpectSemantics({}); }

TEST_P(JavaCycles, ChangeNothingWithWideReferencesDeduplicationAndFork) {
  Command flags = {"-XX:-UseCompressedOops",           "-XX:+UseStringDeduplication",
                   "-XX:ParallelGCThreads=4",          "-XX:ConcGCThreads=3",
                   "-XX:-UseDynamicNumberOfGCThreads", "-Djdk.lang.Process.launchMechanism=FORK"};
  if (JdkFeature() >= 25) flags.push_back("-XX:+UseCompactObjectHeaders");
  ExpectSemantics(flags);
}

TEST_P(JavaCycles, LoseNothingWhileThreadsMoveObjectsAbout) {
  Command flags = kind_.verifiers + Command{"-Xms16m", "-XX:ConcGCThreads=2"};
  if (JdkFeature() > 17) flags.push_back("-XX:+VerifyDuringGC");
  ExpectServed(Churn(flags, 5, true), kind_, 2);
  EXPECT_EQ(outcome_.status, 0);
}

TEST_P(JavaCycles, FollowOtherAlignmentsAndClassPointers) {
  const Command flags = {"-XX:ObjectAlignmentInBytes=16", "-XX:-UseCompressedClassPointers",
                         "-XX:ParallelGCThreads=1", "-Xshare:off", "-XX:-PrintWarnings"};
  ExpectServed(Churn(flags, 4, true), kind_, 1);
}

TEST_P(JavaCycles, FollowAHeapThatGrowsAndShrinks) {
  const Command flags = {"-Xms16m", "-XX:+UseTransparentHugePages",
                         "-XX:+UnlockExperimentalVMOptions", "-XX:ShenandoahUncommitDelay=10"};
  ExpectServed(Start(Java(kind_.flags + flags + Command{"Breathing"}), true).ExpectNativeOutput(),
               kind_, 3);
}

TEST_P(JavaCycles, LogTheSameLines) {
  const auto shapes = [](const std::string& log) {
    const std::string lines =
        std::regex_replace(log, std::regex(" *[0-9][0-9a-fx.]* *[KMGB]?"), "#");
    std::set<std::string> found;
    std::istringstream stream(lines);
    for (std::string line; std::getline(stream, line);) {
      if (line.starts_with("GC(")) found.insert(line);
    }
    return found;
  };
  const Command command =
      Java(kind_.flags + Command{"-Xms256m", "-Xlog:gc*::none", "Heaps", "map", "4", "2"});
  Running run = Start(command);
  const std::set<std::string> offloaded = shapes(run.process->Wait().out);
  EXPECT_GT(offloaded.size(), 10);
  EXPECT_EQ(offloaded, shapes(RunProgram(command).out));
  ExpectServed(run.report(), kind_, 1);
}

TEST_P(JavaCycles, VerifyingCatchesAndMendsLostMarks) {
  const json report = Churn({}, 5, true, WithFault("lose"));
  EXPECT_GT(report["lost_marks"], 1000) << report;
  EXPECT_THAT(outcome_.err, HasSubstr("objects that the daemon did not"));
  EXPECT_NE(outcome_.status, 0);
}

TEST_P(JavaCycles, ClearTheSameReferences) {
  Running run = Start(Java(kind_.flags + Command{"Referents", "50000", "2"}), true);
  ExpectServed(run.ExpectNativeOutput(), kind_, 2);
  EXPECT_THAT(run.native.out, HasSubstr("500 cleaned, 49500 kept"));
}

TEST_P(JavaCycles, VerifyingCatchesReferencesThatWereNotHandedBack) {
  Running run =
      Start(Java(kind_.flags + Command{"Referents", "50000", "2"}), true, WithFault("lose-weak"));
  EXPECT_NE(run.process->Wait().status, 0);
  EXPECT_GE(run.report()["lost_marks"], 100) << run.report();
}

TEST_P(JavaCycles, AreOffloadedAtTheDefaultSettings) {
  Running run =
      Start(Java(kind_.flags + kind_.verifiers + Command{"-Xms512m", "Heaps", "graph", "40", "5"}),
            false, {kByDefault});
  run.ExpectOutput("built\n");
  EXPECT_GE(Offloaded(run.report(), kind_), 2) << run.report();
  EXPECT_NE(run.report()["saved_cpu_ms"], 0);
  EXPECT_LT(std::abs(run.report()["saved_cpu_ms"].get<double>()),
            100 * run.report()["mark_ms"].get<double>());
}

TEST_P(JavaCycles, SurviveTheDaemonsDeathInAClosure) {
  const json report = ChurnWhileTheDaemonGets(SIGKILL);
  EXPECT_GT(report["offloaded"], 0) << report;
  EXPECT_EQ(report["fallbacks"].value("daemon_lost", 0), 1) << report;
}

TEST_P(JavaCycles, SurviveTheDaemonsStoppingInAClosure) {
  const json report = ChurnWhileTheDaemonGets(SIGSTOP);
  EXPECT_GT(report["offloaded"], 0) << report;
  EXPECT_GT(report["fallbacks"].value("stalled", 0), 0) << report;
}

TEST_P(JavaCycles, SurviveADaemonThatIsKilledAtAnyMoment) {
  Running run = Start(Java(kind_.flags + Command{"Churn", "5"}), true);
  ASSERT_TRUE(Eventually([&] {
    return RunProgram({Program("gcoffload"), "history", "--json"}, {daemon_->environment()})
               .out.find("\"java\"") != std::string::npos;
  }));
  for (Random random(1); run.process->Running();) {
    std::this_thread::sleep_for(std::chrono::milliseconds(random.Below(400)));
    daemon_->Kill();
    daemon_->Restart();
  }
  const Outcome outcome = run.process->Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, kChurned);
  EXPECT_GT(run.report()["offloaded"], 0) << run.report();
}

INSTANTIATE_TEST_SUITE_P(, JavaCycles,
                         testing::Values(kG1Full, kG1Concurrent, kShenandoah, kParallel),
                         [](const auto& kind) { return kind.param.name; });

class JavaDeadlines : public Exec {
 protected:
  Running StartTelling(const Kind& kind, const Command& arguments) {
    return Start(Java(kind.flags + Command{"-Xms512m"} + arguments), false,
                 WithFault("tell-due") + Command{kByDefault});
  }
};

TEST_F(JavaDeadlines, ComeWithACycleThatNoThreadAskedFor) {
  Running run = StartTelling(kShenandoah, {"-XX:+DisableExplicitGC", "Churn", "1000000"});
  EXPECT_TRUE(Eventually([&] { return run.process->err().find("due\n") != std::string::npos; },
                         std::chrono::minutes(1)));
}

// With one, the daemon would step aside for other threads while that thread waits.
TEST_F(JavaDeadlines, DoNotComeWithACycleThatAThreadWaitsFor) {
  for (const Kind& kind : {kG1Concurrent, kShenandoah}) {
    Running run = StartTelling(kind, {"Heaps", "graph", "40", "5"});
    EXPECT_THAT(run.process->Wait().err, Not(HasSubstr("due\n"))) << kind.name;
    EXPECT_GE(Offloaded(run.report(), kind), 2) << run.report();
  }
}

class JavaClosure : public Exec {
 protected:
  // The program ends only if its pauses run while the closure is held.
  json Hold(const Kind& kind, const std::string& action) {
    const TempDir folder;
    const std::string log = folder.path() / "log";
    Running run =
        Start(Java(kind.flags + kind.verifiers +
                   Command{"-Xms128m", "-Xmx128m", "-Xmn32m", "-XX:+UnlockExperimentalVMOptions",
                           "-XX:-ShenandoahPacing", "-Xlog:gc,gc+humongous=debug:file=" + log,
                           "DuringClosure", action, folder.path()}),
              true, WithFault("hold " + folder.path().string()));
    const Outcome outcome = run.process->Wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, "50000\n");
    log_ = ReadFile(log);
    return run.report();
  }

  std::string log_;
};

TEST_F(JavaClosure, OutlivesTheEagerReclaimOfAnArrayThatItMarked) {
  ExpectServed(Hold(kG1Concurrent, "free-bytes"), kG1Concurrent, 1);
  EXPECT_THAT(log_, testing::ContainsRegex("(Dead|Reclaimed) humongous region"));
}

TEST_F(JavaClosure, IsDistrustedIfThatArrayCouldPassForReferences) {
  EXPECT_EQ(Hold(kG1Concurrent, "free-ints")["fallbacks"], (json{{"interrupted", 1}}));
}

TEST_F(JavaClosure, GivesWayToAFullCollection) {
  const json report = Hold(kG1Concurrent, "exhaust");
  EXPECT_GT(report["fallbacks"].value("interrupted", 0), 0) << report;
  EXPECT_GT(Offloaded(report, kG1Full), 0) << report;
}

TEST_F(JavaClosure, GivesWayToADegeneratedCycle) {
  EXPECT_GT(Hold(kShenandoah, "exhaust")["fallbacks"].value("interrupted", 0), 0);
  EXPECT_THAT(log_, testing::ContainsRegex("Pause (Degenerated|Full)"));
}

// Only the stack of a waiting thread leads to it.
TEST_F(Exec, TheDaemonScansALongArrayThatIsOneOfShenandoahsRoots) {
  const Command program = {"-Xms256m", "-XX:ConcGCThreads=1", "Heaps", "array", "20", "2"};
  Running run = Start(Java(kShenandoah.flags + kShenandoah.verifiers + program), true);
  ExpectServed(run.ExpectNativeOutput(), kShenandoah, 2);
  const json history = json::parse(
      RunProgram({Program("gcoffload"), "history", "--json"}, {daemon_->environment()}).out);
  const auto finds_the_elements = [](const json& cycle) {
    const json& phases = cycle["report"]["phases"];
    const auto roots = std::ranges::find(phases, "scan_roots", [](auto& p) { return p["name"]; });
    return cycle["report"]["marked_objects"] >= 600'000 && roots != phases.end() &&
           (*roots)["workers"][0]["objects"] < 100'000;
  };
  EXPECT_TRUE(std::ranges::any_of(history["cycles"], finds_the_elements)) << history;
}

// HotSpot's own share of a later run is 65,536 objects, but none of a long array's elements. Each
// node leads to the map, which the daemon must not mark again.
TEST_F(JavaClosure, GetsWhatShenandoahFindsOnlyInALaterRun) {
  constexpr int kNodes = 200'000;
  for (const auto& [action, least] :
       {std::pair("revive-array", kNodes), {"revive-list", kNodes - 65'536}}) {
    daemon_.emplace();
    const json report = Hold(kShenandoah, action);
    EXPECT_EQ(report["collections"], 1);
    ExpectServed(report, kShenandoah, 1);
    json cycles = json::parse(
        RunProgram({Program("gcoffload"), "history", "--json"}, {daemon_->environment()})
            .out)["cycles"];
    if (cycles.back()["report"]["closures"] == 0) cycles.erase(cycles.size() - 1);  // the update
    EXPECT_THAT(cycles.back()["report"]["marked_objects"].get<int>(),
                testing::AllOf(testing::Ge(least), testing::Lt(least + 10'000)))
        << cycles;
  }
}

TEST_F(JavaClosure, EndsThoughThreadsKeepLoggingALongArray) {
  // On a busy machine they may reach the log's limit first.
  json report = Hold(kShenandoah, "revive-flood");
  for (int tries = 1; tries < 8 && report["fallbacks"].contains("log_too_long"); ++tries) {
    report = Hold(kShenandoah, "revive-flood");
  }
  ExpectServed(report, kShenandoah, 1);
}

TEST_F(JavaClosure, IsGivenUpBeforeTheBarriersLogGrowsTooLong) {
  for (const Kind* kind : {&kG1Concurrent, &kShenandoah}) {
    EXPECT_EQ(Hold(*kind, "swap")["fallbacks"], (json{{"log_too_long", 1}})) << kind->name;
  }
}

// HotSpot is handed all of the References at once. It then starts again from its bitmap.
TEST_F(JavaClosure, MayOverflowG1sMarkStack) {
  Running run =
      Start(Java(kG1Concurrent.flags + kG1Concurrent.verifiers +
                 Command{"-Xms256m", "-XX:MarkStackSize=1024", "-XX:MarkStackSizeMax=1024",
                         "-XX:ConcGCThreads=2", "-Xlog:gc+marking", "Heaps", "soft", "40", "2"}),
            true);
  const Outcome outcome = run.process->Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("reset for overflow"));
  ExpectServed(run.report(), kG1Concurrent, 1);
}

// G1's verifiers pass whatever these counts are.
class JavaLiveBytes : public Exec {
 protected:
  void ExpectNativeSum(const Kind& kind, const Command& flags, const std::regex& count,
                       const Command& program = {"Heaps", "map", "40", "1"}, double error = 0.01) {
    // Several workers would leave gaps that differ from run to run.
    const Command command =
        Java(kind.flags + flags + Command{"-XX:ParallelGCThreads=1", "-Xmn8m"} + program);
    const auto sum = [&](const std::string& log) {
      double total = 0;
      for (std::sregex_iterator match(log.begin(), log.end(), count); match != decltype(match)();
           ++match) {
        total += std::stod((*match)[1]);
      }
      return total;
    };
    Running run = Start(command);
    const double offloaded = sum(run.process->Wait().out);
    const double native = sum(RunProgram(command).out);
    ExpectServed(run.report(), kind, 1);
    EXPECT_GT(native, 0);
    EXPECT_NEAR(offloaded, native, native * error);
  }
};

TEST_F(JavaLiveBytes, AreG1sOwnAfterAFullCollection) {
  ExpectNativeSum(kG1Full, {"-Xms256m", "-XX:MarkSweepDeadRatio=99", "-Xlog:gc+phases=trace"},
                  std::regex("kip compaction region.*live words: ([0-9]+)"));
}

TEST_F(JavaLiveBytes, AreG1sOwnAfterConcurrentMarking) {
  ExpectNativeSum(kG1Concurrent, {"-Xms256m", "-Xlog:gc+liveness=trace"},
                  std::regex("SUMMARY.*[ -]live: ([0-9.]+) MB"));
}

// Without the counts of references it picks the popular regions, which have half as many cards
// more.
TEST_F(JavaLiveBytes, ComeWithWhatLetsG1PickRegionsThatAreCheapToEvacuate) {
  if (JdkFeature() < 25) GTEST_SKIP() << "only JDK 25 counts references";
  ExpectNativeSum(kG1Concurrent, {"-Xms256m", "-Xmx256m", "-Xlog:gc+ergo+cset=trace"},
                  std::regex("Prediction for group.*card_rs_length ([0-9]+)"), {"Popular"}, 0.15);
}

TEST_F(JavaLiveBytes, AreCheckedByVerifying) {
  Running run =
      Start(Java(kG1Concurrent.flags + Command{"Churn", "2"}), true, WithFault("miscount"));
  const Outcome outcome = run.process->Wait();
  EXPECT_NE(outcome.status, 0);
  EXPECT_GT(run.report()["wrong_counts"], 0) << run.report();
  EXPECT_THAT(outcome.err, HasSubstr("live bytes in the region at"));
}

TEST_F(Exec, HotSpotDiscoversOnlyTheReferencesThatItMayHaveToClear) {
  Running run = Start(Java(
      kG1Full.flags + Command{"-Xlog:gc+phases+ref=debug", "-Xmn256m", "Referents", "50000", "1"}));
  const std::string log = run.process->Wait().out;
  ExpectServed(run.report(), kG1Full, 2);
  const std::regex count("WeakReference[^D]*Discovered: ([0-9]+)");
  int discovered = 0;
  for (std::sregex_iterator match(log.begin(), log.end(), count); match != decltype(match)();
       ++match) {
    discovered = std::stoi((*match)[1]);
  }
  EXPECT_GE(discovered, 500) << log;
  EXPECT_LT(discovered, 5000);
}

class JavaPrograms : public Exec {
 protected:
  void ExpectNativeOutputBesideGuile(const Kind& one, const Kind& other) {
    const Command programs = {"-XX:TieredStopAtLevel=1", "Programs",
                              GCOFFLOAD_SOURCE_DIR "/tests/client/bindings/hotspot/java",
                              "collect"};
    Running first = Start(Java(one.flags + one.verifiers + programs), true);
    Running second = Start(Java(other.flags + other.verifiers + programs), true);
    Running guile = Start(
        {"guile-3.0", "--no-auto-compile", kHere + std::string("workload.scm"), "100000"}, true);
    EXPECT_GT(guile.ExpectNativeOutput()["offloaded"], 0);
    const std::string native = RunProgram(Java(programs)).out;
    EXPECT_THAT(native, testing::AllOf(HasSubstr("javac: compiled true"), HasSubstr("h2: 12"),
                                       HasSubstr("lucene: [doc=")));
    for (const auto& [run, kind] : {std::pair(&first, &one), std::pair(&second, &other)}) {
      const Outcome outcome = run->process->Wait();
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      EXPECT_EQ(outcome.out, native) << kind->name;
      ExpectServed(run->report(), *kind, 2);
    }
  }
};

TEST_F(JavaPrograms, ShareADaemonUnderG1FullAndShenandoah) {
  ExpectNativeOutputBesideGuile(kG1Full, kShenandoah);
}

TEST_F(JavaPrograms, ShareADaemonUnderG1ConcurrentAndParallel) {
  ExpectNativeOutputBesideGuile(kG1Concurrent, kParallel);
}

}  // namespace
}  // namespace gcoffload::test
