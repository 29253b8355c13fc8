#include "daemon/telemetry/history.h"

namespace gcoffload::daemon {

History::Record History::Add(v1::CycleRecord record) {
  const auto added = std::make_shared<v1::CycleRecord>(std::move(record));
  const std::lock_guard lock(mutex_);
  added->set_sequence(++last_sequence_);
  cycles_ += added->refusal().empty() ? 1 : 0;
  marked_cycles_ += added->report().batch_size() != 0 ? 1 : 0;
  batch_sizes_ += added->report().batch_size();
  if (records_.size() == capacity_) records_.pop_front();
  records_.push_back(added);
  added_.notify_all();
  return added;
}

std::vector<History::Record> History::After(uint64_t sequence, Clock::duration patience) const {
  std::unique_lock lock(mutex_);
  added_.wait_for(lock, patience, [&] { return last_sequence_ > sequence; });
  const uint64_t count = std::min<uint64_t>(last_sequence_ - sequence, records_.size());
  return {records_.end() - static_cast<ptrdiff_t>(count), records_.end()};
}

uint64_t History::last_sequence() const {
  const std::lock_guard lock(mutex_);
  return last_sequence_;
}

uint64_t History::cycles() const {
  const std::lock_guard lock(mutex_);
  return cycles_;
}

double History::mean_batch_size() const {
  const std::lock_guard lock(mutex_);
  return static_cast<double>(batch_sizes_) / static_cast<double>(std::max(marked_cycles_, 1UL));
}

}  // namespace gcoffload::daemon
