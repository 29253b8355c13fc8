// Turns bytes that the VM has written into work: the marked objects there are scanned again, and of
// a large one only the slots that were written. Engines see nothing but an ordinary frontier.
//
// Block and bounded spaces can say which object a byte belongs to. A typed space cannot, and the
// nearest mark below does not tell either, as stale bytes may have set it in the middle of an
// array. So every mark near a written byte is looked at, and the few objects that reach further are
// kept in a list. They are found by reading each marked object's header once, and again when it is
// written.
#pragma once

#include "kernels/cycle/engine.h"
#include "kernels/model/locate.h"

namespace gcoffload {

// Sorts ranges that do not wrap, and joins those that touch.
void Coalesce(PageVector<AddressRange>& ranges);

class Rescanner {
 public:
  void Reset();

  // Copies them, so they may lie in a tenant's memory and name any addresses.
  Status Add(std::span<const AddressRange> written);

  // At the start of every closure, once its ledger is open.
  Status AddWork(Job& job);
  // At its end.
  void NoteMarks(const SheetSet& changed);
  // The spaces have grown. False when out of memory.
  [[nodiscard]] bool Follow(std::span<const SpaceImage> spaces);

 private:
  class WrittenSlots;

  struct FarObject {
    VmAddress address;
    AddressRange reach;
    uint64_t visited_in;  // a round
  };

  // All the bytes that scanning a typed object reads.
  struct Footprint {
    AddressRange reach;
    bool scannable;
    bool layout_written;  // so slots that were not written may be new
  };

  std::span<const AddressRange> WrittenIn(AddressRange range) const;
  void Step();

  void RescanUntyped(const SpaceView& space);
  void VisitUntyped(const SpaceView& space, uint64_t offset);

  void SurveyNewMarks();
  Footprint FootprintOf(const SpaceView& space, VmAddress address) const;
  FarObject* RememberIfFar(const SpaceView& space, VmAddress address, AddressRange reach);
  void RescanTyped(const SpaceView& space);
  void VisitTyped(const SpaceView& space, VmAddress address);

  void Rescan(VmAddress object, bool whole);
  void Need(bool memory);

  PageVector<AddressRange> written_;
  uint64_t round_ = 0;
  SheetSet unsurveyed_;  // since the first round, which surveys all
  PageVector<FarObject> far_objects_;
  AddressMap far_places_;  // in `far_objects_`, plus 1

  Job* job_ = nullptr;
  Status status_;
  uint64_t steps_ = 0;
};

}  // namespace gcoffload
