// The segments that a tenant has handed over.
#pragma once

#include <map>
#include <mutex>

#include "daemon/config/options.h"
#include "daemon/tenant/tenant_segment.h"
#include "shm/hand_over.h"

namespace gcoffload::daemon {

struct Segments {
  std::map<uint32_t, std::shared_ptr<TenantSegment>> heaps;
  std::shared_ptr<TenantSegment> tables;
  std::shared_ptr<TenantSegment> exchange;

  // The exchange segment's, or null.
  format::ExchangeHeader* header() const;
};

// Thread-safe, and never waits for a cycle.
class AttachedSegments {
 public:
  AttachedSegments(const Limits& limits, std::shared_ptr<Alarm> alarm,
                   std::shared_ptr<MappedBytes> mapped)
      : limits_(limits), alarm_(std::move(alarm)), mapped_(std::move(mapped)) {}

  Status Attach(uint32_t number, hand_over::Role role, Descriptor descriptor);
  // Hands back the segment, since unmapping it can take long. An open cycle keeps its own hold.
  Status Detach(uint32_t number, std::shared_ptr<TenantSegment>& detached);

  struct Snapshot {
    Segments segments;
    bool any_detached;  // since the last one
  };
  Snapshot TakeSnapshot();

 private:
  const Limits& limits_;
  const std::shared_ptr<Alarm> alarm_;
  const std::shared_ptr<MappedBytes> mapped_;

  std::mutex mutex_;
  Segments segments_;
  std::map<uint32_t, hand_over::Role> roles_;
  bool any_detached_ = false;
};

}  // namespace gcoffload::daemon
