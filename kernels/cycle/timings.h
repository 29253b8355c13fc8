// Where a cycle's time went: a tree of phases, some of them with a time for each worker.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "shm/deadline.h"

namespace gcoffload {

// Identifier, depth, name, title. A phase's parent is the nearest line above it that is shallower.
#define GCO_FOR_EACH_PHASE(PHASE)                           \
  PHASE(kDescribe, 0, "describe", "Describe Heap")          \
  PHASE(kPrepare, 0, "prepare", "Prepare")                  \
  PHASE(kCheckTables, 1, "check_tables", "Check Tables")    \
  PHASE(kClearMarks, 1, "clear_marks", "Clear Marks")       \
  PHASE(kScanRoots, 0, "scan_roots", "Scan Roots")          \
  PHASE(kTakeWrites, 0, "take_writes", "Take Writes")       \
  PHASE(kPreClosure, 0, "pre_closure", "Pre Closure")       \
  PHASE(kClosure, 0, "closure", "Closure")                  \
  PHASE(kRedescribe, 1, "redescribe", "Redescribe")         \
  PHASE(kRescan, 1, "rescan", "Find Written Objects")       \
  PHASE(kQueueWait, 1, "queue_wait", "Queue Wait")          \
  PHASE(kUpload, 1, "upload", "Upload")                     \
  PHASE(kMark, 1, "mark", "Mark")                           \
  PHASE(kCpuTail, 1, "cpu_tail", "CPU Tail")                \
  PHASE(kDownload, 1, "download", "Download")               \
  PHASE(kPublish, 1, "publish", "Publish Marks")            \
  PHASE(kCommit, 1, "commit", "Commit Marks")               \
  PHASE(kPostClosure, 0, "post_closure", "Post Closure")    \
  PHASE(kImport, 0, "import", "Import Marks")               \
  PHASE(kScanDeferred, 0, "scan_deferred", "Scan Deferred") \
  PHASE(kFindSlots, 0, "find_slots", "Find Slots")          \
  PHASE(kUpdateSlots, 0, "update_slots", "Update Slots")    \
  PHASE(kRelease, 0, "release", "Release")

enum class Phase : uint8_t {
#define GCO_PHASE_IDENTIFIER(identifier, ...) identifier,
  GCO_FOR_EACH_PHASE(GCO_PHASE_IDENTIFIER)
#undef GCO_PHASE_IDENTIFIER
};

struct PhaseInfo {
  Phase phase;
  uint32_t depth;
  const char* name;
  const char* title;
};

inline constexpr PhaseInfo kPhases[] = {
#define GCO_PHASE_INFO(identifier, ...) {Phase::identifier, __VA_ARGS__},
    GCO_FOR_EACH_PHASE(GCO_PHASE_INFO)
#undef GCO_PHASE_INFO
};

// Those that run in the VM alone, in the order of gco_vm_phase.
inline constexpr std::array kVmPhases{Phase::kDescribe, Phase::kScanRoots, Phase::kImport,
                                      Phase::kScanDeferred, Phase::kUpdateSlots};

constexpr const PhaseInfo& InfoOf(Phase phase) { return kPhases[static_cast<size_t>(phase)]; }
std::optional<Phase> PhaseNamed(std::string_view name);

inline constexpr uint32_t kMaxWorkers = 256;

struct WorkerTiming {
  bool ran = false;  // which differs from taking no time
  Clock::duration time{};
  uint64_t objects = 0;
  uint64_t steals = 0;
};

// Repeats of a phase add up. Different workers may record their own parts at the same time;
// everything else is for one thread.
class PhaseTimings {
 public:
  PhaseTimings() {}  // NOLINT(modernize-use-equals-default): that would fill `workers_`

  void Reset();

  void AddWall(Phase phase, Clock::duration time);
  // Makes the phase a parallel one, with at least this many workers.
  void ExpectWorkers(Phase phase, uint32_t workers);
  // Adds nothing unless `part.ran`.
  void AddWorker(Phase phase, uint32_t worker, const WorkerTiming& part);

  // Nothing if the phase did not run. A phase that ran brings its ancestors along.
  std::optional<Clock::duration> wall(Phase phase) const { return At(phase).wall; }
  std::span<const WorkerTiming> workers(Phase phase) const {
    return {workers_[static_cast<size_t>(phase)].data(), At(phase).worker_count};
  }

  // The innermost PhaseScope's. Any thread may ask.
  std::optional<Phase> current() const { return current_.load(std::memory_order_relaxed); }

  // Indented lines in the manner of HotSpot's logs. Like snprintf, it writes what fits and returns
  // the whole length.
  size_t Format(std::span<char> buffer) const;

 private:
  friend class PhaseScope;

  struct Record {
    std::optional<Clock::duration> wall;
    uint32_t worker_count = 0;
  };

  Record& At(Phase phase) { return records_[static_cast<size_t>(phase)]; }
  const Record& At(Phase phase) const { return records_[static_cast<size_t>(phase)]; }

  std::array<Record, std::size(kPhases)> records_;
  // Only the first `worker_count` of each are made, so that an idle owner touches no page of this.
  union {
    std::array<std::array<WorkerTiming, kMaxWorkers>, std::size(kPhases)> workers_;
  };
  alignas(2) std::atomic<std::optional<Phase>> current_;  // relaxed: it is only shown
};

// Times a phase, which is the current one until its parent is restored.
class PhaseScope {
 public:
  PhaseScope(PhaseTimings& timings, Phase phase)
      : timings_(timings),
        phase_(phase),
        parent_(timings.current_.exchange(phase, std::memory_order_relaxed)) {}
  PhaseScope(const PhaseScope&) = delete;
  PhaseScope& operator=(const PhaseScope&) = delete;
  ~PhaseScope() {
    timings_.AddWall(phase_, Clock::now() - start_);
    timings_.current_.store(parent_, std::memory_order_relaxed);
  }

  // The phase's work began only then, and the time before was spent in a queue.
  void WaitedUntil(Clock::time_point began) {
    timings_.AddWall(Phase::kQueueWait, began - std::exchange(start_, began));
  }

 protected:
  PhaseTimings& timings_;
  const Phase phase_;

 private:
  const std::optional<Phase> parent_;
  Clock::time_point start_ = Clock::now();
};

// Times one stay of a worker in a parallel phase.
class WorkerScope {
 public:
  explicit WorkerScope(WorkerTiming& part) : part_(part) { part.ran = true; }
  WorkerScope(const WorkerScope&) = delete;
  WorkerScope& operator=(const WorkerScope&) = delete;
  ~WorkerScope() { part_.time += Clock::now() - start_; }

  Clock::time_point start() const { return start_; }

 private:
  WorkerTiming& part_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace gcoffload
