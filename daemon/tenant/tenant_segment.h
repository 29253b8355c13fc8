// A tenant's segment, mapped in the daemon.
//
// Its owner can shrink it at any moment, and whichever thread then reads it gets SIGBUS. The
// handler puts zero pages in the segment's place, so that the thread goes on harmlessly, and raises
// the tenant's alarm. All that was computed from the segment is then void.
//
// The handler cannot fail, even where the kernel never overcommits, as it asks for nothing that is
// charged in advance: read-only pages, or in place of a writable segment, a spare memfd.
#pragma once

#include <atomic>
#include <memory>

#include "shm/segment.h"

namespace gcoffload::daemon {

struct Alarm {
  std::atomic<bool> stop = false;  // cancels the tenant's job
  std::atomic<bool> bus_error = false;
};

// Address space that one user's segments take together.
using MappedBytes = std::atomic<uint64_t>;

class TenantSegment {
 public:
  TenantSegment(Descriptor descriptor, std::shared_ptr<Alarm> alarm,
                std::shared_ptr<MappedBytes> mapped)
      : descriptor_(std::move(descriptor)), alarm_(std::move(alarm)), mapped_(std::move(mapped)) {}
  TenantSegment(const TenantSegment&) = delete;
  TenantSegment& operator=(const TenantSegment&) = delete;
  ~TenantSegment();

  Status Map(Mapping::Access access, uint64_t mapped_limit);
  const Mapping& mapping() const { return mapping_; }

  // Touching a hole allocates a page at the daemon's expense, so a tenant may not name much more of
  // a segment than it has paid for.
  Status CheckBacked(const char* what, uint64_t bytes) const;

 private:
  Status MapSpare(uint64_t size);

  const Descriptor descriptor_;
  const std::shared_ptr<Alarm> alarm_;
  const std::shared_ptr<MappedBytes> mapped_;
  Mapping mapping_;
  Mapping spare_;  // the first page of that memfd, which stands for all of it
  struct Guard* guard_ = nullptr;
};

}  // namespace gcoffload::daemon
