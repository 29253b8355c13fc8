// Shares a fixed number of workers between tasks.
//
// Tasks take turns. A new one goes to the front of the line and makes the busy workers look up, so
// a small closure never waits for a large one to end; after that, a worker moves on when its slice
// is over and another task has work that nobody is doing. The gang's lock is taken only to come to
// a task, to leave it, and to wake a sleeper: a worker that runs dry waits for more inside its
// task. Workers may come late or one after another, as threads that a VM lends do.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <mutex>

#include "kernels/cycle/job_control.h"

namespace gcoffload {

// Runs task(argument, w) for each w below `workers` on threads of its own, and then returns.
struct Lender {
  void (*run)(void* context, uint32_t workers, void (*task)(void*, uint32_t), void* argument);
  void* context;
};

class Gang {
 public:
  class Task : public boost::intrusive::list_base_hook<> {
   public:
    // Does what work it can find, and returns when there is none or ShouldYield says so.
    virtual void Work(uint32_t worker) = 0;

    // Before it runs.
    void LimitWorkers(uint32_t most) { most_present_ = most; }
    uint32_t batch_size() const { return batch_size_; }
    Clock::time_point started_at() const { return started_at_; }

    // Termination. `holders_` counts the places where the task's work can be: workers inside Work,
    // and offers, which are work put where others can take it. Once the task runs, only a worker
    // inside can add an offer or take one. So a worker that sees itself as the only holder has all
    // of the work, and keeps it until it makes an offer. If it has none, the task is dry, and that
    // worker can refill it or Finish. If the last two workers come out together, each having seen
    // the other, the count is 0 and one of them goes back in to decide.
    //
    // Every change releases and Alone acquires, so a worker that is alone has seen all that the
    // others did. This is also what lets it mark without atomic instructions.
    bool Alone() const { return holders_.load(std::memory_order_acquire) == kWorker; }
    void AddOffer() { holders_.fetch_add(kOffer, std::memory_order_acq_rel); }
    void RemoveOffer() { holders_.fetch_sub(kOffer, std::memory_order_acq_rel); }
    bool HasOffers() const { return holders_.load(std::memory_order_acquire) >= kOffer; }

    // The task ends when the workers at it have noticed and left, and the gang's lock then orders
    // their writes before the owner's reads; so relaxed is enough.
    void Finish() { finished_.store(true, std::memory_order_relaxed); }
    bool finished() const { return finished_.load(std::memory_order_relaxed); }

   protected:
    ~Task() = default;

   private:
    friend class Gang;
    static constexpr uint32_t kWorker = 1;
    static constexpr uint32_t kOffer = 1 << 16;

    static bool WantsWorker(uint32_t holders) { return holders == 0 || holders >= kOffer; }
    bool WantsWorker() const {
      return !finished() && WantsWorker(holders_.load(std::memory_order_acquire));
    }
    bool TryEnter();

    // Under the gang's lock:
    uint32_t present_ = 0;  // workers inside Work, or waiting to go in again
    uint32_t most_present_ = UINT32_MAX;
    uint32_t batch_size_ = 0;  // 0 until a worker has come
    Clock::time_point started_at_;
    std::condition_variable ended_;

    alignas(64) std::atomic<uint32_t> holders_ = 0;
    alignas(64) std::atomic<bool> finished_ = false;
    std::atomic<uint32_t> waiting_ = 0;  // a hint, so relaxed
    std::atomic<bool> full_ = false;     // the same: no other worker may come
  };

  // A worker's stay in a task.
  struct Turn {
    Clock::time_point start;
    uint64_t arrivals;
  };

  // With a lender, the gang has no threads but those, and one task at a time.
  explicit Gang(uint32_t workers, Lender lender = {}) : workers_(workers), lender_(lender) {}
  uint32_t workers() const { return workers_; }

  // Returns once the task has finished. It starts with this many offers. While no worker is at it
  // and other tasks advance, that counts as its progress.
  void Run(Task& task, uint32_t offers, const JobControl& control);

  // Calls work(i) for each i below `count`, on as many workers as are free if `in_parallel`.
  template <typename Piece>
  void ForEach(size_t count, bool in_parallel, const JobControl& control, Piece work);

  // For a gang without a lender. Each thread has a number of its own, and returns after Dismiss.
  void Serve(uint32_t worker) { WorkOnTasks(worker, false); }
  void Dismiss();

  // For workers inside a task. These are hints, so the loads are relaxed; their words change only
  // when a worker or a task comes or goes, or once in a millisecond.
  Turn BeginTurn(Clock::time_point now) const {
    return {now, arrivals_.load(std::memory_order_relaxed)};
  }
  bool ShouldYield(const Turn& turn, Clock::time_point now) const;
  bool HasIdleWorker(const Task& task) const {
    return HasSleeperFor(task) || task.waiting_.load(std::memory_order_relaxed) != 0;
  }
  // After each piece of work. Wakes a sleeper if the task has offers.
  void NoteAdvance(const Task& task, Clock::time_point now);

 private:
  bool HasSleeper() const { return sleepers_.load(std::memory_order_relaxed) != 0; }
  bool HasSleeperFor(const Task& task) const {
    return HasSleeper() && !task.full_.load(std::memory_order_relaxed);
  }
  void WorkOnTasks(uint32_t worker, bool until_empty);
  void StayAt(Task& task, uint32_t worker) const;
  Task* Join();
  void Leave(Task& task);
  void Sleep(std::unique_lock<std::mutex>& lock);

  const uint32_t workers_;
  const Lender lender_;
  std::mutex mutex_;
  std::condition_variable wake_;
  boost::intrusive::list<Task> line_;
  uint32_t started_tasks_ = 0;
  bool dismissed_ = false;
  uint64_t news_ = 0;  // changes whenever a sleeper should look again
  // Written under the lock, and read without it too.
  alignas(64) std::atomic<uint32_t> sleepers_ = 0;
  std::atomic<size_t> task_count_ = 0;
  std::atomic<uint64_t> arrivals_ = 0;
  std::atomic<bool> waking_ = false;  // a sleeper has been called and is not up yet
  uint64_t progress_ = 0;             // for JobControl::Advance
};

template <typename Piece>
void Gang::ForEach(size_t count, bool in_parallel, const JobControl& control, Piece work) {
  // The pieces not yet taken are its one offer. Relaxed: the counter only deals them out.
  struct Pieces final : Task {
    Pieces(Gang& of, size_t pieces, const JobControl& bounds, Piece& each)
        : gang(of), count(pieces), control(bounds), run(each) {}

    void Work(uint32_t /*worker*/) override {
      for (size_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
        if (i + 1 == count) Finish();
        run(i);
        const Clock::time_point now = Clock::now();
        control.ShowProgress(now);
        gang.NoteAdvance(*this, now);
      }
    }

    Gang& gang;
    const size_t count;
    const JobControl& control;
    Piece& run;
    std::atomic<size_t> next = 0;
  };
  if (in_parallel && workers_ > 1 && count > 1) {
    Pieces pieces(*this, count, control, work);
    return Run(pieces, 1, control);
  }
  for (size_t i = 0; i < count; ++i) {
    work(i);
    control.ShowProgress(Clock::now());
  }
}

}  // namespace gcoffload
