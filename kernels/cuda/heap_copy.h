// A tenant's heap on the device: its spaces, its compiled model and its marks.
#pragma once

#include "kernels/cuda/mark_copy.h"
#include "kernels/cuda/model_copy.h"
#include "kernels/cuda/space_copy.h"

namespace gcoffload::cuda {

enum class Pins { kOfMarks, kAll };

class HeapCopy {
 public:
  HeapCopy(DevicePool& pool, Link& link, const Tuning& tuning)
      : pool_(pool), link_(link), tuning_(tuning) {}

  // At the start of a cycle: allocates, sends the tables, and works out what else to upload.
  Status Plan(const Model& model);
  void Invalidate(const Writes& writes);
  // A root's slots can lie in a block that is not scanned, and so can what another engine has left
  // of them. Fails if they repeat so much that looking at them would keep other tenants waiting.
  Status RequireSlots(const Model& model, const Frontier& frontier);

  bool complete() const { return std::ranges::all_of(spaces_, &SpaceCopy::complete); }
  Status UploadSome();

  bool PinOne();
  bool pinning_unfinished() const;
  void RetirePins(Pins which);
  // Gives back one pin, or one chunk of the device, that is no longer used. False if there is none.
  bool TidyOne();
  void Evict();

  const ModelCopy& model() const { return model_; }
  MarkCopy& marks() { return marks_; }
  bool allocated() const { return model_.allocated(); }
  bool resident() const { return std::ranges::any_of(spaces_, &SpaceCopy::resident); }

 private:
  DevicePool& pool_;
  Link& link_;
  const Tuning& tuning_;
  RetiredPins retired_{pool_.device};
  std::vector<std::unique_ptr<SpaceCopy>> spaces_;
  ModelCopy model_{pool_, link_, tuning_};
  MarkCopy marks_{pool_, retired_, link_, tuning_};
};

}  // namespace gcoffload::cuda
