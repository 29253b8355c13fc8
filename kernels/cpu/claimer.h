// Marks a batch of references, and pushes the objects that were not marked before.
//
// No loop here branches on a mark, so the processor overlaps their misses. A worker that has the
// marks to itself, if only for one batch, uses plain stores. Otherwise it spends an atomic
// instruction only on what it has just seen unmarked, and only one on neighbours that share a word.
#pragma once

#include "kernels/cpu/burst.h"
#include "kernels/cpu/general_marker.h"
#include "kernels/cpu/layouts.h"
#include "kernels/cpu/prefetch.h"

namespace gcoffload {

// References in one call.
inline constexpr size_t kMostToClaim = 1536;

template <typename Layout, typename Filter>
class Claimer {
 public:
  Claimer(const Burst& burst, GeneralMarker& general)
      : layout_(burst.windows), burst_(burst), general_(general), state_(general.state()) {}

  // The first reference's object ends up on top, so that the scan goes on in the order of the
  // slots, which in most heaps is the order of the addresses.
  [[gnu::noinline]] void Claim(std::span<const VmAddress> references, bool conservative) {
    PageVector<VmAddress>& stack = state_.work.objects;
    if (!stack.Reserve(stack.size() + references.size() + 1)) {
      state_.out_of_memory = true;
      return;
    }
    strays_end_ = strays_;
    VmAddress* const first = stack.end();
    VmAddress* top = nullptr;
    if (AreDense(references)) {
      claims_end_ = claims_;
      top = Filter::Run([=, this] { return GatherByWord(references, first); });
      if (!SetAtomically(first)) top = DropTagged(first, top, kLost);
    } else {
      const size_t located = Filter::Run([=, this] { return Locate(references, first); });
      top = burst_.exclusive ? Filter::Run([=, this] { return ClaimOneByOne(first, located); })
                             : Filter::Run([=, this] { return ClaimAtomically(first, located); });
      mostly_unmarked_ = 4 * static_cast<size_t>(top - first) > 3 * located;
    }
    state_.timing.objects += top - first;
    if (state_.changes_to_name >= 0) NameChanges({first, top});
    if (Layout::kHasLeaves) {
      if (general_.heap().census.enabled != 0) CountLeaves({first, top});
      top = DropTagged(first, top, kLeaf);
    }
    stack.SetSize(top - stack.begin());
    for (const VmAddress stray : std::span(strays_, strays_end_))
      general_.Follow(stray, conservative);
  }

 private:
  // Objects. For fewer, the gate's own atomic instructions cost more than they save.
  static constexpr size_t kLeastToOwn = 16;

  // Consecutive claims in one word of the marks.
  struct WordClaim {
    uint64_t* word;
    uint64_t bits;
    VmAddress* objects_end;
  };

  // Lists the objects, with their tags, and prefetches their marks. Returns how many there are.
  size_t Locate(std::span<const VmAddress> references, VmAddress* objects) {
    const Layout layout = layout_;  // a copy, which stays in registers across the stores
    const BlockClassView* const block_classes = general_.heap().block_classes;
    size_t count = 0;
    if constexpr (Layout::kOneTypedSpace) count = LocateAbreast(layout, references, objects);
    for (size_t i = references.size() - count; i-- > 0;) {
      VmAddress object = references[i];
      const Window& window = layout.Find(object);
      uint64_t leaf = 0;
      if (!LocateInWindow(layout, window, block_classes, object, leaf)) [[unlikely]] {
        *strays_end_++ = references[i];
        continue;
      }
      const BitAddress mark = window.MarkOf(object);
      Prefetch(mark.word());
      objects[count] = object + leaf;
      marks_[count++] = mark;
    }
    return count;
  }

  // The same for whole vectors of references into one typed space, from the last on. It locates
  // none if one of them is a stray.
  size_t LocateAbreast(const Layout& layout, std::span<const VmAddress> references,
                       VmAddress* objects) {
    using Lanes = typename Filter::Addresses;
    constexpr size_t kLanes = sizeof(Lanes) / sizeof(VmAddress);
    const size_t count = references.size() / kLanes * kLanes;
    const auto locate = [&](size_t i, Lanes& lanes) {
      Filter::Reverse(lanes);
      const Lanes marks = (lanes >> layout.hull.granule_shift) + layout.hull.mark_bits_less_base;
      std::memcpy(objects + count - kLanes - i, &lanes, sizeof lanes);
      std::memcpy(marks_ + count - kLanes - i, &marks, sizeof marks);
    };
    if (!layout.template CoversAbreast<Lanes>(references.last(count), locate)) return 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) Prefetch(marks_[i].word());
    return count;
  }

  // Whether neighbours mostly share a word of the marks, by a sample.
  static bool AreDense(std::span<const VmAddress> references) {
    constexpr size_t kSample = 16;
    constexpr uint64_t kNear = 128;
    if (references.size() <= 2 * kSample) return false;
    size_t near = 0;
    for (size_t i = kSample; i < 2 * kSample; ++i) {
      near += references[i + 1] - references[i] + kNear <= 2 * kNear;
    }
    return near >= kSample - 2;
  }

  // These two keep the objects that are not marked yet, in place, and return their end.
  VmAddress* ClaimOneByOne(VmAddress* objects, size_t count) {
    VmAddress* top = objects;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      const BitAddress mark = marks_[i];
      const uint64_t before = *mark.word();
      const uint64_t after = before | uint64_t{1} << mark.bit();
      __atomic_store_n(mark.word(), after, __ATOMIC_RELAXED);  // others may be looking
      *top = objects[i];
      top += after != before;
    }
    return top;
  }

  // Relaxed, as are all that follow: a bit only picks the one worker that scans its object.
  size_t DropMarked(VmAddress* objects, size_t count) {
    size_t unmarked = 0;
    for (size_t i = 0; i < count; ++i) {
      const BitAddress mark = marks_[i];
      objects[unmarked] = objects[i];
      marks_[unmarked] = mark;
      unmarked += ~__atomic_load_n(mark.word(), __ATOMIC_RELAXED) >> mark.bit() & 1;
    }
    return unmarked;
  }

  VmAddress* ClaimAtomically(VmAddress* objects, size_t count) {
    const size_t unmarked = mostly_unmarked_ ? count : DropMarked(objects, count);
    if (unmarked >= kLeastToOwn && state_.pass.TryToOwn()) {
      VmAddress* const top = ClaimOneByOne(objects, unmarked);
      state_.pass.Disown();
      return top;
    }
    if (unmarked != 0) state_.pass.Share();
    bool won_all = true;
    for (size_t i = 0; i < unmarked; ++i) {
      const uint64_t bit = uint64_t{1} << marks_[i].bit();
      if ((__atomic_fetch_or(marks_[i].word(), bit, __ATOMIC_RELAXED) & bit) != 0) [[unlikely]] {
        objects[i] = objects[i] + kLost;
        won_all = false;
      }
    }
    // Or two workers could keep each other from owning the marks for ever.
    if (unmarked >= kLeastToOwn) state_.pass.Unshare();
    return won_all ? objects + unmarked : DropTagged(objects, objects + unmarked, kLost);
  }

  // Keeps a word in a register for as long as the references stay in it, and locates only the
  // first.
  VmAddress* GatherByWord(std::span<const VmAddress> references, VmAddress* top) {
    constexpr size_t kInOneLine = 16;  // of the marks, as these references are dense
    const Layout layout = layout_;
    const BlockClassView* const block_classes = general_.heap().block_classes;
    for (size_t i = references.size(); i >= kInOneLine; i -= kInOneLine) {
      Prefetch(layout.Find(references[i - 1]).MarkOf(references[i - 1]).word());
    }
    for (size_t left = references.size(); left > 0;) {
      VmAddress object = references[--left];
      const Window& window = layout.Find(object);
      uint64_t leaf = 0;
      if (!LocateInWindow(layout, window, block_classes, object, leaf)) [[unlikely]] {
        *strays_end_++ = references[left];
        continue;
      }
      const BitAddress mark = window.MarkOf(object);
      const int shift = window.granule_shift;
      const VmAddress first{Raw(object) - (mark.bit() << shift)};
      const uint64_t starts = StartsBeside(layout, window, block_classes, object, first);
      const uint64_t before = __atomic_load_n(mark.word(), __ATOMIC_RELAXED);
      uint64_t marks = before;
      for (uint64_t bit = mark.bit();; --left) {
        const uint64_t with = marks | uint64_t{1} << bit;
        *top = object + leaf;
        top += std::exchange(marks, with) != with;
        if (left == 0) break;
        object = references[left - 1];
        bit = std::rotr(object - first, shift);  // so that a misaligned one is far away
        if (bit >= 64 || (starts >> bit & 1) == 0) break;
      }
      if (marks == before) continue;
      if (burst_.exclusive) {
        *mark.word() = marks;
      } else {
        *claims_end_++ = {mark.word(), marks ^ before, top};
      }
    }
    return top;
  }

  // False if it has lost any, which it tags.
  bool SetAtomically(VmAddress* objects) const {
    if (claims_end_ != claims_) state_.pass.Share();
    bool won_all = true;
    for (const WordClaim& claim : std::span(claims_, claims_end_)) {
      const uint64_t lost =
          __atomic_fetch_or(claim.word, claim.bits, __ATOMIC_RELAXED) & claim.bits;
      if (lost != 0) [[unlikely]] {
        won_all = false;
        TagLost({objects, claim.objects_end}, lost);
      }
      objects = claim.objects_end;
    }
    return won_all;
  }

  [[gnu::noinline]] void TagLost(std::span<VmAddress> objects, uint64_t lost) const {
    for (VmAddress& object : objects) {
      if ((MarkOf(SpaceOf(object), object).bit & lost) != 0) object = object + kLost;
    }
  }

  static VmAddress* DropTagged(VmAddress* first, VmAddress* end, uint64_t tag) {
    VmAddress* kept = first;
    for (const VmAddress object : std::span(first, end)) {
      *kept = object;
      kept += (Raw(object) & tag) == 0;
    }
    return kept;
  }

  // An object can start in the zone before its reference's, which may go to another window.
  const SpaceView& SpaceOf(VmAddress object) const {
    const Window& window = layout_.Find(object);
    return layout_.Covers(window, object) ? *window.space : *FindSpace(general_.heap(), object);
  }

  void NameChanges(std::span<const VmAddress> objects) {
    state_.changes_to_name -= std::ssize(objects);
    for (const VmAddress object : objects) {
      const SpaceView& space = SpaceOf(object);
      burst_.job.changes.AddObject(static_cast<uint32_t>(&space - general_.heap().spaces),
                                   object - space.base);
    }
  }

  // The others are counted when they are scanned.
  [[gnu::noinline]] void CountLeaves(std::span<const VmAddress> objects) {
    for (const VmAddress object : objects) {
      if ((Raw(object) & kLeaf) == 0) continue;
      general_.Count(SpaceOf(object), VmAddress{Raw(object) - kLeaf});
    }
  }

  const Layout layout_;
  const Burst& burst_;
  GeneralMarker& general_;
  WorkerState& state_;
  bool mostly_unmarked_ = false;  // the last batch
  BitAddress marks_[kMostToClaim];
  VmAddress strays_[kMostToClaim];
  VmAddress* strays_end_ = strays_;
  WordClaim claims_[kMostToClaim];
  WordClaim* claims_end_ = claims_;
};

}  // namespace gcoffload
