// Compares the daemon's marks with HotSpot's own marking, in the pause in which marking has ended.
//
// HotSpot scans every object that the daemon scanned for it. If no mark was lost, that marks
// nothing new. What it does mark is counted, and stays marked, so the program comes to no harm.
#pragma once

#include "client/bindings/common/tally.h"
#include "client/bindings/hotspot/offload.h"

namespace gcoffload::hotspot {

class Verification {
 public:
  Verification(const Scene& scene, Offload& offload, const Terminator& terminator,
               binding::Tally& tally)
      : scene_(scene),
        offload_(offload),
        terminator_(terminator),
        tally_(tally),
        barrier_(terminator.workers()) {}

  // Each of the terminator's workers calls this when it has left the marking loop.
  void Run(uint32_t worker, const Collector::Work& work) noexcept;

 private:
  bool Begin();
  void Rescan(const Region& region, Closure& closure) const;
  void Count() const;

  const Scene& scene_;
  Offload& offload_;
  const Terminator terminator_;
  binding::Tally& tally_;
  std::barrier<> barrier_;

  bool begun_ = false;
  std::vector<Region> regions_;
  SharedList<Region> unscanned_;
  std::vector<uint64_t> marks_before_;
};

}  // namespace gcoffload::hotspot
