// A tenant's mark bitmaps in the daemon's own memory, where the tenant cannot undo a mark and loop
// a closure. They are zero when a cycle begins: what the last one set is cleared after its pause.
#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "kernels/cycle/engine.h"
#include "shm/pages.h"

namespace gcoffload::daemon {

class TenantMarks {
 public:
  explicit TenantMarks(Tracer& tracer) : tracer_(tracer) {}
  TenantMarks(const TenantMarks&) = delete;
  TenantMarks& operator=(const TenantMarks&) = delete;
  ~TenantMarks();

  // Begins a cycle: gives each space a clear bitmap. The spaces must stay as they are until it
  // ends.
  Status Provide(std::span<SpaceImage> spaces, const JobControl& control);

  // The same spaces, which may have grown, keep their marks.
  Status Extend(std::span<SpaceImage> spaces);
  // Every sheet that has a mark, between closures.
  const SheetSet& used() const { return used_; }

  // Adds what the tenant has put in the published marks of the spaces in this mask.
  Status AddPresets(uint32_t spaces, MarkChanges& changes, const JobControl& control);

  // The ranges may lie in the tenant's memory.
  Status AddPresets(std::span<const AddressRange> ranges, MarkChanges& changes,
                    const JobControl& control);

  // Between these two, any mark may be set without a record.
  void BeginClosure() { in_closure_ = true; }
  void EndClosure(std::span<const format::ChunkSheets> changed);

  // Ends the cycle. Returns the clearing, for any thread to run at any time, or never.
  std::function<void()> Retire();

 private:
  struct Leftovers {
    // False once there are none.
    bool ClearOne();

    std::mutex mutex;
    std::vector<std::span<uint64_t>> words;
  };

  Status Fit(const SpaceImage& image, Pages& bitmap);

  Tracer& tracer_;
  std::array<Pages, format::kMaxSpaces> bitmaps_;
  std::vector<SpaceImage> spaces_;  // a copy, as a new description may turn out bad
  SheetSet used_;
  bool in_closure_ = false;
  const std::shared_ptr<Leftovers> leftovers_ = std::make_shared<Leftovers>();
};

}  // namespace gcoffload::daemon
