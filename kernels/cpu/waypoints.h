// A scattered list defeats prefetching, as each node's address comes from the one before. But a
// long-lived list was seen in the last cycle. Every 64th node of a narrow stretch is remembered,
// and next time scouts walk ahead from many of those at once, so that their cache misses overlap.
// Scouts only prefetch: a stale waypoint costs time and cannot change a mark.
#pragma once

#include <span>

#include "shm/address_map.h"

namespace gcoffload {

struct Waypoint {
  VmAddress object;
  int64_t link;  // the offset of the slot that led here, which likely leads on as well
};

// One thread at a time.
class Waypoints {
 public:
  static constexpr uint32_t kSpacing = 64;
  static constexpr size_t kScouts = 32;

  // For each object of a narrow stretch. Returns the waypoints to send scouts from now.
  std::span<const Waypoint> Visit(VmAddress object, int64_t link) {
    if (--until_next_ == 0) Record({object, link});
    if (old_.empty()) return {};
    // One of the next few, since some will have been unlinked.
    if (object != expected_[0] && object != expected_[1] && object != expected_[2] &&
        ++since_seen_ < kLostAfter) {
      return {};
    }
    return Locate(object);
  }

  void EndCycle();

 private:
  static constexpr uint32_t kLostAfter = 8 * kSpacing;

  void Record(const Waypoint& waypoint);
  std::span<const Waypoint> Locate(VmAddress object);

  uint32_t until_next_ = kSpacing;
  uint32_t since_seen_ = kLostAfter;
  VmAddress expected_[3] = {};
  VmAddress last_recorded_{};
  size_t passed_ = 0;   // old waypoints behind the marker
  size_t scouted_ = 0;  // and behind the scouts
  PageVector<Waypoint> old_;
  PageVector<Waypoint> new_;
  AddressMap places_;  // in `old_`, plus 1; made when the marker first loses its way
};

}  // namespace gcoffload
