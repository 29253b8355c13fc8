// The first sticky error on any of the process's devices. NVIDIA's driver_types.h says of one that
// "any further CUDA work will return the same error", until the process is started again.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "shm/status.h"

namespace gcoffload::cuda {

// Thread-safe.
class StickyError {
 public:
  // `on_first` is called once, on the thread of the device that failed.
  explicit StickyError(std::function<void()> on_first) : on_first_(std::move(on_first)) {}

  void Set(const Status& why) {
    std::call_once(once_, [&] {
      why_ = {Code::kInternal, "%s", why.message()};
      happened_.store(true, std::memory_order_release);  // publishes `why_`
      on_first_();
    });
  }

  bool happened() const { return happened_.load(std::memory_order_acquire); }
  Status status() const { return happened() ? why_ : Status(); }

 private:
  const std::function<void()> on_first_;
  std::once_flag once_;
  Status why_;
  std::atomic<bool> happened_ = false;
};

}  // namespace gcoffload::cuda
