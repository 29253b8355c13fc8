// A pause never calls malloc. This program replaces it with one that counts.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/support/client_collector.h"
#include "tests/support/process.h"
#include "tests/support/shaped_heaps.h"

namespace {
volatile uint64_t allocator_calls = 0;
}

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define GCO_COUNT_CALLS(type, name, parameters, arguments) \
  extern "C" type __libc_##name parameters;                \
  extern "C" type name parameters {                        \
    allocator_calls = allocator_calls + 1;                 \
    return __libc_##name arguments;                        \
  }
GCO_COUNT_CALLS(void*, malloc, (size_t size), (size))
GCO_COUNT_CALLS(void*, calloc, (size_t count, size_t size), (count, size))
GCO_COUNT_CALLS(void*, realloc, (void* block, size_t size), (block, size))
GCO_COUNT_CALLS(void, free, (void* block), (block))
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

namespace gcoffload::test {
namespace {

// The daemon's threads run on for a moment after `kill` returns.
int SignalAndWait(pid_t child, int signal) {
  if (signal == 0) return 0;
  siginfo_t info;
  return kill(child, signal) != 0 || waitid(P_PID, child, &info, WSTOPPED | WEXITED | WNOWAIT) != 0;
}

TEST(Pause, NeverCallsMalloc) {
  DaemonProcess daemon;
  const TestHeap source = EphemeronChainHeap(20'000);
  ClientCollector collector(daemon.socket_dir(), std::nullopt);
  collector.options.stall_ms = 1000;
  ASSERT_TRUE(collector.Load(source).ok());
  gco_heap* const heap = collector.heap().get();

  // `signal` goes to the daemon between two closures.
  const auto pause = [&](int signal) {
    gco_heap_maintain(heap);
    const pid_t pid = daemon.process().pid();
    const uint64_t before = allocator_calls;
    gco_list list{};
    int failures = gco_heap_share(heap) + gco_prepare(heap, 0);
    for (const format::Root& root : source.script[0].roots) {
      gco_roots* const roots = gco_roots_begin(heap, 0);
      failures += gco_roots_add_slots(roots, &root.address, 1, 0);
      gco_roots_end(roots);
      const bool first = &root == source.script[0].roots.data();
      failures += first ? gco_pre_closure(heap) : SignalAndWait(pid, signal);
      failures += gco_closure(heap, 0, &list);
    }
    failures += gco_post_closure(heap, GCO_ALL_STRENGTHS, &list) + gco_release(heap);
    char text[2048];
    gco_timings_format(heap, text, sizeof text);
    EXPECT_EQ(allocator_calls - before, 0);
    EXPECT_EQ(failures, 0) << gco_last_error();
    EXPECT_EQ(collector.heap().Report().marked_objects, 20'002);
    return collector.heap().Report().fallback;
  };

  EXPECT_GT(allocator_calls, 0);
  EXPECT_EQ(pause(0), GCO_FALLBACK_NONE);
  EXPECT_EQ(pause(SIGSTOP), GCO_FALLBACK_STALLED);
  daemon.Restart();  // which forks, so the next pause shares the heap again
  EXPECT_EQ(pause(0), GCO_FALLBACK_NONE);
  EXPECT_EQ(pause(SIGKILL), GCO_FALLBACK_DAEMON_LOST);
  EXPECT_EQ(pause(0), GCO_FALLBACK_NO_DAEMON);
}

TEST(Pause, NorDoesAConcurrentCycle) {
  DaemonProcess daemon;
  gco::Heap heap({.struct_size = sizeof(gco_heap_options),
                  .flags = GCO_HEAP_ALWAYS_OFFLOAD,
                  .socket_dir = daemon.socket_dir().c_str(),
                  .stall_ms = 20'000});
  const gco::Space space = heap.CreateSpace(
      {.struct_size = sizeof(gco_space_desc), .flags = GCO_SPACE_TRACK_WRITES, .size = 8 << 20});
  heap.Add(gco::Sized<gco_row_desc>());
  ASSERT_TRUE(heap.Maintain());
  const pid_t pid = daemon.process().pid();
  for (const int signal : {0, SIGKILL}) {
    const uint64_t before = allocator_calls;
    const gco_account account{sizeof account, 1, "backed_off", "why"};
    int failures = gco_heap_account(heap.get(), &account);
    failures += gco_cycle_due(heap.get(), 100, 0);
    failures += gco_prepare(heap.get(), GCO_CYCLE_CONCURRENT);
    failures += gco_space_commit(space.get(), space.base(), 4 << 20);
    failures += gco_space_preset_range(space.get(), space.base(), 64);
    failures += gco_pre_closure(heap.get());
    failures += SignalAndWait(pid, signal);
    failures += gco_rescan(heap.get(), nullptr);
    failures += gco_closure_start(heap.get(), 0);
    while (gco_closure_poll(heap.get(), nullptr) == GCO_PENDING) gco_closure_wait(heap.get(), 10);
    failures += gco_closure_start(heap.get(), 0);
    failures += gco_release(heap.get());
    EXPECT_EQ(allocator_calls - before, 0);
    EXPECT_EQ(failures, 0) << gco_last_error();
  }
}

}  // namespace
}  // namespace gcoffload::test
