// Which slots of a marked object point into a set of regions. Host and device.
//
// An engine walks the marks, and gives each object to SearchObject with a sink of its own:
//
//   void Slots(const SlotRange&);   some time, call SearchElement for each element
//   void Add(VmAddress);            a slot, or an unreadable object with format::kWholeObject
#pragma once

#include "kernels/model/scan.h"

namespace gcoffload {

struct SlotQuery {
  GCO_HOST_DEVICE bool Wants(const format::Encoding& slots, uint64_t raw) const {
    const uint64_t region = (Decode(slots, raw) - base) >> region_shift;
    return (targets[region < regions ? region : regions] != 0) & ((raw & slots.mask) != 0) &
           ((raw & slots.tag_mask) == slots.tag_value);
  }

  VmAddress base;
  const uint8_t* targets;  // an engine may read one more, which is 0
  uint64_t regions;
  uint32_t region_shift;
  uint32_t encoding;
};

template <typename Sink>
GCO_HOST_DEVICE inline void SearchElement(const HeapView& heap, const SlotQuery& query,
                                          const SlotRange& range, uint64_t index, Sink& sink) {
  const format::Encoding& encoding = heap.encodings[range.encoding];
  const VmAddress element = range.first + index * range.stride;
  const bool pairs = range.kind == format::RunKind::kEphemerons;
  for (uint64_t slots = pairs ? 3 : range.pattern; slots != 0; slots &= slots - 1) {
    const int64_t step = pairs ? range.value_offset : int64_t{encoding.width};
    const VmAddress slot = element + LowestBit(slots) * step;
    if (query.Wants(encoding, LoadSlot(heap, range, slot))) sink.Add(slot);
  }
}

template <typename Sink>
GCO_HOST_DEVICE inline void SearchObject(const HeapView& heap, const SlotQuery& query,
                                         const SpaceView& space, VmAddress object, Sink& sink) {
  // A keep-alive reference has no slot, so what comes of following one is dropped.
  struct Visitor {
    GCO_HOST_DEVICE void Slots(const SlotRange& range) {
      if (range.encoding == encoding) sink.Slots(range);
    }
    GCO_HOST_DEVICE void Claim(const Target& /*target*/, Origin /*origin*/) {}
    GCO_HOST_DEVICE void Note(const format::Item& /*item*/) {}
    GCO_HOST_DEVICE void Fail(const Fault& /*fault*/, Origin origin) {
      is_unreadable |= origin.object == VmAddress::kNull;
    }

    Sink& sink;
    uint32_t encoding;
    bool is_unreadable;
  };
  // A preset mark need not be on an object.
  if (space.kind != format::SpaceKind::kTyped &&
      UntypedObjectSize(heap, space, object - space.base) == 0) {
    return;
  }
  Visitor visitor{sink, query.encoding, false};
  ScanObject(heap, object, visitor);
  if (visitor.is_unreadable) sink.Add(object + format::kWholeObject);
}

}  // namespace gcoffload
