// Runs chores one after another on a thread of its own. Unmapping a large heap takes long enough to
// stall other tenants. A chore must wait for no tenant, or it would hold up all that follow.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace gcoffload::daemon {

class Cleaner {
 public:
  // From any thread, and from a chore. Those still waiting at the destructor are run.
  void Add(std::function<void()> chore);

 private:
  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> chores_;
  std::jthread thread_{[this](const std::stop_token& stop) { Serve(stop); }};
};

}  // namespace gcoffload::daemon
