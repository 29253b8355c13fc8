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

// Relaxed, here and below: the counters are only for reports.
void Add(uint64_t& counter, uint64_t amount = 1) {
  std::atomic_ref(counter).fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace

Tally::Tally() {
  const char* const path = secure_getenv(kCountersVariable);
  if (path == nullptr) return;
  const Descriptor file(open(path, O_RDWR | O_CLOEXEC));
  // A filter may be in force, so these are only calls that the dynamic loader has made too.
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || status.st_size != sizeof(Counters)) return;
  void* shared = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (shared == MAP_FAILED) return;
  if (static_cast<Counters*>(shared)->magic == Counters::kMagic) {
    counters_ = static_cast<Counters*>(shared);
  } else {
    munmap(shared, sizeof(Counters));
  }
}

Tally::~Tally() {
  if (counters_ != &unread_) munmap(counters_, sizeof(Counters));
}

void Tally::CountProcess(bool started) {
  Add(started ? counters_->processes : counters_->idle_processes);
}

void Tally::CountDeclinedProcess(bool is_serial) {
  Add(counters_->declined_processes);
  if (is_serial) Add(counters_->serial_jvms);
}

void Tally::Note(const char* line) {
  Line text{};
  std::snprintf(text.data(), text.size(), "%s", line);
  if (!note_taken_.test_and_set()) {
    note_ = text;
    has_note_ = has_news_ = true;
  }
  if (std::ranges::find(counters_->notes, text) != counters_->notes.end()) return;
  const uint64_t place = std::atomic_ref(counters_->note_count).fetch_add(1);
  if (place < counters_->notes.size()) counters_->notes[place] = text;
}

bool Tally::TakeAccount(Account& account) {
  const bool had_news = has_news_.exchange(false);
  account = {.note = has_note_ ? note_ : Line(), .saved_cpu_ns = saved_cpu_ns_};
  for (uint32_t reason = 0; reason < kReasonCount; ++reason) {
    const int32_t cycles = untold_[reason];
    if (cycles <= 0) continue;
    untold_[reason] -= cycles;
    account.reason = static_cast<Reason>(reason);
    account.cycles = cycles;
    return true;
  }
  return had_news;
}

void Tally::AddSavedCpu(Seconds time) {
  const int64_t nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
  if (nanoseconds == 0) return;
  std::atomic_ref(counters_->saved_cpu_ns).fetch_add(nanoseconds, std::memory_order_relaxed);
  saved_cpu_ns_ += nanoseconds;
  has_news_ = true;
}

void Tally::CountCollection(Reason reason) {
  Add(counters_->collections);
  Add(reason == kNoReason ? counters_->offloaded : counters_->fallbacks[reason]);
  if (reason == kNoReason) return;
  ++untold_[reason];
  has_news_ = true;
}

void Tally::CountCycle(CycleKind kind, Reason reason) {
  CountCollection(reason);
  Add(counters_->cycles[kind].collections);
  if (reason == kNoReason) Add(counters_->cycles[kind].offloaded);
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

void Tally::CountUpdate(bool offloaded) {
  Add(counters_->updates.collections);
  if (offloaded) Add(counters_->updates.offloaded);
}

void Tally::CountUpdateComparison(uint64_t missed_slots, uintptr_t first_missed) {
  Add(counters_->verified_updates);
  if (missed_slots == 0 || std::atomic_ref(counters_->missed_slots).fetch_add(missed_slots) != 0) {
    return;
  }
  Line line;
  std::snprintf(line.data(), line.size(),
                "HotSpot updated %" PRIu64
                " slots that the daemon did not list, the first at %#" PRIxPTR,
                missed_slots, first_missed);
  Note(line.data());
}

void Tally::CountWrongBytes(uintptr_t region, uint64_t counted, uint64_t actual) {
  if (std::atomic_ref(counters_->wrong_counts).fetch_add(1) != 0) return;
  Line line;
  std::snprintf(line.data(), line.size(),
                "the daemon counted %" PRIu64 " live bytes in the region at %#" PRIxPTR
                ", which has %" PRIu64,
                counted, region, actual);
  Note(line.data());
}

void Tally::CountComparison(const char* collector, uint64_t lost_marks, uintptr_t first_lost) {
  Add(counters_->verified);
  if (lost_marks == 0) return;
  if (std::atomic_ref(counters_->lost_marks).fetch_add(lost_marks) != 0) return;
  Line line;
  std::snprintf(line.data(), line.size(),
                "%s marked %" PRIu64 " objects that the daemon did not, the first at %#" PRIxPTR,
                collector, lost_marks, first_lost);
  Note(line.data());
}

}  // namespace gcoffload::binding
