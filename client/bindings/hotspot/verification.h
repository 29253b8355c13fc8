// Compares the daemon's marks with HotSpot's own marking, in the pause in which marking has ended.
//
// HotSpot scans every object that the daemon scanned for it. If no mark was lost, that marks
// nothing new. What it does mark is counted, and stays marked, so the program comes to no harm.
// Each region's live bytes are added up from its objects, and compared with the daemon's census.
#pragma once

#include "client/bindings/hotspot/offload.h"

namespace gcoffload::hotspot {

class Verification {
 public:
  Verification(const Scene& scene, Offload& offload, const Terminator& terminator)
      : scene_(scene), offload_(offload), terminator_(terminator), barrier_(terminator.workers()) {}

  // Each of the terminator's workers calls this when it has left the marking loop.
  void Run(uint32_t worker, const Collector::Work& work) noexcept;

 private:
  bool Begin();
  void Rescan(Address object, Closure& closure) const;
  void Rescan(const Region& region, Closure& closure) const;
  void Count() const;

  const Scene& scene_;
  Offload& offload_;
  const Terminator terminator_;
  std::barrier<> barrier_;

  bool begun_ = false;
  std::vector<Region> regions_;
  SharedList<Region> unscanned_;
  std::vector<uint64_t> marks_before_;
};

}  // namespace gcoffload::hotspot
