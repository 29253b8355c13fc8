// Shares a fixed number of workers between tasks.
//
// Pauses go before all. Next are the tasks in the background whose deadlines leave no room, the
// earliest due first. The rest take turns, but of those that have a deadline only the earliest due
// does, and any that has not had its first slice. Those are also patient: while the host is
// crowded, no worker stays at them.
//
// A new task goes to the front of the line and makes the busy workers look up, so a small closure
// never waits for a large one of its rank to end; after that, a worker looks up when its slice is
// over. The gang's lock is taken only to come to a task, to leave it, and to wake a sleeper: a
// worker that runs dry waits for more inside its task. Workers may come late or one after another,
// as threads that a VM lends do.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <mutex>

#include "kernels/cpu/crowding.h"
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
    // The same, as in Job. Otherwise it is a pause.
    void SetUrgency(bool in_background, Deadline due, Forecast* forecast) {
      in_background_ = in_background;
      due_ = due;
      forecast_ = in_background ? forecast : nullptr;
    }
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
    bool CanUseWorker() const { return !full_ && WantsWorker(); }
    bool patient() const { return patient_.load(std::memory_order_relaxed); }

    bool in_background_ = false;
    Deadline due_ = Deadline::max();
    Forecast* forecast_ = nullptr;  // null unless it is in the background and has a deadline

    // Under the gang's lock:
    uint32_t present_ = 0;  // workers inside Work, or waiting to go in again
    uint32_t most_present_ = UINT32_MAX;
    uint32_t batch_size_ = 0;  // 0 until a worker has come
    Clock::time_point started_at_;
    Clock::duration served_{};
    std::condition_variable ended_;

    alignas(64) std::atomic<uint32_t> holders_ = 0;
    alignas(64) std::atomic<bool> finished_ = false;
    std::atomic<uint32_t> waiting_ = 0;  // a hint, so relaxed
    std::atomic<bool> full_ = false;     // the same: no other worker may come
    std::atomic<bool> patient_ = false;  // the same; written under the lock
  };

  // A worker's stay in a task.
  struct Turn {
    Clock::time_point start;
    uint64_t arrivals;
    Clock::time_point looked_around;
  };

  // With a lender, the gang has no threads but those, and one task at a time. Without `crowding`,
  // no task is patient.
  explicit Gang(uint32_t workers, Lender lender = {}, const Crowding* crowding = nullptr)
      : workers_(workers), lender_(lender), crowding_(crowding) {}
  uint32_t workers() const { return workers_; }

  // Returns once the task has finished. It starts with this many offers. While no worker is at it
  // and other tasks advance, or the gang gives way to the host, that counts as its progress.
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
    return {now, arrivals_.load(std::memory_order_relaxed), now};
  }
  bool ShouldYield(const Task& task, Turn& turn, Clock::time_point now) const;
  bool HasIdleWorker(const Task& task) const {
    return HasSleeperFor(task) || CanTakeWorkerFor(task) ||
           task.waiting_.load(std::memory_order_relaxed) != 0;
  }
  // After each piece of work. If the task has offers, wakes a sleeper, or for a pause, calls a
  // worker from the background.
  void NoteAdvance(const Task& task, Clock::time_point now);

 private:
  bool HasSleeper() const { return sleepers_.load(std::memory_order_relaxed) != 0; }
  bool HasSleeperFor(const Task& task) const {
    return HasSleeper() && !task.full_.load(std::memory_order_relaxed) &&
           !(task.patient() && giving_way_.load(std::memory_order_relaxed));
  }
  bool CanTakeWorkerFor(const Task& task) const {
    return !task.in_background_ && background_workers_.load(std::memory_order_relaxed) != 0 &&
           !task.full_.load(std::memory_order_relaxed);
  }
  void WorkOnTasks(uint32_t worker, bool until_empty);
  void StayAt(Task& task, uint32_t worker) const;
  Deadline LatestPressingDue(Clock::time_point now) const;
  Task* Choose(Clock::time_point now, Deadline pressing, bool crowded);
  // Null if there is nothing to do, or with `held_back`, nothing that cannot wait for a free core.
  Task* Join(Clock::time_point now, bool& held_back);
  void Leave(Task& task);
  void Sleep(std::unique_lock<std::mutex>& lock, bool held_back);

  const uint32_t workers_;
  const Lender lender_;
  const Crowding* const crowding_;
  std::mutex mutex_;
  std::condition_variable wake_;
  boost::intrusive::list<Task> line_;
  uint32_t started_tasks_ = 0;
  Clock::time_point patient_work_at_;  // when a patient task last had a worker, or none was waiting
  bool dismissed_ = false;
  uint64_t news_ = 0;  // changes whenever a sleeper should look again
  // Written under the lock, and read without it too.
  alignas(64) std::atomic<uint32_t> sleepers_ = 0;
  std::atomic<uint32_t> background_workers_ = 0;
  std::atomic<size_t> task_count_ = 0;
  std::atomic<uint64_t> arrivals_ = 0;
  std::atomic<bool> waking_ = false;      // a sleeper has been called and is not up yet
  std::atomic<bool> giving_way_ = false;  // a sleeper will soon look at the host again
  mutable std::atomic<bool> pause_calls_ =
      false;               // for one worker; a hint, written without the lock
  uint64_t progress_ = 0;  // for JobControl::Advance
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
