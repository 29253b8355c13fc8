#include "daemon/tenant/cleaner.h"

namespace gcoffload::daemon {

void Cleaner::Add(std::function<void()> chore) {
  const std::lock_guard lock(mutex_);
  chores_.push_back(std::move(chore));
  added_.notify_one();
}

void Cleaner::Serve(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!added_.wait(lock, stop, [&] { return !chores_.empty(); })) return;
    const std::function<void()> chore = std::move(chores_.front());
    chores_.pop_front();
    lock.unlock();
    chore();
  }
}

}  // namespace gcoffload::daemon
