// Threads that fill the staging buffer together. One copies at a fraction of the link's rate.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "shm/deadline.h"

namespace gcoffload::cuda {

// For one thread at a time, which counts as one of them. The others sleep between runs.
class Stagers {
 public:
  using Task = std::function<void(uint32_t share)>;

  explicit Stagers(uint32_t threads);
  ~Stagers();

  uint32_t threads() const { return static_cast<uint32_t>(helpers_.size()) + 1; }
  // Has each of 1 to threads() shares done by a thread of its own. Returns the CPU time of the
  // threads other than the caller.
  Clock::duration Run(uint32_t shares, const Task& task);

 private:
  void Help(uint32_t share);

  std::mutex mutex_;
  std::condition_variable begun_;
  std::condition_variable ended_;
  const Task* task_ = nullptr;
  uint64_t undone_ = 0;  // a bit for each share
  Clock::duration spent_{};
  bool stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace gcoffload::cuda
