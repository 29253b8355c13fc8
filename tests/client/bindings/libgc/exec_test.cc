// Real programs print the same through the daemon as they do by themselves.
#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "tests/client/bindings/common/exec_fixture.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

Command Scenario(const std::string& name) { return {TestProgram("libgc_features"), name}; }

TEST_F(Exec, GuileEclAndNixShareOneDaemon) {
  for (const bool verify : {true, false}) {
    std::list<Running> running;
    for (const Command& command : Runtimes())
      running.emplace_back(command, Command{daemon_->environment()}, verify);
    for (Running& runtime : running) ExpectAllOffloaded(runtime.ExpectNativeOutput());
  }
}

TEST_F(Exec, W3mRendersTheSamePage) {
  const TempDir dir;
  std::string page;
  for (int i = 0; i < 6000; ++i)
    page += "<table><tr><td><a href=x>" + std::to_string(i) + "</a></table>\n";
  WriteFile(dir.path() / "page.html", page);
  for (const bool verify : {true, false}) {
    ExpectAllOffloaded(
        Start({"w3m", "-dump", dir.path() / "page.html"}, verify).ExpectNativeOutput());
  }
}

TEST_F(Exec, LibgcsFeaturesBehaveTheSame) {
  for (const char* name : {"threads", "weakness", "kinds", "memory", "callbacks"}) {
    for (const bool verify : {true, false})
      ExpectAllOffloaded(Start(Scenario(name), verify).ExpectNativeOutput());
  }
  EXPECT_THAT(RunProgram(Scenario("memory")).out, HasSubstr("gave back: 1\nblack-listed: 1"));
}

TEST_F(Exec, LibgcsOwnStatisticsStillPrint) {
  Running running = Start(Scenario("callbacks"), false, {"GC_PRINT_STATS=1"});
  ExpectAllOffloaded(running.ExpectNativeOutput());
  EXPECT_THAT(running.process->err(), HasSubstr("World-stopped marking took"));
}

TEST_F(Exec, WorksOnTheEmulatedCudaEngine) {
  daemon_.emplace(Command{"--engine", "cuda"}, EmulatedDaemon());
  EXPECT_GT(Start(Scenario("kinds"), true).ExpectNativeOutput()["offloaded"], 1);
}

TEST_F(Exec, OffloadingGoesOnAfterAForkOrClosingEveryDescriptor) {
  for (const char* name : {"processes", "descriptors"}) {
    ExpectAllOffloaded(Start(Scenario(name)).ExpectNativeOutput());
  }
}

TEST_F(Exec, CountsWhyLibgcMarkedByItself) {
  const auto reasons = [&](const char* scenario, const Command& environment) {
    const json report = Start(Scenario(scenario), false, environment).ExpectNativeOutput();
    EXPECT_EQ(report["offloaded"], 0);
    return report["fallbacks"].dump();
  };
  EXPECT_THAT(reasons("threads", {kByDefault, "GCOFFLOAD_MIN_HEAP_MIB=1000"}),
              HasSubstr("small_heap"));
  EXPECT_THAT(reasons("threads", {"GC_ENABLE_INCREMENTAL=1"}), HasSubstr("incremental"));
  EXPECT_THAT(reasons("incremental", {}), HasSubstr("incremental"));
  daemon_->Kill();
  EXPECT_THAT(reasons("threads", {}), HasSubstr("no_daemon"));
}

TEST_F(Exec, VerifyDetectsAPlantedLostMark) {
  Running running = Start(Scenario("callbacks"), true,
                          {"LD_PRELOAD=" GCOFFLOAD_BINARY_DIR "/tests/bin/liblose_a_mark.so"});
  const Outcome outcome = running.process->Wait();
  EXPECT_EQ(outcome.status, 4);
  EXPECT_THAT(outcome.err, HasSubstr("that the daemon did not"));
  EXPECT_EQ(outcome.out, RunProgram(Scenario("callbacks")).out);  // it went on with libgc's marks
  EXPECT_GT(running.report()["lost_marks"], 0);
}

TEST_F(Exec, KillingAndStoppingTheDaemonChangesNoOutput) {
  std::mt19937 random(3);
  std::vector<Command> commands = Runtimes();
  commands.push_back(Scenario("kinds"));
  std::list<Running> running;
  for (const Command& command : commands)
    running.emplace_back(command, Command{daemon_->environment(), kImpatient}, false);
  const auto pause = [&](uint32_t most) {
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % most));
  };
  while (std::ranges::any_of(running, [](Running& one) { return one.process->Running(); })) {
    pause(200);
    if (random() % 4 == 0) {
      daemon_->process().Signal(SIGSTOP);
      pause(900);
      daemon_->process().Signal(SIGCONT);
    } else {
      daemon_->Restart();
    }
  }
  for (Running& runtime : running) runtime.ExpectNativeOutput();
}

TEST_F(Exec, PassesOnStreamsSignalsAndStatusAndSaysWhenThereIsNoLibgc) {
  const Command exec = {Program("gcoffload"), "exec", "--", "sh", "-c"};
  const auto shell = [&](const std::string& script) {
    Command command = exec;
    command.push_back(script);
    return command;
  };
  const Outcome outcome = RunProgram(shell("cat; exit 7"), {daemon_->environment()}, "in");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "in");
  EXPECT_EQ(outcome.err,
            "gcoffload: sh never loaded libgc or started a JVM, so nothing was offloaded\n");
  Process waiting(shell("echo up; exec sleep 100"), {daemon_->environment()});
  ASSERT_TRUE(Eventually([&] { return waiting.out() == "up\n"; }));
  waiting.Signal(SIGUSR1);
  EXPECT_EQ(waiting.Wait().status, 128 + SIGUSR1);
}

TEST_F(Exec, LoadsNoLibraryFromTheWorkingDirectory) {
  const TempDir folder;
  for (const char* name : {"libc.so.6", "libgcc_s.so.1", "libgcoffload.so.0"}) {
    WriteFile(folder.path() / name, "not a library");
  }
  const Outcome outcome =
      RunProgram({"env", "-C", folder.path(), Program("gcoffload"), "exec", "--", "echo", "ran"},
                 {daemon_->environment()});
  EXPECT_EQ(outcome.out, "ran\n");
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr(".so")));
}

TEST_F(Exec, EndsWithOneLineWhenVerifyingOrOnATerminal) {
  Running verified = Start(Scenario("version"), true);
  const json report = verified.ExpectNativeOutput();
  const std::string offloaded = report["offloaded"].dump();
  EXPECT_EQ(verified.process->err(),
            "gcoffload: " + report["collections"].dump() + " collections, " + offloaded +
                " offloaded, " + offloaded + " compared, 0 marks lost; the rest: " +
                report["fallbacks"]["small_heap"].dump() + " small_heap\n");
  EXPECT_GT(report["max_pause_ms"], 0);
  EXPECT_GT(report["pause_ms"], report["max_pause_ms"]);
  EXPECT_GT(report["daemon_cpu_ms"], 0);

  EXPECT_EQ(Start(Scenario("version")).process->Wait().err, "");
  const std::string command = Program("gcoffload") + " exec " + Scenario("")[0] + " version";
  EXPECT_THAT(RunProgram({"script", "-qc", command, "/dev/null"}, {daemon_->environment()}).out,
              HasSubstr(" collections, 0 offloaded; the rest: "));
}

TEST_F(Exec, CompareRunsBothWays) {
  const auto compare = [&](Command arguments) {
    arguments.insert(arguments.begin(), {Program("gcoffload"), "compare", "--runs", "2"});
    return RunProgram(arguments, {daemon_->environment(), "GCOFFLOAD_ALWAYS=1", kPatient});
  };
  const std::string program = TestProgram("libgc_features");
  const json result = json::parse(compare({"--json", "--", program, "version"}).out);
  EXPECT_EQ(result["same_output"], true);
  EXPECT_EQ(result["native"]["offloaded"], 0);
  EXPECT_GT(result["offloaded"]["offloaded"], 2);
  for (const char* mode : {"native", "offloaded", "concurrent"}) {
    EXPECT_EQ(result[mode]["samples"].size(), 2);
    for (const char* key :
         {"wall_ms", "cpu_ms", "pause_ms", "max_pause_ms", "peak_resident_bytes"}) {
      EXPECT_GT(result[mode][key], 0) << key;
    }
  }
  EXPECT_TRUE(result["concurrent"].contains("concurrent"));
  EXPECT_TRUE(result.contains("concurrent_verdict"));
  EXPECT_GT(result["offloaded"]["samples"][0]["daemon_cpu_ms"], 0);

  EXPECT_THAT(compare({"--", "sh", "-c", program + " version; echo $$"}).out,
              testing::AllOf(HasSubstr("Longest pause"), HasSubstr("\nconcurrent: "),
                             HasSubstr("output differed")));
  EXPECT_EQ(compare({"--", "true"}).err,
            "gcoffload: true never loaded libgc or started a JVM, so nothing was offloaded\n");
  const Outcome failed = compare({"--", program, "nothing"});
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.err, HasSubstr("ended with status 2: there is no scenario nothing"));
}

}  // namespace
}  // namespace gcoffload::test
