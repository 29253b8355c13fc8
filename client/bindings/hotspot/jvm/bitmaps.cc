#include "client/bindings/hotspot/jvm/bitmaps.h"

namespace gcoffload::hotspot {
namespace {

constexpr uint64_t kEvenBits = 0x5555'5555'5555'5555;
// Far enough to hide a miss, when objects are read in address order.
constexpr uint64_t kPrefetchBytes = 2048;

// Moves bit i to bit 2i.
uint64_t Spread(uint32_t half) {
  uint64_t bits = half;
  bits = (bits | bits << 16) & 0x0000'ffff'0000'ffff;
  bits = (bits | bits << 8) & 0x00ff'00ff'00ff'00ff;
  bits = (bits | bits << 4) & 0x0f0f'0f0f'0f0f'0f0f;
  bits = (bits | bits << 2) & 0x3333'3333'3333'3333;
  return (bits | bits << 1) & kEvenBits;
}

// Moves bit 2i to bit i.
uint64_t Gather(uint64_t bits) {
  bits &= kEvenBits;
  bits = (bits | bits >> 1) & 0x3333'3333'3333'3333;
  bits = (bits | bits >> 2) & 0x0f0f'0f0f'0f0f'0f0f;
  bits = (bits | bits >> 4) & 0x00ff'00ff'00ff'00ff;
  bits = (bits | bits >> 8) & 0x0000'ffff'0000'ffff;
  return (bits | bits >> 16) & 0xffff'ffff;
}

// Relaxed: mutators read marks only to drop entries from their logs, and a stale zero keeps one.
void Store(uint64_t& word, uint64_t value) { __atomic_store_n(&word, value, __ATOMIC_RELAXED); }

}  // namespace

void PlainBitmap::Merge(uint64_t first_word, std::span<uint64_t> objects) {
  uint64_t* word = words_ + first_word;
  for (uint64_t& bits : objects) {
    if (bits != 0) {
      const uint64_t old = *word;
      Store(*word, old | bits);
      bits &= old;
    }
    ++word;
  }
}

uint64_t TwoStrengthBitmap::Read(uint64_t word) const {
  return Gather(words_[2 * word]) | Gather(words_[2 * word + 1]) << 32;
}

uint64_t TwoStrengthBitmap::ReadEither(uint64_t word) const {
  const uint64_t low = words_[2 * word];
  const uint64_t high = words_[2 * word + 1];
  return (low | high) == 0 ? 0 : Gather(low | low >> 1) | Gather(high | high >> 1) << 32;
}

void TwoStrengthBitmap::Merge(uint64_t first_word, std::span<uint64_t> objects) {
  uint64_t* pair = words_ + 2 * first_word;
  for (uint64_t& bits : objects) {
    if (bits != 0) {
      const uint64_t counted = ReadEither((pair - words_) / 2);
      Store(pair[0], pair[0] | Spread(static_cast<uint32_t>(bits)));
      Store(pair[1], pair[1] | Spread(static_cast<uint32_t>(bits >> 32)));
      bits &= counted;
    }
    pair += 2;
  }
}

TwoEndedBitmap::TwoEndedBitmap(Address starts, Address ends, const Jvm& jvm, const Classes& classes)
    : PlainBitmap(starts),
      ends_(&At<uint64_t>(ends)),
      heap_start_(jvm.reserved().start),
      granule_shift_(jvm.granule_shift()),
      classes_(classes) {}

void TwoEndedBitmap::Merge(uint64_t first_word, std::span<uint64_t> objects) {
  // Atomic, as HotSpot may be marking the end of an object that starts in an earlier region.
  uint64_t end_word = 0;
  uint64_t end_bits = 0;
  const auto flush = [&] {
    if (end_bits != 0) __atomic_fetch_or(&ends_[end_word], end_bits, __ATOMIC_RELAXED);
    end_bits = 0;
  };
  for (size_t i = 0; i < objects.size(); ++i) {
    ForEachBit(objects[i], first_word + i, [&](Granule granule) {
      const Address object = heap_start_ + (granule.number << granule_shift_);
      __builtin_prefetch(&At(object + kPrefetchBytes));
      const Granule last{granule.number + (classes_.BytesOf(object) >> granule_shift_) - 1};
      if (last.word() != end_word) flush();
      end_word = last.word();
      end_bits |= last.bit();
    });
  }
  flush();
  PlainBitmap::Merge(first_word, objects);
}

}  // namespace gcoffload::hotspot
