// A command that starts a JVM works under gcoffload as it does by itself.
#include <sys/syscall.h>

#include "tests/client/bindings/common/harm_checks.h"
#include "tests/client/bindings/hotspot/java_fixture.h"

namespace gcoffload::test {
namespace {

Command Native(const Command& flags, const Command& action) {
  const Command access = {"--enable-native-access=ALL-UNNAMED"};
  return Java(flags + access + Command{"Native", TestProgram("libjava_native.so")} + action);
}

class JavaNoHarm : public Exec {
 protected:
  json Tenants() {
    return json::parse(
        RunProgram({Program("gcoffload"), "tenants", "--json"}, {daemon_->environment()}).out);
  }
};

TEST_F(JavaNoHarm, AChildOfNativeCodeHasASnapshotAndOffloadingGoesOn) {
  for (const Kind* kind : {&kG1Full, &kShenandoah}) {
    Running run = Start(Native(kind->flags + kind->verifiers, {"fork"}), true);
    ExpectServed(run.ExpectNativeOutput(), *kind, 5);
    EXPECT_EQ(run.native.out, "the child saw 1\n");
  }
}

TEST_F(JavaNoHarm, AFilterEndsOffloadingOnlyIfItMust) {
  const auto under = [&](const char* action, int call) {
    return Start(Native(kG1Full.flags, {action, std::to_string(call)})).ExpectNativeOutput();
  };
  ExpectServed(under("refuse", SYS_execve), kG1Full, 5);
  ExpectServed(under("refuse", SYS_process_vm_readv), kG1Full, 5);  // as Docker 20.10 does
  EXPECT_EQ(under("kill", SYS_pipe2)["fallbacks"], (json{{"seccomp", 4}}));
}

TEST_F(JavaNoHarm, NoCallOfTheAgentsKills) {
  ExpectNoCallToKill(Java(kG1Full.flags + Command{"Heaps", "map", "4", "2"}),
                     {daemon_->environment()});
}

TEST_F(JavaNoHarm, ACoreDumpIsAsSmallAsNatively) {
  if (!DumpsCoreInPlace()) GTEST_SKIP() << "this host sends cores elsewhere";
  const Command flags = {"-Xms512m", "-XX:+CrashOnOutOfMemoryError", "-XX:ErrorFile=/dev/null"};
  ExpectCoreOfNativeSize(Native(kG1Full.flags + flags, {"exhaust"}),
                         {daemon_->environment(), kByDefault});
}

TEST_F(JavaNoHarm, AScriptFindsNoLineOfOursInAJvmsOutput) {
  const Command script = {"sh", "-c", "\"$0\" -XX:+UseSerialGC -version 2>&1",
                          JdkHome() / "bin/java"};
  Running run = Start(script, false, {"GCOFFLOAD_STALL_MS=soon"});
  EXPECT_EQ(run.ExpectNativeOutput()["notes"],
            json({"ignored GCOFFLOAD_STALL_MS, which is not a whole number under 2^32",
                  "HotSpot marks by itself: the Serial collector is not served; G1, Shenandoah and "
                  "Parallel are"}));
}

TEST_F(JavaNoHarm, TheDaemonIsToldWhyHotSpotMarksWhileItRuns) {
  const Command agent = {kAgent, "-Xms16m", "Breathing", "hold"};
  const Process declined(Java(Command{"-XX:+UseSerialGC"} + agent), {daemon_->environment()});
  Running small =
      Start(Java(kG1Full.flags + agent), false, {kByDefault, "GCOFFLOAD_MIN_HEAP_MIB=999"});
  EXPECT_TRUE(Eventually([&] {
    const std::string tenants = Tenants().dump();
    return tenants.find("the Serial collector is not served") != std::string::npos &&
           tenants.find("small_heap") != std::string::npos;
  })) << Tenants();
  EXPECT_TRUE(Eventually([&] { return small.report()["fallbacks"].contains("small_heap"); }));
  EXPECT_TRUE(small.process->Running());
}

TEST_F(JavaNoHarm, AJvmThatOutlivesExecKeepsItsPrivateDaemon) {
  const TempDir folder;
  const std::string script = R"sh(
    echo "$GCOFFLOAD_SOCKET_DIR"; cd "$0"
    (until [ -e go ]; do sleep 0.1; done; "$@" >out; until [ -e end ]; do sleep 0.1; done) &)sh";
  const Outcome outcome = RunProgram(Command{Program("gcoffload"), "exec", "--engine", "cpu", "--",
                                             "sh", "-c", script, folder.path()} +
                                         Java(kG1Full.flags + Command{"Heaps", "map", "4", "2"}),
                                     {"GCOFFLOAD_ALWAYS=1", kPatient});
  EXPECT_EQ(outcome.err,
            "gcoffload: sh left processes running, which stay served but are not counted\n");
  const std::string sockets = outcome.out.substr(0, outcome.out.find('\n'));
  WriteFile(folder.path() / "go", "");
  EXPECT_TRUE(Eventually([&] {
    return RunProgram({Program("gcoffload"), "history", "--json", "--socket-dir", sockets})
               .out.find("\"java\"") != std::string::npos;
  }));
  WriteFile(folder.path() / "end", "");
  EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(sockets); }));
}

TEST_F(JavaNoHarm, AJvmThatAnotherLauncherStartsIsServed) {
  Running run = Start({TestProgram("java_embedder"), JdkHome() / "lib/server/libjvm.so"});
  EXPECT_EQ(run.process->Wait().status, 0);
  ExpectServed(run.report(), kG1Full, 1);
}

}  // namespace
}  // namespace gcoffload::test
