// What the workers of one run of a HotSpot task need to act together.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace gcoffload::hotspot {

// Gives the workers one `Shared`, which the first to arrive makes and the last to leave ends. Its
// `workers` says how many to expect, or is zero if that is unknown.
template <typename Shared>
class Gathering {
 public:
  template <typename Make, typename Each, typename End>
  void Attend(Make make, Each each, End end) {
    std::unique_lock lock(mutex_);
    if (!shared_) make(shared_.emplace());
    ++arrived_;
    ++present_;
    lock.unlock();
    each(*shared_);
    lock.lock();
    if (--present_ != 0 || arrived_ < shared_->workers) return;
    end(*shared_);
    shared_.reset();
    arrived_ = 0;
  }

 private:
  std::mutex mutex_;
  std::optional<Shared> shared_;
  uint32_t arrived_ = 0;
  uint32_t present_ = 0;
};

// A list whose items workers claim a few at a time. Fill it while none does.
template <typename T>
class SharedList {
 public:
  std::vector<T>& Restart() {
    next_ = 0;
    items_.clear();
    return items_;
  }

  // Empty when all have been claimed. Relaxed: a barrier has published the items.
  std::span<T> Claim(size_t most) {
    const size_t first = std::min(next_.fetch_add(most, std::memory_order_relaxed), items_.size());
    return std::span(items_).subspan(first, std::min(most, items_.size() - first));
  }

 private:
  std::vector<T> items_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace gcoffload::hotspot
