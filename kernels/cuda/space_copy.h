// One space's bytes on the device. A bit for each unit says that the device has what the VM has,
// and another that a kernel may read it; the difference is what must be uploaded. A unit becomes
// current only as it is sent, so an upload can be cut short anywhere.
#pragma once

#include "kernels/cuda/link.h"
#include "kernels/cuda/pinned_range.h"
#include "kernels/cuda/sparse_buffer.h"
#include "kernels/cuda/write_log.h"

namespace gcoffload::cuda {

class SpaceCopy {
 public:
  SpaceCopy(DevicePool& pool, RetiredPins& retired, const Tuning& tuning, const SpaceImage& image)
      : device_(pool.device),
        tuning_(tuning),
        id_(image.space.id),
        host_(image.data),
        size_(image.space.size),
        bytes_(pool),
        pins_(pool, retired, HostMemory::kTenantsReadOnly) {}

  bool IsOf(const SpaceImage& image) const {
    return id_ == image.space.id && host_ == image.data && size_ == image.space.size;
  }
  bool resident() const { return tracks_writes_ && bytes_.get() != nullptr; }
  std::byte* data() const { return bytes_.get(); }
  PinnedRange& pins() { return pins_; }
  bool DropSpare() { return bytes_.DropSpare(); }

  // At the start of a cycle.
  Status Plan(const HeapView& heap, const SpaceView& space, const SpaceImage& image);
  void Invalidate(const SpaceWrites& writes);
  // For committed slots of a block space that are to be read, whatever their blocks' classes.
  void Require(const HeapView& heap, const SpaceView& space, Bounds bytes);

  bool complete() const { return next_group_ == chunks_.size() * kGroupsInChunk; }
  Status UploadSome(Link& link);

 private:
  struct Chunk {
    format::Chunk described{};
    UnitSet current{};
    UnitSet needed{};
  };

  void PlanChunk(const HeapView& heap, const SpaceView& space, uint64_t number,
                 const format::Chunk& now);
  void Need(Bounds bytes);
  void Drop(uint64_t group, uint64_t units);
  uint64_t UploadRun(Link& link, Chunk& chunk, uint64_t group);

  Device& device_;
  const Tuning& tuning_;
  const uint64_t id_;
  const std::byte* const host_;
  const uint64_t size_;
  bool tracks_writes_ = false;
  SparseBuffer bytes_;
  PinnedRange pins_;
  std::vector<std::unique_ptr<Chunk>> chunks_;  // null if uncommitted
  uint64_t next_group_ = 0;                     // none before it has a unit to upload
};

}  // namespace gcoffload::cuda
