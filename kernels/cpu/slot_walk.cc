// As in the mark loop, no stage branches on an object's type or on a slot's value: one lists the
// objects, one packs the slots of those that have few, and one sifts the slots.
#include "kernels/cpu/slot_walk.h"

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/windows.h"

namespace gcoffload {
namespace {

// Bytes of heap whose objects are listed at once, so that the list stays in the cache.
constexpr uint64_t kPart = 128 << 10;
constexpr size_t kLeastGranule = 4;
// Objects.
constexpr size_t kBatch = 256;
constexpr size_t kAhead = 48;
// Slots, between two looks at the job's limits.
constexpr uint64_t kEffortUnchecked = 1 << 16;

template <typename Slot>
class ChunkWalk {
 public:
  ChunkWalk(const Job& job, const SlotQuery& query, const SpaceView& space, uint64_t chunk,
            SlotWalk& walk)
      : job_(job),
        query_(query),
        space_(space),
        start_(chunk << format::kChunkShift),
        walk_(walk) {}

  Status Run() {
    const uint64_t size = std::min(format::kChunkSize, space_.extent - start_);
    const uint64_t part = std::max(kPart, uint64_t{64} << space_.granule_shift);
    for (uint64_t first = 0; first < size && status_.ok(); first += part) {
      const std::span<const uint32_t> objects = List(first, std::min(first + part, size));
      walk_.timing.objects += objects.size();
      const std::span<const uint32_t> plain = AwayFromEdges(objects);
      for (size_t i = 0; i < plain.size(); i += kBatch) {
        SearchBatch(plain.subspan(i, std::min(kBatch, plain.size() - i)));
      }
      for (const uint32_t at : std::span(objects.begin(), plain.begin())) SearchInGeneral(at);
      for (const uint32_t at : std::span(plain.end(), objects.end())) SearchInGeneral(at);
    }
    return status_;
  }

  // The sink of kernels/model/slot_search.h.
  void Slots(const SlotRange& range) {
    for (uint64_t i = 0; i < range.count && Spend(std::popcount(range.pattern)); ++i) {
      SearchElement(heap_, query_, range, i, *this);
    }
  }
  void Add(VmAddress entry) {
    if (HasRoomFor(1)) static_cast<void>(walk_.found.Push(entry));
  }

 private:
  std::span<const uint32_t> List(uint64_t first, uint64_t end) {
    const uint32_t shift = space_.granule_shift;
    const uint64_t* word = MarkOf(space_, space_.base + start_ + first).word;
    uint32_t* const objects = walk_.objects.data();
    uint32_t* last = objects;
    for (uint64_t at = first; at < end; at += uint64_t{64} << shift) {
      for (uint64_t bits = *word++; bits != 0; bits &= bits - 1) {
        *last++ = static_cast<uint32_t>(at) + (LowestBit(bits) << shift);
      }
    }
    while (last != objects && last[-1] >= end) --last;
    std::fill_n(last, kAhead, 0);
    return {objects, last};
  }

  // Those of which a plain row reads only committed memory.
  std::span<const uint32_t> AwayFromEdges(std::span<const uint32_t> objects) const {
    if (space_.kind != format::SpaceKind::kTyped || query_.encoding != 0 ||
        !IsNear(space_.key.offset)) {
      return objects.first(0);
    }
    const auto is_inside = [&](uint32_t at) {
      return committed_.Holds(start_ + at - kPlainReach, uint64_t{2} * kPlainReach);
    };
    while (!objects.empty() && !is_inside(objects.front())) objects = objects.subspan(1);
    while (!objects.empty() && !is_inside(objects.back())) {
      objects = objects.first(objects.size() - 1);
    }
    return objects;
  }

  void SearchBatch(std::span<const uint32_t> objects) {
    const std::byte* const data = data_;
    const NearField key_field = key_;
    const RowCache::Finder rows = walk_.rows.finder();
    Slot values[kBatch * FewSlots::kMost];
    int32_t places[kBatch * FewSlots::kMost];
    uint32_t others[kBatch];
    size_t packed = 0;
    size_t other_count = 0;
    for (const uint32_t& listed : objects) {
      Prefetch(data + (&listed)[kAhead]);
      const uint32_t at = listed;
      const uint64_t key = key_field.Read(data + at);
      const CachedRow& cached = rows.PlaceOf(key);
      if (cached.row.key != key) [[unlikely]] {
        others[other_count++] = at;
        continue;
      }
      const FewSlots few = cached.few;
      few.Copy(data + at, values + packed);
      for (uint32_t i = 0; i < FewSlots::kMost; ++i) {
        places[packed + i] = static_cast<int32_t>(at) + few.offsets[i];
      }
      packed += few.count;
      others[other_count] = at;
      other_count += few.fits ^ 1;
    }
    Sift(
        packed, [&](size_t i) { return values[i]; }, [&](size_t i) { return places[i]; });
    for (const uint32_t at : std::span(others, other_count)) SearchOther(at);
  }

  template <typename Value, typename Place>
  void Sift(size_t count, Value value, Place place) {
    if (!Spend(count) || !HasRoomFor(count + 1)) return;
    const SlotQuery query = query_;
    const format::Encoding encoding = heap_.encodings[0];
    const VmAddress start = space_.base + start_;
    VmAddress* end = walk_.found.end();
    for (size_t i = 0; i < count; ++i) {
      *end = start + place(i);
      end += query.Wants(encoding, value(i));
    }
    walk_.found.SetSize(end - walk_.found.begin());
  }

  void SearchOther(uint32_t at) {
    const uint64_t key = key_.Read(data_ + at);
    CachedRow& cached = walk_.rows.finder().PlaceOf(key);
    const RowEntry& row = cached.row;
    if (row.key != key || row.shape == RowShape::kNone) {
      cached = {.row = FindRow(heap_, key)};
      if (row.shape == RowShape::kMask) {
        cached.few = FewSlots::Of(row.slot_mask, row.mask_offset, sizeof(Slot), key_.offset);
      }
    }
    if (row.shape != RowShape::kMask && row.shape != RowShape::kMaskAndTail) {
      return SearchInGeneral(at);
    }
    int64_t tail = 0;
    uint64_t count = 0;
    if (row.shape == RowShape::kMaskAndTail) {
      const format::Run& run = heap_.runs[row.tail_run];
      tail = int64_t{at} + run.offset;
      count = NearField(run.count).Read(data_ + at);
      if (count > (committed_.end - start_ - tail) / sizeof(Slot)) return SearchInGeneral(at);
    }
    for (uint64_t mask = row.slot_mask; mask != 0; mask &= mask - 1) {
      const int64_t slot = int64_t{at} + row.mask_offset + LowestBit(mask) * int64_t{sizeof(Slot)};
      if (query_.Wants(heap_.encodings[0], LoadOnce<Slot>(data_ + slot))) {
        Add(space_.base + start_ + slot);
      }
    }
    for (uint64_t piece = 0; count != 0 && status_.ok(); count -= piece) {
      piece = std::min(count, kEffortUnchecked);
      const auto place = [=](size_t i) { return tail + static_cast<int64_t>(i * sizeof(Slot)); };
      Sift(
          piece, [&](size_t i) { return LoadOnce<Slot>(data_ + place(i)); }, place);
      tail = place(piece);
    }
  }

  [[gnu::noinline]] void SearchInGeneral(uint32_t at) {
    if (Spend(1)) SearchObject(heap_, query_, space_, space_.base + start_ + at, *this);
  }

  bool HasRoomFor(size_t count) {
    if (walk_.found.Reserve(walk_.found.size() + count)) return true;
    status_ = OutOfMemory("slots");
    return false;
  }

  // Objects can be made to overlap, so nothing else bounds the work or the list.
  bool Spend(uint64_t effort) {
    if ((effort_ += effort) > kEffortUnchecked && status_.ok()) [[unlikely]] {
      effort_ = 0;
      status_ = walk_.found.size() > job_.ledger.max_items() ? job_.ledger.OverLimit()
                                                             : job_.control.Poll();
    }
    return status_.ok();
  }

  const Job& job_;
  const HeapView& heap_ = job_.model.view();
  const SlotQuery& query_;
  const SpaceView& space_;
  const uint64_t start_;
  SlotWalk& walk_;
  const std::byte* const data_ = space_.data + start_;
  const Bounds committed_ = CommittedAround(space_, start_);
  const NearField key_{space_.key};
  uint64_t effort_ = 0;
  Status status_;
};

}  // namespace

bool SlotWalk::Begin(const HeapView& heap) {
  return rows.Reset(heap.row_count) && objects.Reserve(kPart / kLeastGranule + kAhead);
}

Status SlotWalk::Search(const Job& job, const SlotQuery& query, const SpaceView& space,
                        uint64_t chunk) {
  return job.model.view().encodings[0].width == 4
             ? ChunkWalk<uint32_t>(job, query, space, chunk, *this).Run()
             : ChunkWalk<uint64_t>(job, query, space, chunk, *this).Run();
}

}  // namespace gcoffload
