// What an operator sees.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <list>
#include <nlohmann/json.hpp>

#include "kernels/model/slow_cause.h"
#include "tests/support/process.h"
#include "tests/support/wire_tenant.h"

namespace gcoffload::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

class Admin : public testing::Test {
 protected:
  void SetUp() override {
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(tenant_.Collect().ok());
  }

  Outcome Run(std::vector<std::string> command) {
    command.insert(command.begin(), Program("gcoffload"));
    return RunProgram(command, {daemon_.environment()});
  }
  json Ask(std::vector<std::string> command) {
    command.emplace_back("--json");
    return json::parse(Run(command).out);
  }

  const std::string metrics_ = FreeAddress();
  DaemonProcess daemon_{{"--engine", "cpu", "--threads", "2", "--history", "2", "--max-heap",
                         "20MiB", "--metrics", metrics_}};
  WireTenant tenant_{daemon_.socket_dir(), 1000, "caf\xc3\xa9 \x1b[2J\n\"{}\xff"};
};

TEST_F(Admin, ShowsWhatATenantDidWithItsNameAsPlainText) {
  const std::string name = "café \\x1b[2J\\x0a\"{}\\xff";
  const json status = Ask({"status"});
  EXPECT_EQ(status["cycles"], 3);
  EXPECT_EQ(status["mean_batch_size"], 1.0);
  const json tenant = Ask({"tenants"})["tenants"].at(0);
  EXPECT_EQ(tenant["name"], name);
  EXPECT_EQ(tenant["pid"], getpid());
  EXPECT_EQ(tenant["heap_bytes"], 2 << 20);
  EXPECT_GT(tenant["pause"]["p50_ns"], 0);
  const json cycles = Ask({"history"})["cycles"];
  ASSERT_EQ(cycles.size(), 2);
  EXPECT_EQ(cycles[1]["sequence"], 3);
  EXPECT_EQ(cycles[1]["report"]["marked_objects"], 1000);

  EXPECT_THAT(Run({"status"}).out, HasSubstr("not in use: the engine is set to cpu"));
  EXPECT_THAT(Run({"history", "--timings"}).out, HasSubstr("Mark (ms):"));
  for (const std::string& text :
       {Run({"tenants"}).out, Run({"history"}).out, daemon_.process().err(),
        Run({"top", "--count", "2", "--interval", "10ms"}).out}) {
    EXPECT_THAT(text, HasSubstr(name));
  }
  EXPECT_THAT(Ask({"trace"}).dump(), AllOf(HasSubstr("\"worker "), HasSubstr("\"cycle 3\"")));
}

v1::AccountRequest AccountOf(const std::vector<std::string>& reasons) {
  v1::AccountRequest account;
  for (const std::string& reason : reasons) {
    v1::FallbackCount& count = *account.add_fallbacks();
    count.set_reason(reason);
    count.set_cycles(2);
  }
  return account;
}

TEST_F(Admin, ShowsATenantsOwnCyclesWhyAndWhatItSaved) {
  v1::AccountRequest account = AccountOf({"backed_off", "Not\"a label", "backed_off"});
  account.set_detail("slower\n\xff");
  account.set_saved_cpu_ns(-1'500'000'000);
  ASSERT_TRUE(tenant_.Account(account).ok());
  for (const json& tenant :
       {Ask({"tenants"})["tenants"][0], Ask({"top", "--count", "1"})["tenants"][0]}) {
    EXPECT_EQ(tenant["fallbacks"], json({{"backed_off", 4}, {"other", 2}}));
    EXPECT_EQ(tenant["detail"], "slower\\x0a\\xff");
    EXPECT_EQ(tenant["saved_cpu_ms"], -1500);
  }
  for (const std::string& text : {Run({"tenants"}).out, Run({"top", "--count", "1"}).out}) {
    EXPECT_THAT(text, AllOf(HasSubstr("-1.5s"), HasSubstr("backed_off=4 other=2"),
                            HasSubstr("Tenant 1 says: slower\\x0a\\xff\n")));
  }
  EXPECT_THAT(HttpGet(metrics_ + "/metrics").out,
              AllOf(HasSubstr("gcoffload_fallbacks_total{reason=\"backed_off\"} 4\n"),
                    HasSubstr("gcoffload_saved_cpu_seconds -1.5\n")));
  tenant_.token[0] ^= 1;
  EXPECT_EQ(tenant_.Account(account).error_code(), grpc::UNAUTHENTICATED);
}

TEST_F(Admin, TenantsCannotMakeLabelsWithoutEnd) {
  for (const std::string prefix : {"a", "b", "c"}) {
    std::vector<std::string> reasons(100);
    for (size_t i = 0; i < reasons.size(); ++i) reasons[i] = prefix + std::to_string(i);
    WireTenant tenant(daemon_.socket_dir(), 10);
    ASSERT_TRUE(tenant.Account(AccountOf(reasons)).ok());
    const json fallbacks = Ask({"tenants"})["tenants"].back()["fallbacks"];
    EXPECT_EQ(fallbacks.size(), 64 + 1);
    EXPECT_EQ(fallbacks["other"], 2 * (100 - 64));
  }
  std::istringstream metrics(HttpGet(metrics_ + "/metrics").out);
  int labels = 0;
  for (std::string line; std::getline(metrics, line);)
    labels += line.starts_with("gcoffload_fallbacks_total") ? 1 : 0;
  EXPECT_EQ(labels, 128);
}

TEST_F(Admin, AConcurrentCycleIsNeverCalledAPause) {
  const json before = Ask({"tenants"})["tenants"][0];
  tenant_.description().concurrent = 1;
  ASSERT_TRUE(tenant_.Prepare().ok());
  EXPECT_THAT(Run({"top", "--count", "1"}).out,
              AllOf(HasSubstr(" concurrent "), testing::Not(HasSubstr("pausing"))));
  ASSERT_TRUE(tenant_.PreClosure().ok() && tenant_.Closure().ok() && tenant_.Release().ok());
  const json after = Ask({"tenants"})["tenants"][0];
  EXPECT_EQ(after["cycles"], 4);
  EXPECT_EQ(after["concurrent_cycles"], 1);
  EXPECT_EQ(after["pause"], before["pause"]);
  EXPECT_EQ(after["paused_ns"], before["paused_ns"]);
  const json cycles = Ask({"history"})["cycles"];
  EXPECT_EQ(cycles[0]["pause_ns"], cycles[0]["wall_ns"]);
  EXPECT_EQ(cycles[1]["pause_ns"], 0);
  EXPECT_EQ(cycles[1]["wall_ns"], after["concurrent"]["max_ns"]);
  EXPECT_THAT(Run({"history"}).out, testing::ContainsRegex(" pause .*\n.* concurrent "));
  EXPECT_THAT(HttpGet(metrics_ + "/metrics").out,
              AllOf(HasSubstr("gcoffload_pause_seconds_count{engine=\"cpu\"} 3\n"),
                    HasSubstr("gcoffload_concurrent_cycle_seconds_count{engine=\"cpu\"} 1\n")));
}

TEST_F(Admin, StreamsCyclesAsTheyEnd) {
  Process follower({Program("gcoffload"), "history", "--follow", "--json"},
                   {daemon_.environment()});
  ASSERT_TRUE(Eventually([&] { return tenant_.Collect().ok() && follower.out().ends_with('\n'); }));
  daemon_.Kill();
  const Outcome outcome = follower.Wait();
  EXPECT_GT(json::parse(outcome.out.substr(0, outcome.out.find('\n')))["sequence"], 3);
  EXPECT_EQ(outcome.status, 3);
}

TEST_F(Admin, NeverShowsWhatAHeapHolds) {
  tenant_.heap.At<uint64_t>(8) = 0x5ec2e7000;
  EXPECT_THAT(tenant_.Collect().error_message(), HasSubstr("5ec2e7"));
  tenant_.Release();
  const std::string shown = Run({"history"}).out + daemon_.process().err();
  EXPECT_THAT(shown, AllOf(HasSubstr("contradicts"), testing::Not(HasSubstr("5ec2e7"))));
}

TEST_F(Admin, DrainsResumesAndEvicts) {
  WireTenant stuck(daemon_.socket_dir(), 10);
  ASSERT_TRUE(stuck.Prepare().ok());
  EXPECT_EQ(Ask({"drain", "--time-limit", "50ms"})["evicted"], 1);
  ASSERT_TRUE(Eventually([&] { return Ask({"status"})["tenants"] == 1; }));
  EXPECT_EQ(stuck.PreClosure().error_message(),
            "the tenant has ended: its cycle outlasted a drain");
  EXPECT_EQ(tenant_.Prepare().error_message(), "the daemon is draining");
  EXPECT_THAT(Run({"status"}).out, HasSubstr("2 for draining"));
  EXPECT_THAT(HttpGet(metrics_ + "/readyz").err, HasSubstr("503"));
  EXPECT_EQ(HttpGet(metrics_ + "/healthz").out, "ok\n");
  const Outcome doctor = Run({"doctor"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.out, HasSubstr("remedy: gcoffload resume"));
  EXPECT_EQ(Run({"resume"}).status, 0);
  EXPECT_EQ(HttpGet(metrics_ + "/readyz").out, "ok\n");
  EXPECT_TRUE(tenant_.Collect().ok());
  EXPECT_EQ(Run({"doctor"}).status, 0);
  EXPECT_EQ(Run({"evict", "1"}).status, 0);
  EXPECT_EQ(tenant_.Prepare().error_code(), grpc::UNAUTHENTICATED);
  EXPECT_EQ(Run({"evict", "99"}).err, "gcoffload: there is no tenant 99\n");
}

TEST_F(Admin, AVmThatIsAlwaysRefusedShowsEverywhere) {
  EXPECT_THAT(Run({"replay", "--shape", "tree", "--cycles", "3"}).out, HasSubstr("Engine: local"));
  EXPECT_THAT(HttpGet(metrics_ + "/metrics").out,
              AllOf(HasSubstr("gcoffload_refusals_total{reason=\"max-heap\"} 3\n"),
                    HasSubstr("gcoffload_fallbacks_total{reason=\"refused\"} 3\n")));
  EXPECT_EQ(Ask({"status"})["cycles"], 3);
  const json last = Ask({"history"})["cycles"].at(1);
  EXPECT_EQ(last["refusal"], "max-heap");
  EXPECT_EQ(last["tenant_name"], "replay tree");
  EXPECT_THAT(Run({"history", "--timings"}).out, HasSubstr("refused: the heap's committed size"));
  EXPECT_THAT(Run({"status"}).out, HasSubstr("3 for max-heap"));
  const Outcome doctor = Run({"doctor"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.out, HasSubstr("remedy: raise max-heap"));
}

TEST_F(Admin, ARefusedCycleIsCountedOnceThoughItsVmTellsOfItLater) {
  EXPECT_EQ(Run({"drain"}).status, 0);
  EXPECT_FALSE(tenant_.Prepare().ok());
  EXPECT_FALSE(tenant_.Prepare().ok());
  EXPECT_EQ(Ask({"tenants"})["tenants"][0]["fallbacks"]["refused"], 2);
  EXPECT_EQ(Run({"resume"}).status, 0);
  tenant_.fallbacks = {{"refused", 5}};
  ASSERT_TRUE(tenant_.Collect().ok());
  EXPECT_EQ(Ask({"tenants"})["tenants"][0]["fallbacks"]["refused"], 5);
  EXPECT_THAT(HttpGet(metrics_ + "/metrics").out, HasSubstr("{reason=\"refused\"} 5\n"));
}

TEST_F(Admin, ShortOfDescriptorsTheDaemonRefusesAtOnceAndCanStillBeAsked) {
  const auto limit_to = [&](rlim_t most) {
    const rlimit limit{most, 1024};
    return prlimit(daemon_.process().pid(), RLIMIT_NOFILE, &limit, nullptr);
  };
  const auto refusal = [&](hand_over::Client& client) {
    return std::string(
        client.Connect(daemon_.socket_dir().c_str(), "", Clock::now() + std::chrono::minutes(1))
            .message());
  };
  ASSERT_EQ(limit_to(64), 0);
  std::list<hand_over::Client> crowd(40);
  std::string last;
  for (hand_over::Client& client : crowd) last = refusal(client);
  EXPECT_EQ(last, "the daemon is short of file descriptors; its limit is 64");
  EXPECT_THAT(Run({"status"}).out, HasSubstr("for descriptors"));
  EXPECT_EQ(HttpGet(metrics_ + "/healthz").out, "ok\n");

#ifndef __SANITIZE_ADDRESS__   // UBSan needs descriptors for its own checks
  ASSERT_EQ(limit_to(40), 0);  // fewer than it has open
  for (int i = 0; i < 3; ++i)
    EXPECT_THAT(refusal(crowd.emplace_back()), HasSubstr("its limit is 40"));
  EXPECT_TRUE(tenant_.Collect().ok());
  ASSERT_EQ(limit_to(64), 0);
#endif

  crowd.clear();
  EXPECT_TRUE(Eventually([&] { return refusal(crowd.emplace_back()).empty(); }));
}

TEST_F(Admin, WithNoDaemonNamesTheSocketAndHowToStartOne) {
  daemon_.Kill();
  const Outcome outcome = Run({"status"});
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr(daemon_.socket_dir() + "/admin.sock"), HasSubstr("systemctl start")));
}

TEST_F(Admin, MetricsPassPromtool) {
  const std::string metrics = HttpGet(metrics_ + "/metrics").out;
  EXPECT_THAT(metrics, HasSubstr("gcoffload_pause_seconds_count{engine=\"cpu\"} 3"));
  EXPECT_THAT(metrics, HasSubstr("gcoffload_tenants 1"));
  EXPECT_THAT(metrics, HasSubstr("gcoffload_refusals_total{reason=\"version\"} 0"));
  EXPECT_THAT(metrics, HasSubstr("gcoffload_build_info{version=\"" GCOFFLOAD_VERSION
                                 "\",format_version=\"2\"} 1"));
  const Outcome checked = RunProgram({"promtool", "check", "metrics"}, {}, metrics);
  EXPECT_EQ(checked.status, 0) << checked.err;
  EXPECT_THAT(HttpGet(metrics_ + "/metric").err, HasSubstr("404"));
}

TEST(ExampleVm, IsRightOnEveryEngine) {
  for (const std::string engine : {"cpu", "cuda", "local"}) {
    DaemonProcess daemon({"--engine", engine == "cuda" ? "cuda" : "cpu"}, EmulatedDaemon());
    if (engine == "local") daemon.Kill();
    for (const std::string vm : {"example_vm", "example_blocks"}) {
      const Outcome outcome =
          RunProgram({GCOFFLOAD_BINARY_DIR "/client/examples/" + vm}, {daemon.environment()});
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      EXPECT_THAT(outcome.out, AllOf(HasSubstr("s right"), HasSubstr("ran on " + engine)));
    }
  }
}

TEST(ExampleVm, MarksWhileItsThreadsRun) {
  for (const std::string engine : {"cpu", "cuda", "local"}) {
    DaemonProcess daemon({"--engine", engine == "cuda" ? "cuda" : "cpu"}, EmulatedDaemon());
    if (engine == "local") daemon.Kill();
    for (const std::string writes : {"cards", "kernel"}) {
      const Outcome outcome = RunProgram(
          {GCOFFLOAD_BINARY_DIR "/client/examples/example_vm", writes}, {daemon.environment()});
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      EXPECT_THAT(outcome.out, AllOf(HasSubstr("checksums right"), HasSubstr("ran on " + engine)));
      if (outcome.err.starts_with("Collections will stop the world")) continue;
      EXPECT_THAT(outcome.out, testing::ContainsRegex("^[1-9][0-9]* concurrent"));
    }
  }
}

TEST(Guide, ListsEveryCauseOfMissingTheFastLoop) {
  std::string table;
#define GCO_TABLE_ROW(identifier, subject, complaint) table += "| " subject " | " complaint " |\n";
  GCO_FOR_EACH_SLOW_CAUSE(GCO_TABLE_ROW)
#undef GCO_TABLE_ROW
  EXPECT_THAT(ReadFile(GCOFFLOAD_SOURCE_DIR "/docs/embedding.md"),
              HasSubstr("|---|---|" + table.substr(table.find('\n')) + "\n"));
}

TEST(ExampleVm, IsWhatTheGuideQuotes) {
  const std::string guide = ReadFile(GCOFFLOAD_SOURCE_DIR "/docs/embedding.md") +
                            ReadFile(GCOFFLOAD_SOURCE_DIR "/docs/concurrent.md");
  const std::string source = ReadFile(GCOFFLOAD_SOURCE_DIR "/client/examples/collector.c") +
                             ReadFile(GCOFFLOAD_SOURCE_DIR "/client/examples/memory.c") +
                             ReadFile(GCOFFLOAD_SOURCE_DIR "/client/examples/concurrent.c") +
                             ReadFile(GCOFFLOAD_SOURCE_DIR "/client/examples/blocks/main.c");
  int quotes = 0;
  for (size_t at = 0; (at = guide.find("```c\n", at)) != std::string::npos; ++quotes) {
    at += 5;
    EXPECT_THAT(source, HasSubstr(guide.substr(at, guide.find("```", at) - at)));
  }
  EXPECT_GT(quotes, 2);
}

}  // namespace
}  // namespace gcoffload::test
