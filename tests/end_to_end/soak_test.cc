// Many processes collect random heaps while the daemon and they themselves are harmed at random.
// $GCOFFLOAD_SOAK=long makes it 64 processes and 100,000 cycles.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "tests/support/client_collector.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/random_heap.h"

namespace gcoffload::test {
namespace {

using namespace std::chrono_literals;

struct Tally {
  std::atomic<uint64_t> cycles;
  std::atomic<uint64_t> offloaded;
};

int CollectForever(const std::string& socket_dir, uint64_t seed, Tally& tally) {
  for (;; ++seed) {
    RandomHeap random = MakeRandomHeap(static_cast<HeapStyle>(seed % 3), seed, 300);
    std::vector<Step>& script = random.heap.script;
    const std::vector<Step> once = script;
    for (int repeat = 0; repeat < 8; ++repeat) {
      script.push_back({Step::kPrepare});
      script.insert(script.end(), once.begin(), once.end());
    }
    ClientCollector collector(socket_dir, std::nullopt);
    collector.options.flags = GCO_HEAP_ALWAYS_OFFLOAD;
    collector.options.stall_ms = 400;
    const Trace expected = Play(random.heap, *MakeReferenceCollector());
    if (const std::string wrong = Difference(expected, Play(random.heap, collector));
        !wrong.empty()) {
      std::fprintf(stderr, "seed %lu: %s\n", seed, wrong.c_str());
      return 1;
    }
    tally.cycles += collector.reports.size();
    tally.offloaded += std::ranges::count(collector.reports, GCO_ENGINE_CPU, &gco_report::engine);
  }
}

struct Holdings {
  explicit Holdings(pid_t pid) {
    const std::string proc = "/proc/" + std::to_string(pid);
    const auto entries = [&](const char* folder) {
      return std::ranges::distance(std::filesystem::directory_iterator(proc + folder));
    };
    descriptors = entries("/fd");
    threads = entries("/task");
    const std::string maps = ReadFile(proc + "/maps");
    has_segments =
        maps.find("/dev/shm") != std::string::npos || maps.find("/memfd:") != std::string::npos;
    const std::string status = ReadFile(proc + "/status");
    private_kib = std::stol(status.substr(status.find("RssAnon:") + 8));
  }

  long descriptors;
  long threads;
  bool has_segments;
  long private_kib;
};

// A segment is named only while it is empty, so another test's or a killed client's does not count.
long SegmentsLeftInDevShm() {
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/dev/shm"), [](const auto& entry) {
        std::error_code gone;
        return entry.path().filename().string().starts_with("gcoffload-") &&
               entry.file_size(gone) != 0 && !gone;
      });
}

TEST(Soak, NoWrongMarkNoHangAndNothingLeftBehind) {
  const bool is_long = std::getenv("GCOFFLOAD_SOAK") != nullptr;
  const uint64_t wanted = is_long ? 100'000 : 1500;
  const auto deadline = std::chrono::steady_clock::now() + (is_long ? 40min : 4min);
  auto& tally = *static_cast<Tally*>(
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  // The history is memory that the daemon is meant to keep.
  DaemonProcess daemon({"--engine", "cpu", "--threads", "2", "--history", "8"});
  const Holdings before(daemon.process().pid());
  Random random(1);
  std::vector<std::optional<Process>> clients(is_long ? 64 : 6);
  const auto start = [&](std::optional<Process>& client) {
    const uint64_t seed = random.Below(1'000'000);
    client.emplace([&] { return CollectForever(daemon.socket_dir(), seed, tally); });
  };
  const auto pause = [&](Process& process) {
    process.Signal(SIGSTOP);
    std::this_thread::sleep_for(1ms * random.Below(600));
    process.Signal(SIGCONT);
  };
  const auto admin = [&](std::vector<std::string> command) {
    command.insert(command.begin(), Program("gcoffload"));
    EXPECT_EQ(RunProgram(command, {daemon.environment()}).status, 0);
  };
  std::ranges::for_each(clients, start);

  uint64_t faults = 0;
  for (; tally.cycles < wanted; ++faults) {
    std::this_thread::sleep_for(1ms * random.Below(is_long ? 2000 : 300));
    ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "only " << tally.cycles << " cycles";
    for (auto& client : clients) ASSERT_TRUE(client->Running()) << client->err();
    ASSERT_TRUE(daemon.process().Running()) << daemon.process().err();
    std::optional<Process>& client = clients[random.Below(clients.size())];
    // One daemon lives through the second half, so that a leak has time to show.
    const uint64_t fault = random.Below(tally.cycles < wanted / 2 ? 8 : 7);
    if (fault < 4) start(client);
    if (fault == 4) pause(*client);
    if (fault == 5) pause(daemon.process());
    if (fault == 6) admin({"drain", "--time-limit", "0"}), admin({"resume"});
    if (fault == 7) daemon.Restart();
  }
  // No client is hung: each in turn is left as the only one that can add to the tally.
  for (auto& client : clients) client->Signal(SIGSTOP);
  for (auto& client : clients) {
    const uint64_t cycles = tally.cycles;
    client->Signal(SIGCONT);
    EXPECT_TRUE(Eventually([&] { return tally.cycles > cycles; })) << client->err();
    client.reset();
  }

  EXPECT_GT(tally.offloaded, tally.cycles / 4);
  Eventually([&] {
    const Holdings now(daemon.process().pid());
    return now.descriptors <= before.descriptors && !now.has_segments;
  });
  // The heap is trimmed after the last descriptor is closed.
#ifdef __SANITIZE_ADDRESS__  // which holds on to freed memory
  const long most_kib = LONG_MAX;
#else
  const long most_kib = before.private_kib + (8 << 10);
#endif
  Eventually([&] { return Holdings(daemon.process().pid()).private_kib <= most_kib; });
  const Holdings after(daemon.process().pid());
  EXPECT_LE(after.descriptors, before.descriptors);
  EXPECT_FALSE(after.has_segments);
  EXPECT_EQ(SegmentsLeftInDevShm(), 0);
  // gRPC's pools keep up to 8 idle pollers for each of two servers, and 2 executors a core.
  EXPECT_LE(after.threads, before.threads + 16 + 2L * std::thread::hardware_concurrency());
  EXPECT_LE(after.private_kib, most_kib);
  std::printf(
      "%lu cycles, %lu offloaded, %lu faults; descriptors %ld to %ld, threads %ld to %ld, KiB %ld "
      "to %ld\n",
      tally.cycles.load(), tally.offloaded.load(), faults, before.descriptors, after.descriptors,
      before.threads, after.threads, before.private_kib, after.private_kib);
}

}  // namespace
}  // namespace gcoffload::test
