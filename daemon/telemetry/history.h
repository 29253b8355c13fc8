// The last cycles of all tenants, refused ones too. Readers hold the lock only to copy pointers.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "gcoffload/v1/admin.pb.h"
#include "shm/deadline.h"

namespace gcoffload::daemon {

class History {
 public:
  using Record = std::shared_ptr<const v1::CycleRecord>;

  explicit History(size_t capacity) : capacity_(capacity) {}

  // Gives the record its sequence number.
  Record Add(v1::CycleRecord record);

  // Those after `sequence`. If there are none, waits this long for one.
  std::vector<Record> After(uint64_t sequence, Clock::duration patience = {}) const;

  uint64_t last_sequence() const;
  // Those that were not refused.
  uint64_t cycles() const;
  double mean_batch_size() const;

 private:
  const size_t capacity_;
  mutable std::mutex mutex_;
  mutable std::condition_variable added_;
  std::deque<Record> records_;
  uint64_t last_sequence_ = 0;
  uint64_t cycles_ = 0;
  uint64_t marked_cycles_ = 0;
  uint64_t batch_sizes_ = 0;
};

}  // namespace gcoffload::daemon
