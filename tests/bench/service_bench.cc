// The daemon as a service: its fixed cost, how it scales and how it shares.
#include <list>
#include <thread>

#include "shm/deadline.h"
#include "tests/bench/bench.h"

namespace gcoffload::bench {
namespace {

using replay::ReplayHeap;
using replay::ShapeWorkload;

double StatusField(test::DaemonProcess& daemon, const std::string& name) {
  const std::string status =
      test::ReadFile("/proc/" + std::to_string(daemon.process().pid()) + "/status");
  return std::stod(status.substr(status.find(name + ":") + name.size() + 1));
}

double CpuMilliseconds(test::DaemonProcess& daemon) {
  clockid_t clock = 0;
  timespec time{};
  clock_getcpuclockid(daemon.process().pid(), &clock);
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

void MeasureFixedCost(uint32_t cores, Json& rows) {
  test::DaemonProcess daemon = StartDaemon(cores);
  for (const uint32_t nodes : {1U << 6, 1U << 17, 1U << 19}) {
    ReplayHeap heap(ShapeWorkload("graph", nodes), OptionsFor(daemon));
    const std::string name = "Pause on a graph of " + std::to_string(nodes / 32) + " KiB, ";
    for (int i = 0; i < 101; ++i) {
      rows[name + "daemon (ms)"].push_back(Pause(heap, nodes));
      rows[name + "one local thread (ms)"].push_back(Pause(heap, nodes, GCO_CYCLE_LOCAL));
    }
  }
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const double before = CpuMilliseconds(daemon);
  std::this_thread::sleep_for(std::chrono::seconds(2));
  rows["An idle daemon's CPU time (ms a second)"].push_back((CpuMilliseconds(daemon) - before) / 2);
}

void MeasureScale(Json& rows) {
  struct Graph {
    explicit Graph(uint32_t count)
        : nodes(count), heap(ShapeWorkload("graph", nodes), OptionsFor(daemon)) {}
    std::string name() const { return "Graph of " + std::to_string(nodes >> 20) + " Mi nodes, "; }

    uint32_t nodes;
    test::DaemonProcess daemon = StartDaemon(1);
    ReplayHeap heap;
  };
  Graph graphs[] = {Graph(kNodes / 2), Graph(5 * kNodes)};
  for (int round = 0; round < kRounds; ++round) {
    for (Graph& graph : graphs) {
      const uint32_t nodes = graph.nodes;
      if (round == 0) Pause(graph.heap, nodes);
      rows[graph.name() + "one thread (ns an object)"].push_back(Pause(graph.heap, nodes) * 1e6 /
                                                                 nodes);
      rows[graph.name() + "random-read limit (ns an object)"].push_back(ReadLimit(nodes, true) *
                                                                        1e6 / nodes);
    }
  }
  for (Graph& graph : graphs) {
    const double own_kib = StatusField(graph.daemon, "VmHWM") -
                           StatusField(graph.daemon, "RssShmem") -
                           StatusField(graph.daemon, "RssFile");
    rows[graph.name() + "daemon's peak own memory (% of the heap)"].push_back(own_kib * 1024 * 100 /
                                                                              32 / graph.nodes);
  }
}

void MeasureSharing(uint32_t cores, Json& rows) {
  constexpr uint32_t kEach = kNodes / 4;
  const test::DaemonProcess daemon = StartDaemon(cores);
  std::list<ReplayHeap> heaps;
  const ShapeWorkload shape("graph", kEach);
  for (int i = 0; i < 8; ++i) Pause(heaps.emplace_back(shape, OptionsFor(daemon)), kEach);
  for (int round = 0; round < kRounds; ++round) {
    double one_by_one = 0;
    for (ReplayHeap& heap : heaps) one_by_one += Pause(heap, kEach);
    const Clock::time_point start = Clock::now();
    {
      std::list<std::jthread> threads;
      for (ReplayHeap& heap : heaps) threads.emplace_back([&] { Pause(heap, kEach); });
    }
    rows["8 tenants at once, over the sum of their single times"].push_back(
        Milliseconds(Clock::now() - start) / one_by_one);
  }

  ReplayHeap large(ShapeWorkload("graph", kNodes), OptionsFor(daemon));
  ReplayHeap small(ShapeWorkload("graph", 10'000), OptionsFor(daemon));
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Pause(large, kNodes);
  });
  for (int round = 0; round < kRounds; ++round) {
    Samples pauses(300);
    for (double& pause : pauses) {
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
      pause = Pause(small, 10'000);
    }
    std::ranges::sort(pauses);
    rows["Pause for 10,000 objects beside 8 Mi, 99th percentile (ms)"].push_back(
        pauses[pauses.size() * 99 / 100 - 1]);
  }
}

}  // namespace

Json MeasureService() {
  Json rows;
  MeasureFixedCost(std::thread::hardware_concurrency(), rows);
  MeasureScale(rows);
  MeasureSharing(std::thread::hardware_concurrency(), rows);
  return rows;
}

}  // namespace gcoffload::bench
