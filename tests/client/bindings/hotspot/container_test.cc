// The agent as a container has it: one file, with no `gcoffload exec`, no /dev/shm and perhaps no
// daemon.
#include <sys/syscall.h>

#include <regex>

#include "tests/client/bindings/hotspot/java_fixture.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

constexpr char kFile[] = GCOFFLOAD_BINARY_DIR "/lib/libgcoffload-hotspot.so";
constexpr char kOldGlibc[] = GCOFFLOAD_BINARY_DIR "/old-glibc/x86_64-conda-linux-gnu/sysroot/lib64";

std::vector<std::string> AllIn(const Command& command, const char* pattern) {
  const std::string text = RunProgram(command, {"LC_ALL=C"}).out;
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

TEST(AgentFile, NeedsOnlyGlibc228) {
  const auto libraries = AllIn({"readelf", "-d", kFile}, R"((?:NEEDED|PATH).*\[(.*)\])");
  EXPECT_THAT(libraries, testing::Contains("libc.so.6"));
  EXPECT_THAT(libraries, Each(testing::MatchesRegex("lib(c|dl|pthread|rt)\\.so.*|ld-linux.*")));
  const auto symbols = AllIn({"nm", "-Du", kFile}, R"((\S+@\S+))");
  EXPECT_THAT(symbols, testing::Not(testing::IsEmpty()));
  EXPECT_THAT(symbols, Each(testing::MatchesRegex(".*@GLIBC_2\\.(1?[0-9]|2[0-8])(\\..*)?")));
}

// So another copy of the client library or the C++ runtime is never mixed with its own.
TEST(AgentFile, ExportsOnlyItsEntryPoint) {
  EXPECT_THAT(AllIn({"nm", "-D", "--defined-only", kFile}, R"((\S+)\n)"),
              testing::ElementsAre("Agent_OnLoad"));
}

class LoneAgent : public Exec {
 protected:
  LoneAgent() { std::filesystem::copy(kFile, copy_); }

  Command Sleeper(const Command& flags = kG1Full.flags) const {
    return Java(flags + Command{"-agentpath:" + copy_, "Breathing", "hold"});
  }

  Command Environment() const { return {daemon_->environment(), "GCOFFLOAD_ALWAYS=1", kPatient}; }

  std::string Tenants() const {
    return RunProgram({Program("gcoffload"), "tenants", "--json"}, {daemon_->environment()}).out;
  }

  void ExpectServedUntilItSleeps(const Process& jvm) const {
    ASSERT_TRUE(Eventually([&] { return jvm.err().ends_with('\n'); }));
    ASSERT_EQ(jvm.err(), std::to_string(jvm.pid()) + "\n");
    EXPECT_EQ(jvm.out(), "4999950000\n4999950000\n");
    const json tenant = json::parse(Tenants())["tenants"].at(0);
    EXPECT_GE(tenant["cycles"], 4) << tenant;
  }

  static bool Shows(const Process& jvm, const std::string& name) {
    const std::string threads = "/proc/" + std::to_string(jvm.pid()) + "/task";
    return Eventually([&] {
      return std::ranges::any_of(std::filesystem::directory_iterator(threads), [&](auto& thread) {
        return ReadFile(thread.path() / "comm") == name + "\n";
      });
    });
  }

 private:
  const TempDir folder_;
  const std::string copy_ = folder_.path() / "agent.so";
};

TEST_F(LoneAgent, NeedsNoDevShm) {
  if (!CanMount()) GTEST_SKIP() << "this user cannot make a mount namespace";
  ExpectServedUntilItSleeps(
      Process(AfterMounting("mount -t tmpfs -o ro none /dev/shm", Sleeper()), Environment()));
}

TEST_F(LoneAgent, ServesAndDeclinesOnGlibc228) {
  if (!CanMount() || !std::filesystem::exists(kOldGlibc) || JdkFeature() == 17) {
    GTEST_SKIP() << "`./run jdks`, as root, brings that glibc and JDKs that run on it";
  }
  const std::string set_up = std::string("export LD_LIBRARY_PATH; old=") + kOldGlibc + R"(
      mount --bind $old/ld-2.28.so /lib64/ld-linux-x86-64.so.2; LD_LIBRARY_PATH=$old)";
  const Process served(AfterMounting(set_up, Sleeper()), Environment());
  ExpectServedUntilItSleeps(served);
  EXPECT_THAT(ReadFile("/proc/" + std::to_string(served.pid()) + "/maps"),
              HasSubstr("/libc-2.28.so"));
  // Declining throws an exception.
  const Process declined(AfterMounting(set_up, Sleeper({"-XX:+UseSerialGC"})), Environment());
  EXPECT_TRUE(Eventually([&] { return Tenants().find("Serial") != std::string::npos; }));
}

TEST_F(LoneAgent, AThreadsNameFollowsTheDaemonThoughTheJvmIsIdle) {
  const Process jvm(Sleeper(), Environment());
  ExpectServedUntilItSleeps(jvm);
  daemon_->Kill();
  EXPECT_TRUE(Shows(jvm, "gco:no_daemon"));
  daemon_->Restart();
  EXPECT_TRUE(Shows(jvm, "gcoffload"));
  EXPECT_THAT(Tenants(), HasSubstr("\"java\""));
  EXPECT_EQ(jvm.err(), std::to_string(jvm.pid()) + "\n");
}

TEST_F(LoneAgent, AThreadsNameShowsADeclineWithNoDaemonToTell) {
  daemon_->Kill();
  EXPECT_TRUE(Shows(Process(Sleeper({"-XX:+UseSerialGC"}), Environment()), "gco:declined"));
  const Command filter = {TestProgram("forbid"), std::to_string(SYS_memfd_create)};
  EXPECT_TRUE(Shows(Process(filter + Sleeper(), Environment()), "gco:seccomp"));
}

}  // namespace
}  // namespace gcoffload::test
