#include "client/bindings/common/tally.h"

#include <gcoffload.h>
#include <sys/mman.h>

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "shm/descriptor.h"

namespace gcoffload::binding {
namespace {

// Relaxed, here and below: the counters are read once the program has ended.
void Add(uint64_t& counter, uint64_t amount = 1) {
  std::atomic_ref(counter).fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace

Tally::Tally() {
  const char* const path = secure_getenv(kCountersVariable);
  if (path == nullptr) return;
  const Descriptor file(open(path, O_RDWR | O_CLOEXEC));
  // The path can outlive `gcoffload exec`, and come to name something else.
  if (fcntl(file.get(), F_GET_SEALS) < 0 || lseek(file.get(), 0, SEEK_END) != sizeof(Counters)) {
    return;
  }
  void* shared = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (shared != MAP_FAILED) counters_ = static_cast<Counters*>(shared);
}

Tally::~Tally() {
  if (counters_ != &unread_) munmap(counters_, sizeof(Counters));
}

void Tally::CountProcess(bool started) {
  Add(started ? counters_->processes : counters_->idle_processes);
}

void Tally::CountDeclinedProcess() { Add(counters_->declined_processes); }

void Tally::CountCollection(uint32_t reason) {
  Add(counters_->collections);
  Add(reason == GCO_FALLBACK_NONE ? counters_->offloaded : counters_->fallbacks[reason]);
}

void Tally::CountCycle(CycleKind kind, uint32_t reason) {
  CountCollection(reason);
  Add(counters_->cycles[kind].collections);
  if (reason == GCO_FALLBACK_NONE) Add(counters_->cycles[kind].offloaded);
}

void Tally::AddMarkTime(Clock::duration time) { Add(counters_->mark_ns, Nanoseconds(time)); }

void Tally::NoteOffloadTime(Clock::duration time) {
  if (!tried_.exchange(true)) Add(counters_->trial_ns, Nanoseconds(time));
}

void Tally::NoteSetupTime(Clock::duration time) {
  if (!tried_) Add(counters_->trial_ns, Nanoseconds(time));
}

void Tally::CountPause(Clock::duration time) {
  const uint64_t pause = Nanoseconds(time);
  Add(counters_->pause_ns, pause);
  const std::atomic_ref longest(counters_->max_pause_ns);
  uint64_t seen = longest.load(std::memory_order_relaxed);
  while (seen < pause && !longest.compare_exchange_weak(seen, pause, std::memory_order_relaxed)) {
  }
}

void Tally::CountConcurrent(uint32_t rounds, Clock::time_point last_pause, const PhaseEnds& ends) {
  ConcurrentCounts& counts = counters_->concurrent;
  Add(counts.collections);
  Add(counts.rounds, rounds);
  for (size_t phase = 0; phase < ends.size(); ++phase) {
    Add(counts.last_pause_ns[phase],
        Nanoseconds(ends[phase] - (phase == 0 ? last_pause : ends[phase - 1])));
  }
}

void Tally::CountStop(StopCause cause) { Add(counters_->concurrent.stopped[cause]); }

void Tally::CountComparison(const char* collector, uint64_t lost_marks, uintptr_t first_lost) {
  Add(counters_->verified);
  if (lost_marks == 0) return;
  Add(counters_->lost_marks, lost_marks);
  char line[160];
  const int length = std::snprintf(line, sizeof line,
                                   "gcoffload: %s marked %" PRIu64
                                   " objects that the daemon did not, the first at %#" PRIxPTR "\n",
                                   collector, lost_marks, first_lost);
  TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, length));
}

}  // namespace gcoffload::binding
