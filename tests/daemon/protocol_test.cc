// Tenants that misbehave, on each engine. After each test a neighbour must still be served.
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <list>
#include <random>
#include <thread>

#include "shm/sockets.h"
#include "tests/support/process.h"
#include "tests/support/wire_tenant.h"

namespace gcoffload::test {
namespace {

using hand_over::Role;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr uint64_t kNodes = 5000;

MATCHER_P2(Fails, code, words, "") {
  *result_listener << arg.error_code() << ": " << arg.error_message();
  return arg.error_code() == code && arg.error_message().find(words) != std::string::npos;
}

Deadline Soon() { return Clock::now() + std::chrono::minutes(1); }

class Protocol : public testing::TestWithParam<std::string> {
 protected:
  void Start(std::vector<std::string> flags = {}, const char* threads = "2") {
    flags.insert(flags.end(), {"--engine", GetParam(), "--threads", threads});
    daemon_.emplace(flags, GetParam() == "cpu" ? Program("gcoffloadd") : EmulatedDaemon());
    neighbour_.emplace(dir(), kNodes);
  }

  void TearDown() override {
    ASSERT_TRUE(Eventually([&] { return neighbour_->Collect().ok(); }));
    EXPECT_EQ(neighbour_->CountMarks(), kNodes);
    EXPECT_EQ(neighbour_->report.engine(), GetParam() == "cpu" ? v1::ENGINE_CPU : v1::ENGINE_CUDA);
    daemon_->process().Signal(SIGTERM);
    const Outcome outcome = daemon_->process().Wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  const std::string& dir() const { return daemon_->socket_dir(); }

  std::map<std::string, uint64_t> Refusals() const {
    v1::DaemonStatus status;
    Call(*v1::Admin::NewStub(ChannelTo(dir(), kAdminSocket)), &v1::Admin::Stub::GetStatus, {},
         status);
    std::map<std::string, uint64_t> counts;
    for (const v1::RefusalCount& count : status.refusals()) counts[count.reason()] = count.count();
    return counts;
  }

  std::optional<DaemonProcess> daemon_;
  std::optional<WireTenant> neighbour_;
};

TEST_P(Protocol, AStockStubDrivesAWholeCycle) {
  Start();
  WireTenant tenant(dir(), 1234);
  ASSERT_EQ(tenant.Collect().error_message(), "");
  EXPECT_EQ(tenant.CountMarks(), 1234);
  EXPECT_EQ(tenant.report.marked_objects(), 1234);
  std::vector<std::string> phases;
  for (const v1::PhaseTiming& phase : tenant.report.phases()) phases.push_back(phase.name());
  EXPECT_THAT(phases, ElementsAre("prepare", "pre_closure", "closure", "post_closure", "release"));
}

TEST_P(Protocol, ACallOutOfOrderChangesNothing) {
  Start();
  WireTenant tenant(dir(), kNodes);
  const auto out_of_order = Fails(grpc::FAILED_PRECONDITION, "out of order");
  EXPECT_THAT(tenant.Closure(), out_of_order);
  EXPECT_THAT(tenant.Release(), out_of_order);
  ASSERT_TRUE(tenant.Prepare().ok());
  EXPECT_THAT(tenant.Prepare(), out_of_order);
  EXPECT_THAT(tenant.Closure(), out_of_order);
  ASSERT_TRUE(tenant.PreClosure().ok());
  EXPECT_THAT(tenant.PostClosure(), out_of_order);
  ASSERT_TRUE(tenant.Closure().ok());
  EXPECT_EQ(tenant.CountMarks(), kNodes);
  EXPECT_TRUE(tenant.Release().ok());
}

TEST_P(Protocol, ASearchForSlotsIsCheckedAndBounded) {
  Start({"--max-items", "100"});
  WireTenant tenant(dir(), kNodes);
  const auto search = [&](const std::function<void(v1::FindSlotsRequest&)>& change) {
    v1::FindSlotsRequest request;
    request.mutable_targets()->set_count(1);  // the first byte of the description's magic
    request.set_start(Raw(WireTenant::kBase));
    request.set_region_shift(40);
    change(request);
    EXPECT_THAT(tenant.FindSlots(request), Fails(grpc::FAILED_PRECONDITION, "out of order"));
    EXPECT_TRUE(tenant.Prepare().ok() && tenant.PreClosure().ok() && tenant.Closure().ok());
    grpc::Status status = tenant.FindSlots(request);
    EXPECT_TRUE(tenant.Release().ok());
    return status;
  };
  EXPECT_EQ(search([](auto& request) { request.set_region_shift(8); }).error_message(), "");
  EXPECT_EQ(tenant.report.phases(2).name(), "closure");
  EXPECT_EQ(tenant.report.phases(3).name(), "find_slots");
  EXPECT_THAT(search([](auto&) {}), Fails(grpc::RESOURCE_EXHAUSTED, "max-items"));
  EXPECT_THAT(search([](auto& request) { request.set_encoding(1); }),
              Fails(grpc::INVALID_ARGUMENT, "no encoding 1"));
  EXPECT_THAT(search([](auto& request) { request.set_region_shift(64); }),
              Fails(grpc::INVALID_ARGUMENT, "2^48"));
  EXPECT_THAT(search([](auto& request) { request.mutable_targets()->set_count(1UL << 40); }),
              Fails(grpc::INVALID_ARGUMENT, "targets"));
}

TEST_P(Protocol, WrongTokensAndVersionsAreRefused) {
  Start();
  WireTenant tenant(dir(), 10);
  tenant.description().version = 1;
  EXPECT_THAT(tenant.Prepare(), Fails(grpc::UNIMPLEMENTED, "version 1, the daemon reads 2"));
  tenant.token[0] ^= 1;
  EXPECT_THAT(tenant.Prepare(), Fails(grpc::UNAUTHENTICATED, "token"));

  const auto reply_to = [&](const auto& message) {
    Descriptor socket;
    EXPECT_TRUE(ConnectSocket(dir().c_str(), kSegmentsSocket, SOCK_SEQPACKET, socket).ok());
    send(socket.get(), &message, sizeof message, 0);
    hand_over::Reply reply{};
    WaitUntilReady(socket.get(), POLLIN, Soon());
    recv(socket.get(), &reply, sizeof reply, 0);
    return std::string(reply.message);
  };
  const uint32_t hello_of_0_1_0[24] = {0x464f4347, 0x31444c46, 1, 1, 1};
  EXPECT_EQ(reply_to(hello_of_0_1_0),
            "the VM's library is gcoffload 0.1.0 and the daemon is " GCOFFLOAD_VERSION
            "; they must be the same");
  EXPECT_EQ(reply_to(hand_over::Request{format::kMagic, hand_over::Operation::kHello,
                                        hand_over::kRelease, 3}),
            "the client writes format version 3, the daemon reads 2");
  EXPECT_THAT(daemon_->process().err(), HasSubstr("so far for version"));
  EXPECT_THAT(reply_to("GET / HTTP/1.0"), HasSubstr("is not gcoffload's"));
  EXPECT_THAT(Refusals(), ElementsAre(Pair("invalid", 1), Pair("version", 3)));
}

TEST_P(Protocol, ADescriptionNeedsRoomForItsChanges) {
  Start();
  WireTenant tenant(dir(), 10);
  for (const uint64_t offset : {uint64_t{0}, tenant.exchange.mapping.bytes().size()}) {
    tenant.description().changes = SegmentOffset{offset};
    EXPECT_THAT(tenant.Prepare(), Fails(grpc::INVALID_ARGUMENT, "list of changes"));
  }
}

TEST_P(Protocol, ACycleThatWouldBeLateIsRefusedAtPrepare) {
  Start({}, /*threads=*/"1");
  std::list<WireTenant> tenants;
  const auto prepare = [&](uint32_t within_hours, uint32_t expected_hours) {
    constexpr uint32_t kHour = 3'600'000;
    WireTenant& tenant = tenants.emplace_back(dir(), 10);
    tenant.description().concurrent = 1;
    tenant.due.emplace().set_within_ms(within_hours * kHour);
    tenant.due->set_expected_ms(expected_hours * kHour);
    return tenant.Prepare();
  };
  EXPECT_THAT(prepare(2, 3), Fails(grpc::UNAVAILABLE, "behind 0 ms of other work"));
  EXPECT_TRUE(prepare(10, 6).ok());
  WireTenant& large = tenants.back();
  EXPECT_THAT(prepare(11, 6), Fails(grpc::UNAVAILABLE, "behind 21600000 ms of other work"));
  EXPECT_THAT(prepare(6, 5), Fails(grpc::UNAVAILABLE, "make an open one late"));
  EXPECT_TRUE(prepare(2, 1).ok()) << "work that is due later is not ahead of it";
  EXPECT_TRUE(prepare(11, 0).ok());
  EXPECT_TRUE(neighbour_->Collect().ok()) << "a cycle with no deadline is never late";
  EXPECT_TRUE(large.Release().ok());
  EXPECT_TRUE(prepare(11, 6).ok());
  EXPECT_THAT(Refusals(), ElementsAre(Pair("late", 3)));
}

TEST_P(Protocol, ANewDescriptionMustContinueTheCycle) {
  Start();
  v1::ClosureRequest redescribed;
  redescribed.mutable_input()->set_redescribed(true);
  const auto after = [&](bool concurrent, const std::function<void(WireTenant&)>& change) {
    WireTenant tenant(dir(), kNodes);
    tenant.description().concurrent = concurrent;
    EXPECT_TRUE(tenant.Prepare().ok() && tenant.PreClosure().ok() && tenant.Closure().ok());
    change(tenant);
    grpc::Status status = tenant.Closure(redescribed);
    EXPECT_TRUE(tenant.Release().ok());
    return status;
  };
  EXPECT_TRUE(after(true, [](WireTenant&) {}).ok());
  EXPECT_THAT(after(false, [](WireTenant&) {}),
              Fails(grpc::INVALID_ARGUMENT, "only a concurrent cycle"));
  for (const auto change : {+[](WireTenant& tenant) { tenant.space().granule_shift = 4; },
                            +[](WireTenant& tenant) { tenant.space().chunks.count = 0; },
                            +[](WireTenant& tenant) { tenant.space().base = VmAddress{1 << 30}; },
                            +[](WireTenant& tenant) { tenant.description().spaces.count = 0; }}) {
    EXPECT_THAT(after(true, change), Fails(grpc::INVALID_ARGUMENT, "same spaces"));
  }
}

TEST_P(Protocol, RangesToPresetOrRescanMayBeAnything) {
  Start();
  WireTenant tenant(dir(), kNodes);
  tenant.description().concurrent = 1;
  constexpr uint64_t kTable = 768;
  const AddressRange ranges[] = {{VmAddress{UINT64_MAX}, UINT64_MAX},
                                 {VmAddress::kNull, UINT64_MAX},
                                 {WireTenant::kBase + format::kChunkSize + -16, UINT64_MAX},
                                 {WireTenant::kBase, 0}};
  std::ranges::copy(ranges, &tenant.tables.At<AddressRange>(kTable));
  v1::ClosureRequest request;
  request.mutable_rescans()->set_offset(kTable);
  request.mutable_rescans()->set_count(std::size(ranges));
  *request.mutable_input()->mutable_preset_ranges() = request.rescans();
  ASSERT_TRUE(tenant.Prepare().ok() && tenant.PreClosure().ok());
  EXPECT_EQ(tenant.Closure(request).error_message(), "");
  EXPECT_EQ(tenant.CountMarks(), kNodes + 2);
  request.mutable_rescans()->set_count(UINT64_MAX);
  EXPECT_THAT(tenant.Closure(request), Fails(grpc::INVALID_ARGUMENT, "table of rescans"));
}

TEST_P(Protocol, RescansAreBoundedByMaxItems) {
  Start({"--max-items", "3"});
  WireTenant tenant(dir(), kNodes);
  tenant.description().concurrent = 1;
  v1::ClosureRequest request;
  request.mutable_rescans()->set_count(3);
  ASSERT_TRUE(tenant.Prepare().ok() && tenant.PreClosure().ok() && tenant.Closure(request).ok());
  request.mutable_rescans()->set_count(4);
  EXPECT_THAT(tenant.Closure(request), Fails(grpc::RESOURCE_EXHAUSTED, "max-items, 3"));
}

TEST_P(Protocol, ATenantCancelsThroughItsExchangeSegment) {
  Start();
  WireTenant tenant(dir(), kNodes);
  tenant.exchange.At<format::ExchangeHeader>(0).cancel = 1;
  EXPECT_THAT(tenant.Collect(), Fails(grpc::CANCELLED, "cancelled"));
  EXPECT_TRUE(tenant.Release().ok());
  tenant.exchange.At<format::ExchangeHeader>(0).cancel = 0;
  EXPECT_TRUE(tenant.Collect().ok());
  EXPECT_EQ(tenant.CountMarks(), kNodes);
}

TEST_P(Protocol, OnlyReadOnlyMemoryIsTakenAsAHeap) {
  Start();
  WireTenant tenant(dir(), 10);
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const Descriptor readable(ends[0]);
  const Descriptor writable(ends[1]);
  EXPECT_THAT(tenant.connection.Attach(9, Role::kHeap, readable.get(), Soon()).message(),
              HasSubstr("tmpfs"));
  EXPECT_THAT(tenant.connection.Attach(9, Role::kHeap, tenant.heap.segment.writable.get(), Soon())
                  .message(),
              HasSubstr("reading only"));
  EXPECT_EQ(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, tenant.heap.segment.read_only.get(), 0),
            MAP_FAILED);
  EXPECT_TRUE(tenant.Collect().ok());
}

TEST_P(Protocol, HeapsStayOutOfCoreDumps) {
  Start();
  std::istringstream maps(ReadFile("/proc/" + std::to_string(daemon_->process().pid()) + "/smaps"));
  int segments = 0;
  bool in_segment = false;
  for (std::string line; std::getline(maps, line);) {
    in_segment |= line.find("/dev/shm/gcoffload") != std::string::npos;
    if (!line.starts_with("VmFlags:") || !std::exchange(in_segment, false)) continue;
    EXPECT_THAT(line, HasSubstr(" dd"));
    ++segments;
  }
  EXPECT_EQ(segments, 3);
}

TEST_P(Protocol, ShrinkingAnySegmentEndsOnlyThatTenant) {
  Start();
  for (const auto part : {&WireTenant::heap, &WireTenant::tables, &WireTenant::exchange}) {
    WireTenant tenant(dir(), kNodes);
    ASSERT_EQ(ftruncate((tenant.*part).segment.writable.get(), 0), 0);
    const grpc::Status status = tenant.Collect();
    EXPECT_FALSE(status.ok());
    EXPECT_TRUE(Eventually([&] { return !tenant.connection.Alive(); })) << status.error_message();
  }
  EXPECT_THAT(daemon_->process().err(), HasSubstr("a segment shrank"));
}

TEST_P(Protocol, ARunningCycleKeepsItsMappings) {
  Start();
  WireTenant tenant(dir(), 1 << 20);
  ASSERT_TRUE(tenant.Prepare().ok() && tenant.PreClosure().ok());
  std::jthread detach(
      [&] { EXPECT_TRUE(tenant.connection.Detach(WireTenant::kHeapSegment, Soon()).ok()); });
  EXPECT_TRUE(tenant.Closure().ok());
  detach.join();
  EXPECT_EQ(tenant.CountMarks(), 1 << 20);
  EXPECT_TRUE(tenant.Release().ok());
  EXPECT_THAT(tenant.Prepare(), Fails(grpc::INVALID_ARGUMENT, "segment 7 is not attached"));
}

TEST_P(Protocol, ATenantMayVanishInAnyPhase) {
  Start({"--max-queue", "2"});
  for (int calls = 1; calls <= 4; ++calls) {
    WireTenant tenant(dir(), 1 << 20);
    ASSERT_TRUE(Eventually([&] { return tenant.Prepare().ok(); }));
    EXPECT_TRUE(calls < 2 || tenant.PreClosure().ok());
    EXPECT_TRUE(calls < 4 || tenant.Closure().ok());
    std::jthread closure;
    if (calls == 3) closure = std::jthread([&] { tenant.Closure(); });
    shutdown(tenant.connection.socket().get(), SHUT_RDWR);
  }
}

TEST_P(Protocol, ScribblingOnHeapAndTablesNeverHarmsTheDaemon) {
  Start({"--max-cycle-time", "10s"});  // a scribble can describe valid work of any length
  int failures = 0;
  for (int round = 0; round < 60; ++round) {
    std::mt19937_64 random(round);
    WireTenant tenant(dir(), kNodes);
    const auto scribble = [&](const WireTenant::Shared& shared, uint64_t bytes) {
      const uint64_t value = random() >> random() % 64;
      const auto offset = static_cast<off_t>(random() % bytes / 4 * 4);
      EXPECT_GT(pwrite(shared.segment.writable.get(), &value, 1 + random() % 8, offset), 0);
    };
    for (int i = 0; i < round % 8; ++i) scribble(tenant.tables, 1200);
    const std::jthread vandal([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && round % 2 == 0) {
        scribble(tenant.tables, 2100);
        scribble(tenant.heap, kNodes * 16);
        scribble(tenant.exchange, 16384);
        fallocate(tenant.heap.segment.writable.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  32768, 4096);
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    });
    // The exchange segment's header has the word by which a tenant cancels its closure.
    const grpc::Status status = tenant.Collect();
    EXPECT_THAT(
        status.error_code(),
        testing::AnyOf(grpc::OK, grpc::INVALID_ARGUMENT, grpc::DATA_LOSS, grpc::UNIMPLEMENTED,
                       grpc::RESOURCE_EXHAUSTED, grpc::CANCELLED, grpc::UNAUTHENTICATED))
        << status.error_message();
    failures += status.ok() ? 0 : 1;
  }
  EXPECT_GT(failures, 5);
}

TEST_P(Protocol, EachLimitIsNamedInItsRefusal) {
  Start({"--max-tenants", "3", "--max-segments", "4", "--max-mapped", "1GiB", "--max-heap", "8MiB",
         "--max-roots", "100", "--max-queue", "1", "--max-tables", "4KiB"});
  WireTenant tenant(dir(), 10);
  WireTenant large(dir(), 10, "large", 16 << 20);
  hand_over::Client fourth;
  EXPECT_THAT(fourth.Connect(dir().c_str(), "", Soon()).message(), HasSubstr("max-tenants, 3"));
  Segment huge;
  ASSERT_TRUE(Segment::Create(2UL << 30, huge).ok());
  EXPECT_THAT(tenant.connection.Attach(8, Role::kHeap, huge.read_only.get(), Soon()).message(),
              HasSubstr("max-mapped"));
  const int small = tenant.heap.segment.read_only.get();
  EXPECT_TRUE(tenant.connection.Attach(8, Role::kHeap, small, Soon()).ok());
  EXPECT_THAT(tenant.connection.Attach(9, Role::kHeap, small, Soon()).message(),
              HasSubstr("max-segments, 4"));
  EXPECT_THAT(large.Prepare(), Fails(grpc::RESOURCE_EXHAUSTED, "max-heap"));
  large.description().rows.count = 1000;
  EXPECT_THAT(large.Prepare(), Fails(grpc::RESOURCE_EXHAUSTED, "max-tables"));
  ASSERT_TRUE(tenant.Prepare().ok());
  EXPECT_THAT(neighbour_->Prepare(), Fails(grpc::UNAVAILABLE, "max-queue, 1"));
  EXPECT_THAT(tenant.PreClosure(101), Fails(grpc::RESOURCE_EXHAUSTED, "max-roots, 100"));
  EXPECT_THAT(Refusals(),
              ElementsAre(Pair("max-heap", 1), Pair("max-mapped", 1), Pair("max-queue", 1),
                          Pair("max-roots", 1), Pair("max-segments", 1), Pair("max-tables", 1),
                          Pair("max-tenants", 1)));
}

TEST_P(Protocol, TooManyConnectionsOrItemsAreRefused) {
  Start({"--max-connections", "2", "--max-items", "50"});
  WireTenant tenant(dir(), 100);
  hand_over::Client third;
  EXPECT_THAT(third.Connect(dir().c_str(), "", Soon()).message(), HasSubstr("max-connections, 2"));
  tenant.tables.At<format::Row>(Raw(tenant.description().rows.offset)).kind =
      format::RowKind::kDeferred;
  EXPECT_THAT(tenant.Collect(), Fails(grpc::RESOURCE_EXHAUSTED, "limit of 50"));
  EXPECT_THAT(Refusals(), ElementsAre(Pair("max-connections", 1), Pair("max-items", 1)));
}

TEST_P(Protocol, AStalledCycleIsEnded) {
  Start({"--max-cycle-time", "2s"});
  WireTenant tenant(dir(), 10);
  ASSERT_TRUE(tenant.Prepare().ok());
  EXPECT_TRUE(Eventually(
      [&] { return daemon_->process().err().find("max-cycle-time") != std::string::npos; }));
  EXPECT_THAT(tenant.PreClosure(), Fails(grpc::UNAUTHENTICATED, "longer than max-cycle-time"));
  EXPECT_THAT(Refusals(), ElementsAre(Pair("max-cycle-time", 1)));
}

TEST_P(Protocol, ARunThatLeavesItsSpaceIsBlamedOnItsRow) {
  Start();
  WireTenant tenant(dir(), 10);
  tenant.tables.At<format::Run>(Raw(tenant.description().runs.offset)).count.addend = 1 << 20;
  EXPECT_THAT(tenant.Collect(), Fails(grpc::DATA_LOSS,
                                      "run 0 of row 0 (key 0) does not fit object 0x10000000000: "
                                      "with offset 8, stride 8 and count 1048576"));
}

TEST_P(Protocol, AHugeSparseHeapIsRefusedBeforeAnythingIsAllocated) {
  Start();
  WireTenant tenant(dir(), 10, "sparse", uint64_t{512} << 30);
  EXPECT_THAT(tenant.Prepare(), Fails(grpc::RESOURCE_EXHAUSTED, "sparseness"));
}

// Every node claims the next `count` words as slots, so that the work is quadratic.
void MakeNodesOverlap(WireTenant& tenant, int64_t count, uint8_t strength) {
  format::Description& description = tenant.description();
  format::Run* const runs = &tenant.tables.At<format::Run>(Raw(description.runs.offset));
  runs[1] = runs[0];
  runs[1].count.addend = count;
  runs[1].strength = strength;
  description.runs.count = tenant.tables.At<format::Row>(Raw(description.rows.offset)).run_count =
      2;
}

TEST_P(Protocol, OverlappingObjectsCannotKeepTheDaemonWorking) {
  Start({"--max-cycle-time", "2s"});
  WireTenant tenant(dir(), 1 << 20, "overlapping", 32 << 20);
  MakeNodesOverlap(tenant, 2 << 20, 0);
  EXPECT_THAT(tenant.Collect(), Fails(grpc::RESOURCE_EXHAUSTED, "max-cycle-time"));
}

// AddressSanitizer's own memory would be over any such cap.
#ifndef __SANITIZE_ADDRESS__
TEST(UnderAMemoryCap, OverlappingObjectsGetAnErrorAndTheDaemonGoesOn) {
  DaemonProcess daemon;
  const rlimit cap{1 << 30, 1 << 30};
  ASSERT_EQ(prlimit(daemon.process().pid(), RLIMIT_DATA, &cap, nullptr), 0);
  WireTenant tenant(daemon.socket_dir(), 1 << 20, "overlapping", 32 << 20);
  MakeNodesOverlap(tenant, 2 << 20, 1);
  EXPECT_THAT(tenant.Collect(), Fails(grpc::RESOURCE_EXHAUSTED, "out of memory"));
  EXPECT_TRUE(tenant.Release().ok());
  EXPECT_TRUE(WireTenant(daemon.socket_dir(), kNodes).Collect().ok());
}
#endif

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// Refuses, as vm.overcommit_memory=2 would, 4 GiB or more of writable anonymous memory. RLIMIT_DATA
// cannot stand in, as it lets through a mapping that replaces one of the same size.
bool ForbidOvercommit() {
  const auto load = [](size_t offset) {
    return sock_filter{BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)};
  };
  sock_filter filter[] = {load(offsetof(seccomp_data, nr)),
                          {BPF_JMP | BPF_JEQ | BPF_K, 0, 7, SYS_mmap},
                          load(offsetof(seccomp_data, args[1]) + 4),
                          {BPF_JMP | BPF_JEQ | BPF_K, 5, 0, 0},
                          load(offsetof(seccomp_data, args[2])),
                          {BPF_JMP | BPF_JSET | BPF_K, 0, 3, PROT_WRITE},
                          load(offsetof(seccomp_data, args[3])),
                          {BPF_JMP | BPF_JSET | BPF_K, 0, 1, MAP_ANONYMOUS},
                          {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | ENOMEM},
                          {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}};
  const sock_fprog program{std::size(filter), filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(UnderStrictOvercommit, ShrinkingALargeSegmentEndsOnlyThatTenant) {
  const TempDir dir;
  const std::string program = Program("gcoffloadd");
  Process daemon([&] {
    return ForbidOvercommit() ? execl(program.c_str(), "gcoffloadd", "--socket-dir",
                                      dir.path().c_str(), "--engine", "cpu", nullptr)
                              : 1;
  });
  ASSERT_TRUE(Eventually([&] { return daemon.err().find("ready") != std::string::npos; }));
  for (const auto part : {&WireTenant::heap, &WireTenant::exchange}) {
    WireTenant tenant(dir.path(), kNodes, "large", uint64_t{512} << 30);
    tenant.space().chunks.count = 1;
    ASSERT_TRUE(tenant.Prepare().ok() && tenant.PreClosure().ok());
    ASSERT_EQ(ftruncate((tenant.*part).segment.writable.get(), 0), 0);
    ASSERT_THAT(tenant.Closure(), Fails(grpc::DATA_LOSS, "a segment shrank"));
  }
  EXPECT_TRUE(WireTenant(dir.path(), kNodes).Collect().ok());
}
#endif

INSTANTIATE_TEST_SUITE_P(On, Protocol, testing::Values("cpu", "cuda"), [](const auto& engine) {
  return engine.param == "cpu" ? "Cpu" : "EmulatedCuda";
});

}  // namespace
}  // namespace gcoffload::test
