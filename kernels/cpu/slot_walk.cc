#include "kernels/cpu/slot_walk.h"

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/slot_filter.h"
#include "kernels/model/marked_objects.h"

namespace gcoffload {
namespace {

constexpr uint64_t kSieveEntries = 1 << 16;
// A narrow slot's upper half can be loaded as it is.
constexpr uint32_t kNarrowShift = 16;

constexpr uint64_t kLine = 64;
// Bytes. The processor's own prefetching stops at the end of each small page.
constexpr uint64_t kAhead = 2048;
// Words of marks. Bytes under a block of them that has no mark are not read.
constexpr uint64_t kBlockWords = 8;
// Slots, between two looks at the job's limits.
constexpr uint64_t kEffortUnchecked = 1 << 16;

template <typename Slot>
class ChunkWalk {
 public:
  ChunkWalk(const Job& job, const SlotQuery& query, const Sieve& sieve, const SpaceView& space,
            PageVector<VmAddress>& found)
      : job_(job), query_(query), sieve_(sieve), space_(space), found_(found) {}

  Status Run(uint64_t chunk) {
    const uint64_t begin = chunk << format::kChunkShift;
    const uint64_t end = std::min(begin + format::kChunkSize, space_.extent);
    if (!sieve_.Suits(space_)) {
      ForEachMarked(space_, begin, end, [&](VmAddress object) {
        Search(object - space_.base);
        return status_.ok();
      });
      return status_;
    }
    const uint64_t block = kBlockWords * 64 << space_.granule_shift;
    for (uint64_t first = begin; first < end && status_.ok(); first += block) {
      SieveBlock(first, std::min(first + block, end));
    }
    Search(last_);  // it may reach into the next chunk
    return status_;
  }

  // The sink of kernels/model/slot_search.h.
  void Slots(const SlotRange& range) {
    constexpr uint64_t kInLine = kLine / sizeof(Slot);
    const bool is_dense =
        range.kind == format::RunKind::kSlots && range.pattern == 1 && range.stride == sizeof(Slot);
    const std::byte* const first = space_.data + (range.first - space_.base);
    for (uint64_t i = 0; i < range.count && Spend(kInLine * (HighestBit(range.pattern | 1) + 1));) {
      const uint64_t end = std::min(i + kInLine, range.count);
      if (is_dense && !sieve_.MayWantAny<Slot>(first + i * sizeof(Slot), end - i)) i = end;
      for (; i < end; ++i) SearchElement(heap_, query_, range, i, *this);
    }
  }
  void Add(VmAddress entry) {
    if (!found_.Push(entry)) status_ = OutOfMemory("slots");
  }

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  // The last marked object that starts from `first` to `offset`, or else the last before them.
  uint64_t OwnerOf(uint64_t first, uint64_t offset) const {
    const uint32_t shift = space_.granule_shift;
    uint64_t word = (offset >> shift) / 64;
    uint64_t bits = space_.marks[word] & LowBits((offset >> shift) % 64 + 1);
    while (bits == 0 && word > (first >> shift) / 64) bits = space_.marks[--word];
    return bits != 0 ? (word * 64 + HighestBit(bits)) << shift : last_;
  }

  void SieveBlock(uint64_t first, uint64_t end) {
    const uint64_t last = OwnerOf(first, end - 1);
    if (last == last_) return Search(last_);
    const std::byte* const data = space_.data;
    for (uint64_t line = first; line < end; line += kLine) {
      Prefetch(data + line + kAhead);
      if (sieve_.MayWantAny<Slot>(data + line, kLine / sizeof(Slot))) [[unlikely]] {
        SearchLine(first, line);
      }
    }
    last_ = last;
  }

  [[gnu::noinline]] void SearchLine(uint64_t first, uint64_t line) {
    const format::Encoding encoding = heap_.encodings[query_.encoding];
    uint32_t wanted = 0;
    for (uint32_t i = 0; i < kLine / sizeof(Slot); ++i) {
      wanted |=
          uint32_t{query_.Wants(encoding, LoadOnce<Slot>(space_.data + line + i * sizeof(Slot)))}
          << i;
    }
    for (; wanted != 0; wanted &= wanted - 1) {
      Search(OwnerOf(first, line + LowestBit(wanted) * sizeof(Slot)));
    }
  }

  void Search(uint64_t object) {
    if (std::exchange(searched_, object) == object || object == kNone || !Spend(1)) return;
    SearchObject(heap_, query_, space_, space_.base + object, *this);
  }

  // Objects can be made to overlap, so nothing else bounds the work or the list.
  bool Spend(uint64_t effort) {
    effort_ += effort;
    if (effort_ > kEffortUnchecked && status_.ok()) [[unlikely]] {
      effort_ = 0;
      status_ =
          found_.size() > job_.ledger.max_items() ? job_.ledger.OverLimit() : job_.control.Poll();
    }
    return status_.ok();
  }

  const Job& job_;
  const HeapView& heap_ = job_.model.view();
  const SlotQuery& query_;
  const Sieve& sieve_;
  const SpaceView& space_;
  PageVector<VmAddress>& found_;
  // Offsets of objects: the last before the block at hand, and the last that was searched.
  uint64_t last_ = kNone;
  uint64_t searched_ = kNone;
  uint64_t effort_ = 0;
  Status status_;
};

}  // namespace

template <typename Slot>
bool Sieve::MayWantAny(const std::byte* first, size_t count) const {
  const uint8_t* const entries = entries_.data();
  uint8_t any = 0;
#pragma GCC unroll 16
  for (size_t i = 0; i < count; ++i) {
    const std::byte* const slot = first + i * sizeof(Slot);
    any |= entries[sizeof(Slot) == 4 ? LoadOnce<uint16_t>(slot + kNarrowShift / 8)
                                     : (LoadOnce<Slot>(slot) >> shift_) % kSieveEntries];
  }
  return any != 0;
}

bool Sieve::Build(const HeapView& heap, const SlotQuery& query) {
  const format::Encoding& encoding = heap.encodings[query.encoding];
  width_ = encoding.width;
  const auto is_aligned = [&](int64_t offset) { return offset >= 0 && offset % width_ == 0; };
  rows_suit_ = std::ranges::all_of(std::span(heap.runs, heap.run_count), [&](auto& run) {
    return run.encoding != query.encoding ||
           (is_aligned(run.offset) && is_aligned(run.stride) && is_aligned(run.value_offset));
  });

  shift_ = width_ == 4
               ? kNarrowShift
               : query.region_shift - std::min<uint32_t>(query.region_shift, encoding.shift);
  const uint32_t address_shift = shift_ + encoding.shift;
  entries_.Clear();
  if (!entries_.Resize(kSieveEntries)) return false;
  // Those bits must be the address's, and a region must not take long to enter.
  if (address_shift > 48 || (~encoding.mask >> shift_) % kSieveEntries != 0 ||
      query.regions << (std::max(query.region_shift, address_shift) - address_shift) >
          format::kMaxTargetRegions) {
    std::ranges::fill(entries_, 1);
    return true;
  }
  const uint64_t size = uint64_t{1} << query.region_shift;
  for (uint64_t region = 0; region < query.regions; ++region) {
    if (query.targets[region] == 0) continue;
    const uint64_t start = Raw(query.base) + region * size - encoding.base;
    const uint64_t more = ((start & LowBits(address_shift)) + size - 1) >> address_shift;
    for (uint64_t i = 0; i <= more; ++i)
      entries_[((start >> address_shift) + i) % kSieveEntries] = 1;
  }
  return true;
}

Status SearchChunk(const Job& job, const SlotQuery& query, const Sieve& sieve,
                   const SpaceView& space, uint64_t chunk, PageVector<VmAddress>& found) {
  return job.model.view().encodings[query.encoding].width == 4
             ? ChunkWalk<uint32_t>(job, query, sieve, space, found).Run(chunk)
             : ChunkWalk<uint64_t>(job, query, sieve, space, found).Run(chunk);
}

}  // namespace gcoffload
