// The collectors' mark bitmaps, read and written in the layout of gco_space_info::marks: one bit a
// granule from the heap's start. No other thread may mark in the words that a call covers.
#pragma once

#include <bit>
#include <span>

#include "client/bindings/hotspot/jvm/classes.h"

namespace gcoffload::hotspot {

// The place of an object's mark.
struct Granule {
  static Granule LastOf(uint64_t bits, uint64_t word) {
    return {word * 64 + std::bit_width(bits) - 1};
  }

  uint64_t word() const { return number / 64; }
  uint64_t bit() const { return uint64_t{1} << number % 64; }

  uint64_t number;
};

template <typename Visit>
void ForEachBit(uint64_t bits, uint64_t word, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(Granule{word * 64 + std::countr_zero(bits)});
}

class Bitmap {
 public:
  virtual ~Bitmap() = default;

  // Which objects are strongly marked.
  virtual uint64_t Read(uint64_t word) const = 0;
  bool IsMarked(Granule granule) const { return (Read(granule.word()) & granule.bit()) != 0; }
  // Marks these objects, and leaves only those whose bytes HotSpot has counted already.
  virtual void Merge(uint64_t first_word, std::span<uint64_t> objects) = 0;
};

// G1's, and Parallel's since JDK 23.
class PlainBitmap : public Bitmap {
 public:
  explicit PlainBitmap(Address words) : words_(&At<uint64_t>(words)) {}

  uint64_t Read(uint64_t word) const override { return words_[word]; }
  void Merge(uint64_t first_word, std::span<uint64_t> objects) override;

 private:
  uint64_t* words_;
};

// Shenandoah's: a bit for strongly reachable, then one for reachable from a finalizer.
class TwoStrengthBitmap : public Bitmap {
 public:
  explicit TwoStrengthBitmap(Address words) : words_(&At<uint64_t>(words)) {}

  uint64_t Read(uint64_t word) const override;
  uint64_t ReadEither(uint64_t word) const;
  void Merge(uint64_t first_word, std::span<uint64_t> objects) override;

 private:
  uint64_t* words_;
};

// Parallel's older one, with a second bitmap for each object's last granule. Filling that is the
// only import which reads every object.
class TwoEndedBitmap : public PlainBitmap {
 public:
  TwoEndedBitmap(Address starts, Address ends, const Jvm& jvm, const Classes& classes);

  void Merge(uint64_t first_word, std::span<uint64_t> objects) override;

 private:
  uint64_t* ends_;
  Address heap_start_;
  uint32_t granule_shift_;
  const Classes& classes_;
};

}  // namespace gcoffload::hotspot
