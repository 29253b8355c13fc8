// Follows a chain of objects one at a time, where there is too little work to batch.
//
// Branches are cheap here, and being predicted they take the mark off the path from one object to
// the next. The objects' other slots are only packed, so a list of structures soon makes a wide
// batch of them. Scouts run ahead where the last cycle left waypoints.
#pragma once

#include "kernels/cpu/burst.h"
#include "kernels/cpu/plain_objects.h"
#include "kernels/cpu/prefetch.h"

namespace gcoffload {

template <typename Layout, typename Slot, typename Filter>
class ChainFollower {
 public:
  ChainFollower(const Burst& burst, GeneralMarker& general)
      : layout_(burst.windows),
        objects_(burst.windows, general),
        encoding_(general.heap().encodings[0]),
        burst_(burst),
        pass_(general.state().pass),
        counting_(general.heap().census.enabled != 0) {}

  // Goes on from `head`, which is marked and not scanned, and leaves it at the last such object.
  // Stops after `most` objects, or once the packed slots pass `full`. Returns how many it marked.
  // With `needs_payload` it does not start on a bare chain, as several of those are faster abreast.
  uint64_t Follow(VmAddress& head, uint64_t most, bool needs_payload, Slot*& end,
                  const Slot* full) {
    if (!burst_.exclusive) pass_.Share();
    uint64_t steps = 0;
    while (steps < most && end <= full) {
      const Window& window = layout_.Find(head);
      if (!layout_.Covers(window, head)) break;
      const uint64_t type = objects_.TypeOf(window, head);
      PlainSlots slots;
      uint64_t link = 0;
      if (!objects_.Describe(window, head, type, slots)) break;
      if (slots.has_tail && slots.mask == 0 && slots.tail_count <= kShortTail) {
        slots = {slots.tail, LowBits(slots.tail_count), true};
      }
      if (slots.tail_count != 0 || !FindLink(window, head, type, slots, needs_payload, link)) break;
      const uint64_t more = FollowLikeObjects(window, head, type, slots, link,
                                              slots.has_tail ? 1 : most - steps, end, full);
      if (more == 0) break;
      steps += more;
    }
    return steps;
  }

 private:
  static constexpr uint64_t kShortTail = 16;  // slots

  // The window of the object that a slot refers to, if that is one to scan, and else null.
  const Window* Reach(const Layout& layout, const format::Encoding& encoding, const std::byte* slot,
                      VmAddress& target) const {
    const uint64_t raw = LoadOnce<Slot>(slot);
    target = Decode(encoding, raw);
    const Window& window = layout.Find(target);
    // Only an exact reference, so that the next load need not wait for the block's tables.
    VmAddress object = target;
    uint64_t leaf = 0;
    const bool found = IsReference(encoding, raw) &&
                       LocateInWindow(layout, window, objects_.block_classes(), object, leaf) &&
                       Raw(object) + leaf == Raw(target);
    return found ? &window : nullptr;
  }

  // The only slot that leads to something unmarked, or of several, the last that leads to an object
  // of the same type.
  bool FindLink(const Window& window, VmAddress object, uint64_t type, const PlainSlots& slots,
                bool needs_payload, uint64_t& link) const {
    VmAddress targets[64];
    uint64_t unmarked = 0;
    for (uint64_t mask = slots.mask; mask != 0; mask &= mask - 1) {
      const uint32_t slot = LowestBit(mask);
      const Window* const to =
          Reach(layout_, encoding_, window.BytesOf(object) + slots.first + slot * sizeof(Slot),
                targets[slot]);
      if (to == nullptr) continue;
      Prefetch(to->BytesOf(targets[slot]));
      if (!MarkOf(*to->space, targets[slot]).IsSet()) unmarked |= uint64_t{1} << slot;
    }
    if (std::has_single_bit(unmarked)) {
      link = LowestBit(unmarked);
      return !needs_payload;
    }
    for (; unmarked != 0; unmarked ^= uint64_t{1} << link) {
      link = HighestBit(unmarked);
      const Window& to = layout_.Find(targets[link]);
      if (to.kind == window.kind && objects_.TypeOf(to, targets[link]) == type) return true;
    }
    return false;
  }

  // A chain's objects are mostly of one type, with the link in the same slot.
  uint64_t FollowLikeObjects(const Window& first_window, VmAddress& head, uint64_t type,
                             const PlainSlots& slots, uint64_t link, uint64_t most,
                             Slot*& packed_end, const Slot* full) {
    // Copies, which the compiler can keep in registers across the stores.
    const Layout layout = layout_;
    const format::Encoding encoding = encoding_;
    const bool exclusive = burst_.exclusive;
    const auto link_at = static_cast<int64_t>(slots.first + link * sizeof(Slot));
    const uint64_t others = slots.mask & ~(uint64_t{1} << link);
    const format::Run* const weak_run = slots.weak_run;
    const Window* window = &layout.Find(head);
    VmAddress object = head;
    Slot* end = packed_end;
    uint64_t steps = 0;
    uint64_t named_sheet = ~uint64_t{0};
    do {
      const std::byte* const bytes = window->BytesOf(object);
      VmAddress next{};
      const Window* const to = Reach(layout, encoding, bytes + link_at, next);
      if (to == nullptr) break;
      uint64_t* const word = to->MarkOf(next).word();
      const uint64_t bit = uint64_t{1} << to->MarkOf(next).bit();
      if (exclusive) {
        if ((*word & bit) != 0) break;
        *word |= bit;
      } else if ((__atomic_fetch_or(word, bit, __ATOMIC_RELAXED) & bit) != 0) {
        break;  // relaxed: the bit only picks the one worker that scans the object
      }
      Filter::Pack(bytes + slots.first, others, end);
      if (weak_run != nullptr) [[unlikely]]
        objects_.PutOffWeak(*window, object, *weak_run);
      if (counting_) [[unlikely]]
        objects_.Count(*window, object, type);
      // Spaces are page-aligned, so addresses in one page are in one sheet.
      if (std::exchange(named_sheet, Raw(next) >> 12) != Raw(next) >> 12) {
        burst_.job.changes.AddObject(to->space_number, next - to->base);
      }
      if (exclusive) {
        const auto starts = burst_.waypoints.Visit(next, link_at);
        if (!starts.empty()) [[unlikely]]
          Scout(starts);
      }
      object = next;
      window = to;
      Prefetch(window->BytesOf(object) + 512);
    } while (++steps < most && end <= full && Layout::KindOf(*window) == first_window.kind &&
             objects_.TypeOf(*window, object) == type);
    packed_end = end;
    head = object;
    return steps;
  }

  [[gnu::noinline]] void Scout(std::span<const Waypoint> starts) const {
    VmAddress places[Waypoints::kScouts];
    std::ranges::transform(starts, places, &Waypoint::object);
    for (uint32_t step = 0; step <= Waypoints::kSpacing; ++step) {
      for (size_t i = 0; i < starts.size(); ++i) {
        const VmAddress slot = places[i] + starts[i].link;
        const Window& window = layout_.Find(slot);
        if (!layout_.Covers(window, slot) || !layout_.Covers(window, slot + sizeof(Slot))) continue;
        places[i] = Decode(encoding_, LoadOnce<Slot>(window.BytesOf(slot)));
        const Window& to = layout_.Find(places[i]);
        if (!layout_.Covers(to, places[i])) continue;
        Prefetch(to.BytesOf(places[i]));
        Prefetch(to.MarkOf(places[i]).word());
      }
    }
  }

  const Layout layout_;
  const PlainObjects<Layout, Slot> objects_;
  const format::Encoding encoding_;
  const Burst& burst_;
  MarkGate::Pass& pass_;
  const bool counting_;
};

}  // namespace gcoffload
