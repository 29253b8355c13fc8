// What the library and the daemon tell each other besides marks: versions, accounts and deadlines.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "shm/deadline.h"
#include "shm/sockets.h"
#include "tests/client/lib/concurrent_fixture.h"
#include "tests/support/small_vm.h"

namespace gcoffload::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

constexpr uint32_t kHourMs = 3'600'000;

json OnlyTenant(const DaemonProcess& daemon) {
  const Outcome outcome =
      RunProgram({Program("gcoffload"), "tenants", "--json"}, {daemon.environment()});
  return json::parse(outcome.out)["tenants"].at(0);
}

gco_status Tell(const gco::Heap& heap, gco_account account) {
  account.struct_size = sizeof account;
  return gco_heap_account(heap.get(), &account);
}

gco_report CollectInBackground(SmallVm& vm) {
  vm.heap().Maintain();
  {
    gco::Cycle cycle(vm.heap(), GCO_CYCLE_CONCURRENT);
    gco::Roots(cycle).Add(vm.roots);
    cycle.PreClosure();
    gco::Check(gco_closure_start(cycle.get(), 0));
    gco_list deferred{};
    gco::Check(AwaitClosure(cycle.get(), deferred));
  }
  return vm.heap().Report();
}

TEST(Session, ADaemonOfAnotherReleaseIsNamedAndTheVmMarksByItself) {
  const TempDir dir;
  sockaddr_un address{};
  ASSERT_TRUE(SocketAddress(dir.path().c_str(), kSegmentsSocket, address).ok());
  const Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(listen(listener.get(), 1), 0);
  const std::jthread daemon_of_0_1_0([&] {
    const Descriptor connection(accept(listener.get(), nullptr, nullptr));
    uint32_t hello[24] = {};
    EXPECT_EQ(recv(connection.get(), hello, sizeof hello, 0), sizeof hello);
    EXPECT_GT(hello[3], 1) << "that daemon would take it for one of its own";
    const uint32_t refusal[72] = {hello[0], hello[1], 12, 1};
    send(connection.get(), refusal, sizeof refusal, 0);
  });
  const std::string socket_dir = dir.path();
  SmallVm vm(PatientOptions(socket_dir));
  vm.roots.push_back(vm.NewTree(10));
  const gco_report report = vm.Collect();
  EXPECT_EQ(report.fallback, GCO_FALLBACK_VERSION);
  EXPECT_EQ(report.marked_objects, 10);
  EXPECT_STREQ(report.reason, "the VM's library is gcoffload " GCOFFLOAD_VERSION
                              " and the daemon is 0.1.0; they must be the same");
}

TEST(Session, NeedsNoDevShm) {
  constexpr int kNoNamespace = 77;
  const DaemonProcess daemon;
  const Outcome outcome =
      Process([&] {
        if (unshare(geteuid() == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) != 0 ||
            mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
            mount("none", "/dev/shm", "tmpfs", MS_RDONLY, nullptr) != 0) {
          return kNoNamespace;
        }
        gco::Heap heap(PatientOptions(daemon.socket_dir()));
        gco::Space space = heap.CreateSpace({.struct_size = sizeof(gco_space_desc),
                                             .flags = GCO_SPACE_LAZY_COMMIT,
                                             .size = 4 << 20});
        space.Commit(space.base(), 4 << 20);
        heap.Add(gco::Sized<gco_row_desc>());
        gco::Check(gco_heap_maintain(heap.get()));
        {
          gco::Cycle cycle(heap);
          gco::Roots(cycle).Add(space.base());
          cycle.PreClosure();
          cycle.Closure();
        }
        return heap.Report().engine == GCO_ENGINE_CPU && heap.IsMarked(space.base()) ? 0 : 1;
      }).Wait();
  if (outcome.status == kNoNamespace) GTEST_SKIP() << "this user cannot mount over /dev/shm";
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Session, PresetsARangeInAPause) {
  for (const std::string engine : {"cpu", "cuda"}) {
    const DaemonProcess daemon({"--engine", engine}, EmulatedDaemon());
    SmallVm vm(PatientOptions(daemon.socket_dir()));
    SmallVm::Object& root = *vm.NewTree(7);
    ASSERT_TRUE(vm.heap().Maintain());
    {
      gco::Cycle cycle(vm.heap());
      ASSERT_GCO_OK(gco_space_preset_range(vm.space().get(), root[0], 1));
      gco::Roots(cycle).Add(&root);
      cycle.PreClosure();
      cycle.Closure();
    }
    EXPECT_EQ(gco_engine_name(vm.heap().Report().engine), engine);
    EXPECT_EQ(vm.heap().Report().marked_objects, 4);
    EXPECT_TRUE(vm.heap().IsMarked(root[0]));
    EXPECT_FALSE(vm.heap().IsMarked((*root[0])[0]));
  }
}

TEST(Account, OfAHeapWithNoSpaceIsShownAtOnceAndKeptForTheNextDaemon) {
  DaemonProcess daemon;
  gco::Heap heap(PatientOptions(daemon.socket_dir()));
  EXPECT_EQ(Tell(heap, {.own_cycles = 2, .reason = "backed_off", .detail = "too slow"}),
            GCO_NOT_OFFLOADED);
  ASSERT_TRUE(heap.Maintain());
  ASSERT_GCO_OK(Tell(heap, {.own_cycles = 3, .reason = "backed_off", .saved_cpu_ns = -2'000'000}));
  json tenant = OnlyTenant(daemon);
  EXPECT_EQ(tenant["fallbacks"], json({{"backed_off", 5}}));
  EXPECT_EQ(tenant["detail"], "too slow");
  EXPECT_EQ(tenant["saved_cpu_ms"], -2);

  daemon.Kill();
  EXPECT_EQ(
      Tell(heap, {.own_cycles = 1, .reason = "g1_young", .detail = "", .saved_cpu_ns = 7'000'000}),
      GCO_NOT_OFFLOADED);
  daemon.Restart();
  ASSERT_TRUE(Eventually([&] { return heap.Maintain(); }));
  tenant = OnlyTenant(daemon);
  EXPECT_EQ(tenant["fallbacks"], json({{"g1_young", 1}}));
  EXPECT_EQ(tenant["detail"], "");
  EXPECT_EQ(tenant["saved_cpu_ms"], 7);
}

TEST(Account, BringsTheLibrarysOwnFallbacksOnce) {
  const DaemonProcess daemon;
  SmallVm vm(PatientOptions(daemon.socket_dir()));
  vm.roots.push_back(vm.NewTree(10));
  vm.Collect(GCO_CYCLE_LOCAL);
  ASSERT_GCO_OK(Tell(vm.heap(), {}));
  EXPECT_EQ(OnlyTenant(daemon)["fallbacks"], json({{"requested", 1}}));
  EXPECT_EQ(vm.Collect().engine, GCO_ENGINE_CPU);
  EXPECT_EQ(OnlyTenant(daemon)["fallbacks"], json({{"requested", 1}}));
}

TEST(Account, KnowsTheDaemonsCpuTimeForTheLastCycleAlone) {
  DaemonProcess daemon;
  SmallVm vm(PatientOptions(daemon.socket_dir()));
  vm.roots.push_back(vm.NewTree(1000));
  clockid_t clock{};
  ASSERT_EQ(clock_getcpuclockid(daemon.process().pid(), &clock), 0);
  const Clock::duration before = CpuTime(clock);
  ASSERT_EQ(vm.Collect().engine, GCO_ENGINE_CPU);
  EXPECT_GT(gco_daemon_cpu_ns(vm.heap().get()), 0);
  EXPECT_LE(gco_daemon_cpu_ns(vm.heap().get()), Nanoseconds(CpuTime(clock) - before));
  daemon.Kill();
  ASSERT_EQ(vm.Collect().engine, GCO_ENGINE_LOCAL);
  EXPECT_EQ(gco_daemon_cpu_ns(vm.heap().get()), 0);
}

TEST(Account, ReasonsAreBounded) {
  const DaemonProcess daemon;
  gco::Heap heap(PatientOptions(daemon.socket_dir()));
  const std::string too_long(32, 'a');
  for (const char* reason : {"", "Upper", "two words", "1st", too_long.c_str()}) {
    EXPECT_EQ(Tell(heap, {.own_cycles = 1, .reason = reason}), GCO_ERROR_ARGUMENT) << reason;
  }
  EXPECT_EQ(Tell(heap, {.own_cycles = 1}), GCO_ERROR_ARGUMENT);
  for (int i = 0; i < 100; ++i) {
    const std::string reason = "reason_" + std::to_string(i);
    EXPECT_EQ(Tell(heap, {.own_cycles = 1, .reason = reason.c_str()}), GCO_NOT_OFFLOADED);
  }
  ASSERT_TRUE(heap.Maintain());
  EXPECT_EQ(OnlyTenant(daemon)["fallbacks"]["other"], 100 - 64);
  const gco::Cycle cycle(heap);
  EXPECT_EQ(Tell(heap, {}), GCO_ERROR_ORDER);
}

TEST(Account, GivesUpOnAStoppedDaemon) {
  DaemonProcess daemon;
  gco_heap_options options = PatientOptions(daemon.socket_dir());
  options.stall_ms = 300;
  gco::Heap heap(options);
  ASSERT_TRUE(Eventually([&] { return heap.Maintain(); }));
  Freeze(daemon);
  EXPECT_EQ(Tell(heap, {}), GCO_NOT_OFFLOADED);
  EXPECT_STREQ(gco_last_error(), "the daemon showed no progress");
}

TEST(Account, CostsAnIdleTenantLittleMemory) {
  constexpr int kTenants = 32;
  DaemonProcess daemon;
  const auto resident_kib = [&] {
    long total = 0;
    for (const pid_t pid : {getpid(), daemon.process().pid()}) {
      const std::string status = ReadFile("/proc/" + std::to_string(pid) + "/status");
      for (const std::string key : {"RssAnon:", "RssShmem:"}) {
        total += std::stol(status.substr(status.find(key) + key.size()));
      }
    }
    return total;
  };
  std::vector<gco::Heap> heaps;
  const auto join = [&] {
    return heaps.emplace_back(PatientOptions(daemon.socket_dir())).Maintain() &&
           Tell(heaps.back(), {}) == GCO_OK;
  };
  ASSERT_TRUE(join());
  [[maybe_unused]] const long before = resident_kib();
  for (int i = 0; i < kTenants; ++i) ASSERT_TRUE(join());
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  EXPECT_LT((resident_kib() - before) / kTenants, 256);
#endif
}

TEST(Due, HoldsForOneConcurrentCycleWhichIsRefusedIfItWouldBeLate) {
  const DaemonProcess daemon;
  SmallVm vm(PatientOptions(daemon.socket_dir()));
  vm.roots.push_back(vm.NewTree(1000));
  ASSERT_GCO_OK(gco_cycle_due(vm.heap().get(), 1000, kHourMs));
  const gco_report late = CollectInBackground(vm);
  EXPECT_EQ(late.fallback, GCO_FALLBACK_REFUSED);
  EXPECT_THAT(late.reason, HasSubstr("needs 3600000 ms"));
  EXPECT_EQ(late.marked_objects, 1000);
  EXPECT_EQ(CollectInBackground(vm).engine, GCO_ENGINE_CPU);

  ASSERT_GCO_OK(gco_cycle_due(vm.heap().get(), 1000, kHourMs));
  EXPECT_EQ(vm.Collect().engine, GCO_ENGINE_CPU) << "a pause has no deadline";
  EXPECT_EQ(CollectInBackground(vm).engine, GCO_ENGINE_CPU);

  ASSERT_GCO_OK(gco_cycle_due(vm.heap().get(), kHourMs, 1000));
  EXPECT_EQ(CollectInBackground(vm).engine, GCO_ENGINE_CPU);
  const json tenant = OnlyTenant(daemon);
  EXPECT_EQ(tenant["id"], 1);
  EXPECT_EQ(tenant["fallbacks"], json({{"refused", 1}}));
  const gco::Cycle cycle(vm.heap());
  EXPECT_EQ(gco_cycle_due(vm.heap().get(), 1, 1), GCO_ERROR_ORDER);
}

TEST(Due, AClosureThatWaitsForACoreIsNeitherStalledNorOverItsBudget) {
  constexpr uint32_t kPatienceMs = 150;  // less than the daemon's
  cpu_set_t all;
  cpu_set_t one{};
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  const DaemonProcess daemon;
  const std::jthread server([](const std::stop_token& stop) {
    while (!stop.stop_requested()) continue;
  });
  ASSERT_EQ(sched_setaffinity(0, sizeof all, &all), 0);

  gco_heap_options options = PatientOptions(daemon.socket_dir());
  options.stall_ms = options.budget_ms = kPatienceMs;
  options.budget_ms_per_gib = 1;
  SmallVm vm(options);
  vm.roots.push_back(vm.NewTree(1000));
  gco_report report{};
  ASSERT_TRUE(Eventually([&] {
    gco::Check(gco_cycle_due(vm.heap().get(), kHourMs, 1));
    report = CollectInBackground(vm);
    return report.engine == GCO_ENGINE_CPU;
  })) << report.reason;
  EXPECT_EQ(report.marked_objects, 1000);
  EXPECT_GT(report.pause_ns, kPatienceMs * 1'000'000) << "it did not wait";
}

}  // namespace
}  // namespace gcoffload::test
