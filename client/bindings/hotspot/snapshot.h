// Keeps a concurrent closure to the objects that existed when marking began.
//
// Those stay where they are until it ends, and the rest are preset, so the daemon never reads one
// that is half built or moving. The exception is G1's eager reclaim: a young pause frees a dead
// humongous array of primitives, and the daemon may then find something else at its address. What
// that closure marked is believed only if the daemon cannot have taken anything there for a
// reference.
#pragma once

#include "client/bindings/hotspot/import.h"

namespace gcoffload::hotspot {

class Snapshot {
 public:
  // With safepoints held off.
  Snapshot(Scene& scene, const DaemonCycle& cycle);

  // Before each closure.
  void Preset(DaemonCycle& cycle);
  // After each, with safepoints held off. Throws Fallback if its marks cannot be trusted.
  void Check(const Marked& marked, const Import& import);

 private:
  struct LoneArray {
    size_t region;
    uint64_t bytes;
  };

  bool WasReadHarmlessly(size_t region, const Marked& marked) const;

  Scene& scene_;
  std::vector<LoneArray> harmless_;
  std::vector<Extent> to_preset_;
};

}  // namespace gcoffload::hotspot
