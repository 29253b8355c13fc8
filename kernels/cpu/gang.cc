#include "kernels/cpu/gang.h"

#include <functional>
#include <thread>
#include <utility>

namespace gcoffload {
namespace {

using namespace std::chrono_literals;

// Long enough that refilling the caches after a switch costs a few percent.
constexpr Clock::duration kSlice = 8ms;

// A few times what it takes to sleep and be woken. Busy workers offer work more often than this.
constexpr Clock::duration kSpin = 200us;

// Well within any VM's patience.
constexpr Clock::duration kQueueCheck = 4ms;

// How long a patient task may keep another thread from its core. A look costs some microseconds.
constexpr Clock::duration kLookAround = 500us;
// How long a core that has come free may go unused.
constexpr Clock::duration kNap = 2ms;
// A host that has had no core free for this long is saturated, and waiting gains nothing.
constexpr Clock::duration kStarved = 250ms;
// Work may take this many times its forecast, as its workers may have to share their cores.
constexpr int kForecastMargin = 2;

}  // namespace

bool Gang::Task::TryEnter() {
  uint32_t holders = holders_.load(std::memory_order_relaxed);
  while (WantsWorker(holders)) {
    if (holders_.compare_exchange_weak(holders, holders + kWorker, std::memory_order_acq_rel,
                                       std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

void Gang::Run(Task& task, uint32_t offers, const JobControl& control) {
  std::unique_lock lock(mutex_);
  task.holders_ = offers * Task::kOffer;
  task.finished_ = false;
  task.batch_size_ = 0;
  task.served_ = {};
  task.patient_ = crowding_ != nullptr && task.forecast_ != nullptr;
  if (std::ranges::none_of(line_, &Task::patient)) patient_work_at_ = Clock::now();
  line_.push_front(task);
  task_count_ = line_.size();
  ++arrivals_;
  ++news_;
  lock.unlock();
  if (lender_.run != nullptr) {
    lender_.run(
        lender_.context, workers_,
        [](void* gang, uint32_t worker) { static_cast<Gang*>(gang)->WorkOnTasks(worker, true); },
        this);
    WorkOnTasks(0, true);  // a lender that ran nothing must not hang the VM
  } else {
    wake_.notify_one();
  }

  lock.lock();
  const std::atomic_ref progress(progress_);
  for (uint64_t seen = progress.load(std::memory_order_relaxed);
       !task.ended_.wait_for(lock, kQueueCheck, [&] { return !task.is_linked(); });) {
    const uint64_t before = std::exchange(seen, progress.load(std::memory_order_relaxed));
    if (seen != before && task.present_ == 0) control.ShowProgress(Clock::now());
  }
}

void Gang::Dismiss() {
  {
    const std::lock_guard lock(mutex_);
    dismissed_ = true;
    ++news_;
  }
  wake_.notify_all();
}

bool Gang::ShouldYield(const Task& task, Turn& turn, Clock::time_point now) const {
  if (task.in_background_ && pause_calls_.load(std::memory_order_relaxed) &&
      pause_calls_.exchange(false, std::memory_order_relaxed)) {
    return true;
  }
  if (task.patient() && now - turn.looked_around > kLookAround) {
    turn.looked_around = now;
    if (crowding_->IsCrowded()) return true;
  }
  return task_count_.load(std::memory_order_relaxed) > 1 && !HasSleeper() &&
         (arrivals_.load(std::memory_order_relaxed) != turn.arrivals || now - turn.start > kSlice);
}

// A call that comes to nothing is made again after the next piece of work, so no race here can keep
// a worker asleep for long, and one call at a time keeps the lock free.
void Gang::NoteAdvance(const Task& task, Clock::time_point now) {
  JobControl::Advance(&progress_, now);
  if (!HasSleeper() && CanTakeWorkerFor(task) && task.HasOffers()) {
    pause_calls_.store(true, std::memory_order_relaxed);
  }
  if (!HasSleeperFor(task) || waking_.load(std::memory_order_relaxed) || !task.HasOffers()) return;
  const std::lock_guard lock(mutex_);
  if (!HasSleeper()) return;
  waking_ = true;
  ++news_;
  // Under the lock, or it could go to a later sleeper, for whom this is no news.
  wake_.notify_one();
}

void Gang::WorkOnTasks(uint32_t worker, bool until_empty) {
  std::unique_lock lock(mutex_);
  bool has_just_worked = false;
  while (!line_.empty() || !(until_empty || dismissed_)) {
    const Clock::time_point start = Clock::now();
    bool held_back = false;
    Task* const task = Join(start, held_back);
    if (std::exchange(has_just_worked, task != nullptr) && task == nullptr && held_back) {
      // Most threads want the core only for microseconds. With a nap for each, one that woke every
      // millisecond would leave the core four fifths idle.
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
      continue;
    }
    if (task == nullptr) {
      Sleep(lock, held_back);
      continue;
    }
    lock.unlock();
    StayAt(*task, worker);
    lock.lock();
    const Clock::time_point end = Clock::now();
    task->served_ += end - start;
    if (task->forecast_ != nullptr) patient_work_at_ = end;
    Leave(*task);
  }
  ++news_;
  wake_.notify_all();
}

// With other tasks in line there is no waiting here: Join finds the one that has work. Nor is a
// patient task worth a core that only waits.
void Gang::StayAt(Task& task, uint32_t worker) const {
  const auto only_task = [&] { return task_count_.load(std::memory_order_relaxed) == 1; };
  for (bool inside = task.TryEnter(); inside;) {
    task.Work(worker);
    task.holders_.fetch_sub(Task::kWorker, std::memory_order_acq_rel);
    inside = false;
    task.waiting_.fetch_add(1, std::memory_order_relaxed);
    for (const Deadline end = Clock::now() + kSpin;
         !task.finished() && !task.patient() && only_task();) {
      inside = task.TryEnter();
      if (inside || Clock::now() > end) break;
      std::this_thread::yield();
    }
    task.waiting_.fetch_sub(1, std::memory_order_relaxed);
  }
}

// A task presses if it, and all that is due before it, would otherwise not be done in time.
Deadline Gang::LatestPressingDue(Clock::time_point now) const {
  Deadline latest = Deadline::min();
  for (const Task& task : line_) {
    if (task.forecast_ == nullptr) continue;
    Clock::duration work{};
    for (const Task& other : line_) {
      if (other.forecast_ != nullptr && other.due_ <= task.due_)
        work += other.forecast_->WorkLeft();
    }
    // For one worker, since a closure may be too narrow for more.
    if (work >= (task.due_ - now) / kForecastMargin) latest = std::max(latest, task.due_);
  }
  return latest;
}

Gang::Task* Gang::Choose(Clock::time_point now, Deadline pressing, bool crowded) {
  Task* earliest = nullptr;
  for (Task& task : line_) {
    if (task.forecast_ == nullptr) continue;
    if (task.due_ <= pressing || now >= task.forecast_->patient_until) task.patient_ = false;
    if (task.CanUseWorker() && (earliest == nullptr || task.due_ < earliest->due_))
      earliest = &task;
  }
  for (Task& task : line_) {
    if (!task.in_background_ && task.CanUseWorker()) return &task;
  }
  if (earliest != nullptr && earliest->due_ <= pressing) return earliest;
  if (earliest != nullptr && crowded && earliest->present_ == 0 &&
      now - patient_work_at_ > kStarved) {
    earliest->patient_ = false;
    earliest->forecast_->patient_until = now;  // or each closure of its cycle would wait as long
  }
  for (Task& task : line_) {
    if (!task.CanUseWorker() || (crowded && task.patient())) continue;
    if (task.forecast_ == nullptr || &task == earliest || task.served_ < kSlice) return &task;
  }
  return nullptr;
}

Gang::Task* Gang::Join(Clock::time_point now, bool& held_back) {
  const auto is_waiting = [](const Task& task) { return task.patient() && task.CanUseWorker(); };
  const bool crowded = std::ranges::any_of(line_, is_waiting) && crowding_->IsCrowded();
  Task* const task = Choose(now, LatestPressingDue(now), crowded);
  held_back = crowded;
  if (task == nullptr) return nullptr;
  line_.splice(line_.end(), line_, line_.iterator_to(*task));
  if (task->in_background_) ++background_workers_;
  task->full_ = ++task->present_ == task->most_present_;
  if (task->batch_size_ == 0) {
    task->started_at_ = Clock::now();
    task->batch_size_ = ++started_tasks_;
    for (Task& other : line_) {
      if (other.batch_size_ != 0) other.batch_size_ = std::max(other.batch_size_, started_tasks_);
    }
  }
  // This worker may have been woken for another task, or have left one with work in it.
  if (HasSleeper() &&
      std::any_of(line_.begin(), line_.iterator_to(*task), std::mem_fn(&Task::CanUseWorker))) {
    ++news_;
    wake_.notify_one();
  }
  return task;
}

void Gang::Leave(Task& task) {
  if (task.in_background_) --background_workers_;
  task.full_ = false;
  if (--task.present_ != 0 || !task.finished()) return;
  line_.erase(line_.iterator_to(task));
  task_count_ = line_.size();
  --started_tasks_;
  task.ended_.notify_one();
}

// One sleeper keeps watch for all while the gang gives way. That it does so shows that the engine
// is not wedged, which is all that the owners of the waiting tasks need to know.
void Gang::Sleep(std::unique_lock<std::mutex>& lock, bool held_back) {
  ++sleepers_;
  const auto has_news = [&, seen = news_] { return news_ != seen; };
  if (held_back && !giving_way_) {
    giving_way_ = true;
    JobControl::Advance(&progress_, Clock::now());
    wake_.wait_for(lock, kNap, has_news);
    giving_way_ = false;
  } else {
    wake_.wait(lock, has_news);
  }
  --sleepers_;
  waking_ = false;
}

}  // namespace gcoffload
