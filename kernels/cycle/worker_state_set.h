// Owns one state for each worker of a parallel phase. A state is made when its worker first asks,
// and by that worker, so one that never takes part costs nothing and the memory is local to it.
#pragma once

#include <array>
#include <atomic>
#include <new>

#include "kernels/cycle/timings.h"
#include "shm/page_vector.h"

namespace gcoffload {

// A State has a WorkerTiming named `timing`. The factory returns one, given its worker's number.
template <typename State, typename Factory = State (*)(uint32_t)>
class WorkerStateSet {
 public:
  explicit WorkerStateSet(
      uint32_t workers, Factory factory = [](uint32_t) { return State(); })
      : workers_(workers), factory_(std::move(factory)) {}
  WorkerStateSet(const WorkerStateSet&) = delete;
  WorkerStateSet& operator=(const WorkerStateSet&) = delete;
  ~WorkerStateSet() {
    ForEach([](uint32_t, State& state) { state.~State(); });
  }

  // Before any worker starts. False when out of memory.
  [[nodiscard]] bool Reserve() { return storage_.Reserve(workers_); }

  // For the worker itself.
  State& For(uint32_t worker) {
    State* state = states_[worker].load(std::memory_order_relaxed);
    if (state == nullptr) {
      state = new (&storage_[worker]) State(factory_(worker));
      states_[worker].store(state, std::memory_order_release);  // pairs with Find
    }
    return *state;
  }

  // For other threads. Null if that worker has never taken part.
  State* Find(uint32_t worker) { return states_[worker].load(std::memory_order_acquire); }

  template <typename Visit>
  void ForEach(Visit visit) {
    for (uint32_t worker = 0; worker < workers_; ++worker) {
      if (State* state = Find(worker)) visit(worker, *state);
    }
  }

  // When the phase has ended: moves the workers' counters into it, and returns the objects in all.
  uint64_t MergeInto(PhaseTimings& timings, Phase phase) {
    uint64_t objects = 0;
    timings.ExpectWorkers(phase, workers_);
    ForEach([&](uint32_t worker, State& state) {
      objects += state.timing.objects;
      timings.AddWorker(phase, worker, std::exchange(state.timing, {}));
    });
    return objects;
  }

 private:
  // On cache lines of its own.
  struct alignas(128) Storage {
    std::byte bytes[sizeof(State)];
  };

  const uint32_t workers_;
  Factory factory_;
  PageVector<Storage> storage_;
  std::array<std::atomic<State*>, kMaxWorkers> states_{};
};

// Brackets a parallel phase: times it, and at its end merges the workers' counters into it and adds
// the objects that they marked to `marked_objects`.
template <typename States>
class WorkerPhaseScope : public PhaseScope {
 public:
  WorkerPhaseScope(PhaseTimings& timings, Phase phase, States& states, uint64_t& marked_objects)
      : PhaseScope(timings, phase), states_(states), marked_objects_(marked_objects) {}
  ~WorkerPhaseScope() { marked_objects_ += states_.MergeInto(timings_, phase_); }

 private:
  States& states_;
  uint64_t& marked_objects_;
};

}  // namespace gcoffload
