// A tenant's marks on the device. They stay there for the whole cycle, and only the sheets that one
// side has changed cross to the other: kernels write them straight into the daemon's bitmaps and
// into the exchange segment, where those are pinned.
#pragma once

#include <deque>

#include "kernels/cuda/link.h"
#include "kernels/cuda/pinned_range.h"
#include "kernels/cuda/sparse_buffer.h"
#include "kernels/cycle/engine.h"

namespace gcoffload::cuda {

class MarkCopy {
 public:
  MarkCopy(DevicePool& pool, RetiredPins& retired, Link& link, const Tuning& tuning)
      : pool_(pool), retired_(retired), link_(link), tuning_(tuning) {}

  // At the start of a cycle, when the model has no marks.
  Status Plan(const Model& model);

  uint64_t* marks(size_t space) const { return spaces_[space].remote; }
  Counter* changed_sheets(size_t space) const {
    return changed_.get<Counter>() + spaces_[space].first_chunk;
  }
  // With a census: words from each bitmap to a second one, of the marks that are not to be counted.
  ptrdiff_t counted() const { return counted_; }

  void Send(const Model& model, const SheetSet& sheets);

  // Learns which sheets the kernels have changed.
  Status FetchChanges();
  std::span<const format::ChunkSheets> changes() const { return changes_; }
  // Brings those sheets into the model's marks and the job's changes, and if `last`, publishes the
  // closure's. A failure leaves the marks partly written.
  Status Return(Job& job, bool last);

  bool PinOne();
  void RetirePins();
  bool DropSpare() { return bitmaps_.DropSpare(); }
  void Evict();

 private:
  struct Space {
    Space(DevicePool& pool, RetiredPins& retired)
        : own(pool, retired, HostMemory::kOwn),
          published(pool, retired, HostMemory::kTenantsWritable) {}

    PinnedRange own;
    PinnedRange published;
    uint64_t* remote = nullptr;
    uint64_t first_chunk = 0;
    uint64_t chunks = 0;
    uint64_t bytes = 0;
  };

  Status PlanBitmaps(const Model& model);
  void PlanPins(Space& space, const SpaceImage& image) const;
  template <typename Units, typename Rest>
  void ForEachPart(const Model& model, const format::ChunkSheets& chunk, Units units, Rest rest);
  void FetchInto(uint64_t* host, const PinnedRange& pins, const Model& model,
                 const format::ChunkSheets& chunk);
  bool CanPublish(const Job& job) const;

  DevicePool& pool_;
  RetiredPins& retired_;
  Link& link_;
  const Tuning& tuning_;
  SparseBuffer bitmaps_{pool_};
  std::deque<Space> spaces_;
  ptrdiff_t counted_ = 0;
  DeviceBuffer changed_{pool_};
  std::vector<uint64_t> fetched_;  // a copy of `changed_`
  std::vector<format::ChunkSheets> changes_;
};

}  // namespace gcoffload::cuda
