// The inner loop, specialised for the heap's layout, its slots' width and the processor.
//
// Marking waits on memory twice for each object: for its bytes, and for its mark. So the loop works
// in rounds. It takes a batch of objects from the stack, packs their slots together while it
// prefetches those further on, sifts out the references, and claims them all at once.
#pragma once

#include "kernels/cpu/chain_follower.h"
#include "kernels/cpu/claimer.h"
#include "kernels/cpu/slot_filter.h"

namespace gcoffload {

template <typename Layout, typename Slot, typename Filter>
class FastLoop {
 public:
  FastLoop(const Burst& burst, WorkerState& state)
      : burst_(burst),
        state_(state),
        work_(state.work),
        general_(burst.job, state),
        layout_(burst.windows),
        filter_(MakeFilter(general_.heap())),
        claimer_(burst, general_),
        chains_(burst, general_) {}

  [[gnu::noinline]] void Run() {
    uint32_t narrow_rounds = 0;
    while (queued_ != 0 || (effort_ < kBurstEffort && !work_.empty())) {
      const size_t width = queued_ + work_.size();
      narrow_rounds = width <= kNarrow ? narrow_rounds + 1 : 0;
      const bool chains = width == 1 || narrow_rounds > kPatience;
      if (chains && queued_ == 0) {
        Filter::Run([&] { FollowChains(); });
        ClaimPacked();
        narrow_rounds = 0;
      }
      const size_t fetched = effort_ < kBurstEffort && !(chains && queued_ != 0) ? Fetch() : 0;
      ScanQueue(fetched);
      if (fetched < kBatch && effort_ < kBurstEffort) TakeRanges();
      ClaimPacked();
      if (fetched < kBatch && effort_ < kBurstEffort && work_.ranges.empty()) TakeRoots();
      effort_ += fetched + general_.TakeEffort();
    }
  }

 private:
  // Objects. With fewer in a batch, the shapes' benchmark pays for the rounds; with fewer ahead,
  // for the misses.
  static constexpr size_t kBatch = 256;
  static constexpr size_t kAhead = 64;
  // After this many rounds of no more objects than this, they are taken for the heads of chains.
  static constexpr size_t kPatience = 8;
  static constexpr size_t kNarrow = 8;
  // Bytes into an object that has more than a few slots: its second cache line.
  static constexpr size_t kSecondLine = 80;
  static constexpr uint64_t kMaskSlots = 64;
  // With room for one more object's mask and short tail, or for one piece of a range.
  static constexpr size_t kFull = kMostToClaim - kRangePiece;
  static_assert(2 * kMaskSlots <= kRangePiece);
  // A round starts with nothing packed.
  static constexpr size_t kMostPacked =
      std::max(kMostToClaim, (kAhead + kBatch) * FewSlots::kHeadBytes / sizeof(Slot));

  // The queue runs downwards, as the stack does, so that objects join it by a plain copy.
  using Place = std::reverse_iterator<const VmAddress*>;
  VmAddress* queue_end() { return queue_ + kAhead + kBatch; }
  Place head() { return Place(queue_end()); }

  static SlotFilter MakeFilter(const HeapView& heap) {
    SlotFilter filter{.encoding = heap.encodings[0], .hull_last = ~uint64_t{0}};
    if (IsConservative(filter.encoding) && heap.outside != format::Policy::kDefer &&
        heap.range_count == 0) {
      uint64_t begin = ~uint64_t{0};
      uint64_t end = 0;
      for (const SpaceView& space : std::span(heap.spaces, heap.space_count)) {
        begin = std::min(begin, Raw(space.base));
        end = std::max(end, Raw(space.base) + space.size);
      }
      filter.hull_begin = VmAddress{begin};
      filter.hull_last = end - begin - 1;
    }
    return filter;
  }

  // Leaves the stack's top first in line.
  size_t Fetch() {
    const size_t count = std::min(work_.objects.size(), kBatch);
    std::copy_backward(work_.objects.end() - count, work_.objects.end(), queue_end() - queued_);
    work_.objects.SetSize(work_.objects.size() - count);
    return count;
  }

  // Prefetches the `fetched` newcomers, and scans all but the last few, which have their bytes on
  // the way while this round's references are claimed. The prefetches are spread through the scan,
  // as a burst of them stalls on the few miss buffers.
  void ScanQueue(size_t fetched) {
    const Place last = head() + queued_ + fetched;
    const Place stop = last - std::min(fetched, kAhead);
    const size_t others = counting_ ? PackAll<true>(stop, last) : PackAll<false>(stop, last);
    if (others != 0) Filter::Run([=, this] { ScanOthers({others_, others}); });
    queued_ = last - stop;
    std::copy_backward(last.base(), stop.base(), queue_end());
  }

  template <bool kCounting>
  size_t PackAll(Place stop, Place last) {
    const Place unlike = Filter::Run([=, this] { return PackLike<kCounting>(stop, last); });
    if (unlike == stop) return 0;
    if constexpr (kCounting && Layout::kOneTypedSpace) {
      const auto others = Filter::Run([=, this] { return PackAndAdd(unlike, stop, last); });
      if (others) return *others;
    }
    return Filter::Run([=, this] { return PackFew<kCounting>(unlike, stop, last); });
  }

  static void PrefetchObject(const Layout& layout, VmAddress object) {
    const Window& window = layout.Find(object);
    const std::byte* const first = window.FirstByteOf(object);
    Prefetch(first);
    if (Layout::KindOf(window) == format::SpaceKind::kTyped) Prefetch(first + 31);
  }

  // Packs the objects at the head of the queue for as long as they are of one type with few slots,
  // which then need not be looked up. Returns the first that is left, kAhead of which are on their
  // way.
  template <bool kCounting>
  Place PackLike(Place stop, Place last) {
    // Copies, which the compiler can keep in registers across the stores.
    const Layout layout = layout_;
    const PlainObjects<Layout, Slot> objects(burst_.windows, general_);
    for (Place ahead = head() + queued_; ahead < last && ahead < head() + kAhead; ++ahead) {
      PrefetchObject(layout, *ahead);
    }
    Place next = head();
    if (last - next <= static_cast<ptrdiff_t>(kAhead)) return next;
    const Window& first_window = layout.Find(*next);
    if (!layout.Covers(first_window, *next)) return next;
    const format::SpaceKind kind = Layout::KindOf(first_window);
    const uint64_t type = objects.TypeOf(first_window, *next);
    const FewSlots few = objects.FewSlotsOf(first_window, type);
    if (few.fits == 0) return next;
    Slot* end = packed_end_;
    for (stop = std::min(stop, last - kAhead); next < stop; ++next) {
      const Window& window = layout.Find(*next);
      if (!layout.Covers(window, *next) || Layout::KindOf(window) != kind ||
          objects.TypeOf(window, *next) != type) [[unlikely]] {
        break;
      }
      PrefetchObject(layout, next[kAhead]);
      objects.template Pack<Filter>(window, *next, few, end);
      if (kCounting) objects.Count(window, *next, type);
    }
    packed_end_ = end;
    return next;
  }

  // Returns how many objects it has left for ScanOthers.
  template <bool kCounting>
  size_t PackFew(Place next, Place stop, Place last) {
    const Layout layout = layout_;
    const PlainObjects<Layout, Slot> objects(burst_.windows, general_);
    Slot* end = packed_end_;
    VmAddress* other = others_;
    const auto pack = [&](VmAddress object) {
      const Window& window = layout.Find(object);
      *other = object;
      other += __builtin_expect(layout.Covers(window, object), true)
                   ? objects.template PackFew<Filter, kCounting>(window, object, end) ^ 1
                   : 1;
    };
    for (const Place near_last = last - std::min<size_t>(kAhead, last - next); next < near_last;
         ++next) {
      PrefetchObject(layout, next[kAhead]);
      pack(*next);
    }
    for (; next < stop; ++next) pack(*next);
    packed_end_ = end;
    return other - others_;
  }

  // The same for a JVM's heap, which has one typed space and a census. What needs only the objects'
  // addresses is done first, in vectors. Nothing is done if one lies outside the windows.
  std::optional<size_t> PackAndAdd(Place next, Place stop, Place last) {
    using Lanes = typename Filter::Addresses;
    const Layout layout = layout_;
    const PlainObjects<Layout, Slot> objects(burst_.windows, general_);
    // The queue has room for a vector past its head, and repeats of an object change nothing.
    const size_t first = stop.base() - queue_;
    const size_t count = stop - next;
    std::fill_n(queue_ + first + count, kFilterSlack, *next);
    const std::span vectors(queue_ + first, RoundUp(count, sizeof(Lanes) / sizeof(VmAddress)));
    if (!layout.template CoversAbreast<Lanes>(vectors, [&](size_t i, const Lanes& lanes) {
          objects.FindSums(layout.hull, lanes, sums_ + first + i);
        })) {
      return std::nullopt;
    }
    Slot* end = packed_end_;
    VmAddress* other = others_;
    const auto pack = [&](size_t i) {
      *other = queue_[i];
      other += objects.template PackAndAdd<Filter>(layout.hull, queue_[i], *sums_[i], end) ^ 1;
    };
    size_t i = first + count;
    for (const size_t near_last = last.base() - queue_ + kAhead; i > near_last; --i) {
      PrefetchObject(layout, queue_[i - 1 - kAhead]);
      pack(i - 1);
    }
    for (; i > first; --i) pack(i - 1);
    packed_end_ = end;
    return other - others_;
  }

  // Their first bytes have come, but they are large, and so the next lines are prefetched.
  void ScanOthers(std::span<const VmAddress> others) {
    const Layout layout = layout_;
    const PlainObjects<Layout, Slot> objects(burst_.windows, general_);
    const auto prefetch = [&](VmAddress object) {
      Prefetch(layout.Find(object).BytesOf(object) + kSecondLine);
    };
    for (const VmAddress object : others.first(std::min(others.size(), kAhead))) prefetch(object);
    Slot* end = packed_end_;
    for (size_t i = 0; i < others.size(); ++i) {
      if (i + kAhead < others.size()) prefetch(others[i + kAhead]);
      if (end > packed_ + kFull) [[unlikely]] {
        packed_end_ = std::exchange(end, packed_);
        ClaimPacked();
      }
      const VmAddress object = others[i];
      const Window& window = layout.Find(object);
      if (!layout.Covers(window, object)) [[unlikely]] {
        general_.ScanOutsideWindows(object);
        continue;
      }
      const uint64_t type = objects.TypeOf(window, object);
      if (counting_) objects.Count(window, object, type);
      PlainSlots slots;
      if (!objects.Describe(window, object, type, slots)) [[unlikely]] {
        objects.ScanInGeneral(window, object, type);
        continue;
      }
      Filter::Pack(window.BytesOf(object) + slots.first, slots.mask, end);
      if (slots.weak_run != nullptr) [[unlikely]]
        objects.PutOffWeak(window, object, *slots.weak_run);
      if (slots.tail_count > kMaskSlots) {
        QueueTail(window, object, slots);
      } else if (slots.has_tail) {
        Filter::Pack(window.BytesOf(object) + slots.tail, LowBits(slots.tail_count), end);
      }
    }
    packed_end_ = end;
  }

  void QueueTail(const Window& window, VmAddress object, const PlainSlots& slots) {
    general_.Slots({.object = object,
                    .first = object + slots.tail,
                    .count = slots.tail_count,
                    .pattern = 1,
                    .stride = sizeof(Slot),
                    .space = window.space_number});
  }

  void TakeRanges() {
    while (!work_.ranges.empty() && packed_end_ <= packed_ + kFull) {
      const SlotRange range = general_.TakeRangePiece();
      if (range.kind != format::RunKind::kSlots || range.strength != 0 || range.encoding != 0 ||
          range.pattern != 1 || range.stride != sizeof(Slot)) {
        return general_.Scan(range);
      }
      const SpaceView& space = general_.heap().spaces[range.space];
      const std::byte* const slots = space.data + (range.first - space.base);
      // A copy of bytes loads each once.
      std::memcpy(packed_end_, slots, range.count * sizeof(Slot));
      packed_end_ += range.count;
      effort_ += 1 + range.count / 8;
    }
  }

  // A conservative root into a typed window is not a reference, but there are such windows only if
  // encoding 0 is exact.
  void TakeRoots() {
    if (work_.roots.empty()) return;
    const format::RootKind kind = work_.roots.back().kind;
    const bool conservative = kind == format::RootKind::kConservativeReference;
    const bool fast =
        conservative ? IsConservative(filter_.encoding) : kind != format::RootKind::kSlots;
    if (!fast) {
      for (size_t i = 0; i < kBatch && !work_.roots.empty() && work_.roots.back().kind == kind;
           ++i) {
        general_.Scan(work_.roots.Pop());
        ++effort_;
      }
      return;
    }
    const format::Root* root = work_.roots.end();
    const format::Root* const stop = root - std::min(work_.roots.size(), kMostToClaim);
    VmAddress* const end = references_ + kMostToClaim;
    VmAddress* first = end;
    while (root != stop && root[-1].kind == kind) *--first = (--root)->address;
    work_.roots.SetSize(root - work_.roots.begin());
    claimer_.Claim({first, end}, conservative);
    effort_ += (end - first) / 4;
  }

  void ClaimPacked() {
    if (packed_end_ == packed_) return;
    Filter::Run([this] { SiftAndClaim(); });
  }

  void SiftAndClaim() {
    const std::span packed(packed_, std::exchange(packed_end_, packed_));
    const VmAddress* end = Filter::Sift(filter_, packed, references_);
    effort_ += (end - references_) / 4;
    while (end != references_) {
      const size_t count = std::min<size_t>(end - references_, kMostToClaim);
      end -= count;
      claimer_.Claim({end, count}, IsConservative(filter_.encoding));
    }
  }

  void FollowChains() {
    const bool several = work_.objects.size() > 1;
    for (VmAddress& head : work_.objects) {
      const uint64_t marked =
          chains_.Follow(head, kBurstEffort, several, packed_end_, packed_ + kFull);
      state_.timing.objects += marked;
      effort_ += marked;
    }
  }

  const Burst& burst_;
  WorkerState& state_;
  Frontier& work_;
  GeneralMarker general_;
  const Layout layout_;
  const SlotFilter filter_;
  Claimer<Layout, Filter> claimer_;
  ChainFollower<Layout, Slot, Filter> chains_;
  const bool counting_ = general_.heap().census.enabled != 0;
  uint64_t effort_ = 0;
  VmAddress queue_[kAhead + kBatch + kFilterSlack];
  uint64_t* sums_[kAhead + kBatch + kFilterSlack];  // the census's, for those
  VmAddress others_[kAhead + kBatch];
  size_t queued_ = 0;  // and prefetched
  Slot packed_[kMostPacked + kFilterSlack];
  Slot* packed_end_ = packed_;
  VmAddress references_[kMostPacked + kFilterSlack];
};

template <typename Filter>
void RunFastLoop(const Burst& burst, WorkerState& state) {
  const auto run = [&]<typename Layout>() {
    if (burst.job.model.view().encodings[0].width == 4) {
      FastLoop<Layout, uint32_t, Filter>(burst, state).Run();
    } else {
      FastLoop<Layout, uint64_t, Filter>(burst, state).Run();
    }
  };
  using enum format::SpaceKind;
  const Windows& windows = burst.windows;
  const bool solid = windows.all().size() == 1;
  if (windows.has_hull() && windows.hull().kind == kTyped) {
    solid ? run.template operator()<OneSpaceLayout<kTyped, false>>()
          : run.template operator()<OneSpaceLayout<kTyped, true>>();
  } else if (windows.has_hull() && windows.hull().kind == kBlocks) {
    solid ? run.template operator()<OneSpaceLayout<kBlocks, false>>()
          : run.template operator()<OneSpaceLayout<kBlocks, true>>();
  } else if (windows.all_typed()) {
    run.template operator()<ZonesLayout<true>>();
  } else {
    run.template operator()<ZonesLayout<false>>();
  }
}

}  // namespace gcoffload
