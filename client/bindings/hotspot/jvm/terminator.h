// HotSpot's TaskTerminator, at which a task's workers agree that marking is over. Resetting it lets
// them go round their marking loop again.
#pragma once

#include "client/bindings/hotspot/jvm/libjvm.h"

namespace gcoffload::hotspot {

class Terminator {
 public:
  Address address() const { return address_; }
  uint32_t workers() const { return At<uint32_t>(address_); }
  Address queues() const { return At(address_ + kWordBytes); }

  // While no worker is in the loop. Returns whether they had agreed, and not given up.
  bool Reset() const;

 private:
  friend class Terminators;
  using ResetFunction = void(Address terminator, uint32_t workers);

  Terminator(Address address, ResetFunction* reset) : address_(address), reset_(reset) {}

  Address address_;
  ResetFunction* reset_;
};

class Terminators {
 public:
  explicit Terminators(const Libjvm& libjvm);

  bool IsQueueSetVtable(Address vtable) const;
  // The one that is a member of the object, or that one of its first fields points at.
  // A task has its own at about word 40, and past its end lies a stack with any old bytes.
  Terminator MemberOf(Address object, size_t within_words = 64) const;
  Terminator PointedAtBy(Address object) const;

 private:
  bool StartsAt(const Address* words) const;

  Libjvm::Types generic_sets_;
  Libjvm::Types shenandoah_sets_;
  Terminator::ResetFunction* reset_;
};

}  // namespace gcoffload::hotspot
