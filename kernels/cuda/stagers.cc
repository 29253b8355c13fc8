#include "kernels/cuda/stagers.h"

#include <pthread.h>

#include <ctime>
#include <utility>

#include "kernels/model/bits.h"

namespace gcoffload::cuda {

Stagers::Stagers(uint32_t threads) {
  for (uint32_t share = 1; share < threads; ++share) {
    helpers_.emplace_back([this, share] { Help(share); });
    pthread_setname_np(helpers_.back().native_handle(), "gpu-staging");
  }
}

Stagers::~Stagers() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  begun_.notify_all();
}

Clock::duration Stagers::Run(uint32_t shares, const Task& task) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  undone_ = LowBits(shares) & ~uint64_t{1};
  lock.unlock();
  if (shares > 1) begun_.notify_all();
  task(0);
  lock.lock();
  ended_.wait(lock, [&] { return undone_ == 0; });
  return std::exchange(spent_, {});
}

void Stagers::Help(uint32_t share) {
  const uint64_t own = uint64_t{1} << share;
  std::unique_lock lock(mutex_);
  for (;;) {
    begun_.wait(lock, [&] { return stopping_ || (undone_ & own) != 0; });
    if (stopping_) return;
    lock.unlock();
    const Clock::duration before = CpuTime();
    (*task_)(share);
    const Clock::duration spent = CpuTime() - before;
    lock.lock();
    spent_ += spent;
    undone_ &= ~own;
    if (undone_ == 0) ended_.notify_one();
  }
}

}  // namespace gcoffload::cuda
