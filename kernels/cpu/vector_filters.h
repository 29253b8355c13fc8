// The filters of slot_filter.h for x86-64: a cache line at a time, with no branch on how many slots
// an object has or which of them are null. Those branches are most of what a scalar marker
// mispredicts.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>

#include <array>
#include <bit>

#include "kernels/cpu/slot_filter.h"

#define GCO_AVX2 gnu::target("avx2,bmi,bmi2,popcnt")
#define GCO_AVX512 gnu::target("avx512f,avx512vl,avx512dq,bmi,bmi2,popcnt")

namespace gcoffload {

// Calls Filter::PackLine for each cache line that the slots lie in, because a masked load still
// waits for every line that it covers.
template <typename Filter, typename Slot>
[[gnu::always_inline]] inline void PackByLines(const std::byte* slots, uint64_t mask, Slot*& end) {
  constexpr uint32_t kLanes = 64 / sizeof(Slot);
  const uint32_t lead = reinterpret_cast<uintptr_t>(slots) / sizeof(Slot) % kLanes;
  slots -= lead * sizeof(Slot);
  Filter::PackLine(slots, mask << lead, end);
  for (mask >>= kLanes - lead; mask != 0; mask >>= kLanes) Filter::PackLine(slots += 64, mask, end);
}

// For each mask of lanes, eight 32-bit words: the low bits of each say which word a permutation
// puts there to pack those lanes together, and the sign whether its own lane is one of them.
template <uint32_t kLanes>
constexpr auto PackingTable() {
  constexpr uint32_t kWords = 8 / kLanes;
  std::array<std::array<uint32_t, 8>, 1 << kLanes> table{};
  for (uint32_t mask = 0; mask < table.size(); ++mask) {
    for (uint32_t word = 0, packed = 0; word < 8; ++word) {
      if ((mask >> word / kWords & 1) == 0) continue;
      table[mask][word] |= 1U << 31;
      table[mask][packed++] |= word;
    }
  }
  return table;
}

class Avx2Filter {
 public:
  using Addresses [[gnu::vector_size(32)]] = uint64_t;
  static void Reverse(Addresses& lanes) {
    lanes = __builtin_shufflevector(lanes, lanes, 3, 2, 1, 0);
  }

  static bool Supported() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  }

  template <typename Stage>
  [[GCO_AVX2, gnu::flatten, gnu::noinline]] static auto Run(const Stage& stage) {
    return stage();
  }

  template <typename Slot>
  [[GCO_AVX2]] static void Pack(const std::byte* slots, uint64_t mask, Slot*& end) {
    PackByLines<Avx2Filter>(slots, mask, end);
  }

  template <typename Slot>
  [[GCO_AVX2]] static void PackLine(const std::byte* line, uint64_t mask, Slot*& end) {
    constexpr uint32_t kLanes = 32 / sizeof(Slot);
    for (uint32_t half = 0; half < 2; ++half) {
      const uint64_t wanted = mask >> half * kLanes & LowBits(kLanes);
      const __m256i plan = Plan<kLanes>(wanted);
      const __m256i slots =
          _mm256_maskload_epi32(reinterpret_cast<const int*>(line) + 8 * half, plan);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(end),
                          _mm256_permutevar8x32_epi32(slots, plan));
      end += std::popcount(wanted);
    }
  }

  template <typename Slot>
  [[GCO_AVX2]] static void CopyHead(const std::byte* object, const FewSlots& few, Slot* to) {
    const __m256i plan = _mm256_cvtepu8_epi32(_mm_loadu_si64(few.words.data()));
    const __m256i head = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(object + few.start));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_permutevar8x32_epi32(head, plan));
  }

  template <typename Slot>
  [[GCO_AVX2]] static VmAddress* Sift(const SlotFilter filter, std::span<Slot> packed,
                                      VmAddress* out) {
    constexpr uint64_t kSign = uint64_t{1} << 63;  // flipped, as the comparison is signed
    const format::Encoding& encoding = filter.encoding;
    std::fill_n(packed.data() + packed.size(), 4, 0);
    for (size_t i = 0; i < packed.size(); i += 4) {
      const __m256i raw = sizeof(Slot) == 8
                              ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&packed[i]))
                              : _mm256_cvtepu32_epi64(
                                    _mm_loadu_si128(reinterpret_cast<const __m128i*>(&packed[i])));
      const __m256i bits = raw & All(encoding.mask);
      const __m256i addresses =
          _mm256_add_epi64(_mm256_sllv_epi64(bits, All(encoding.shift)), All(encoding.base));
      const __m256i outside =
          _mm256_cmpgt_epi64(_mm256_sub_epi64(addresses, All(Raw(filter.hull_begin) ^ kSign)),
                             All(filter.hull_last ^ kSign));
      const __m256i kept = _mm256_andnot_si256(
          outside | _mm256_cmpeq_epi64(bits, All(0)),
          _mm256_cmpeq_epi64(raw & All(encoding.tag_mask), All(encoding.tag_value)));
      const auto lanes = static_cast<uint32_t>(_mm256_movemask_pd(_mm256_castsi256_pd(kept)));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                          _mm256_permutevar8x32_epi32(addresses, Plan<4>(lanes)));
      out += std::popcount(lanes);
    }
    return out;
  }

 private:
  template <uint32_t kLanes>
  [[GCO_AVX2]] static __m256i Plan(uint64_t lanes) {
    alignas(32) static constexpr auto kTable = PackingTable<kLanes>();
    return _mm256_load_si256(reinterpret_cast<const __m256i*>(&kTable[lanes]));
  }
  [[GCO_AVX2]] static __m256i All(uint64_t value) {
    return _mm256_set1_epi64x(static_cast<long long>(value));
  }
};

class Avx512Filter {
 public:
  using Addresses [[gnu::vector_size(64)]] = uint64_t;
  static void Reverse(Addresses& lanes) {
    lanes = __builtin_shufflevector(lanes, lanes, 7, 6, 5, 4, 3, 2, 1, 0);
  }

  static bool Supported() {
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("bmi2");
  }

  template <typename Stage>
  [[GCO_AVX512, gnu::flatten, gnu::noinline]] static auto Run(const Stage& stage) {
    return stage();
  }

  template <typename Slot>
  [[GCO_AVX512]] static void Pack(const std::byte* slots, uint64_t mask, Slot*& end) {
    PackByLines<Avx512Filter>(slots, mask, end);
  }

  [[GCO_AVX512]] static void PackLine(const std::byte* line, uint64_t mask, uint64_t*& end) {
    const auto wanted = static_cast<__mmask8>(mask);
    Append(end, wanted, _mm512_maskz_loadu_epi64(wanted, line));
  }
  [[GCO_AVX512]] static void PackLine(const std::byte* line, uint64_t mask, uint32_t*& end) {
    const auto wanted = static_cast<__mmask16>(mask);
    const __m512i slots = _mm512_maskz_loadu_epi32(wanted, line);
    _mm512_storeu_si512(end, _mm512_mask_compress_epi32(slots, wanted, slots));
    end += std::popcount(uint32_t{wanted});
  }

  template <typename Slot>
  [[GCO_AVX512]] static void CopyHead(const std::byte* object, const FewSlots& few, Slot* to) {
    Avx2Filter::CopyHead(object, few, to);
  }

  template <typename Slot>
  [[GCO_AVX512]] static VmAddress* Sift(const SlotFilter filter, std::span<Slot> packed,
                                        VmAddress* out) {
    const format::Encoding& encoding = filter.encoding;
    for (size_t i = 0; i < packed.size(); i += 8) {
      const auto wanted =
          static_cast<__mmask8>(packed.size() - i < 8 ? LowBits(packed.size() - i) : 0xff);
      const __m512i raw =
          sizeof(Slot) == 8
              ? _mm512_maskz_loadu_epi64(wanted, &packed[i])
              : _mm512_maskz_cvtepu32_epi64(wanted, _mm256_maskz_loadu_epi32(wanted, &packed[i]));
      const __m512i bits = raw & All(encoding.mask);
      const __mmask8 references =
          _mm512_mask_cmpeq_epi64_mask(_mm512_test_epi64_mask(bits, bits),
                                       raw & All(encoding.tag_mask), All(encoding.tag_value));
      const __m512i addresses = _mm512_add_epi64(
          _mm512_maskz_sllv_epi64(wanted, bits, All(encoding.shift)), All(encoding.base));
      const __mmask8 kept = _mm512_mask_cmple_epu64_mask(
          references, _mm512_sub_epi64(addresses, All(Raw(filter.hull_begin))),
          All(filter.hull_last));
      Append(out, kept, addresses);
    }
    return out;
  }

 private:
  [[GCO_AVX512]] static __m512i All(uint64_t value) {
    return _mm512_set1_epi64(static_cast<long long>(value));
  }
  // Merging, because on Zen 4 the zeroing form waits for its destination's old value.
  template <typename Word>
  [[GCO_AVX512]] static void Append(Word*& end, __mmask8 kept, __m512i values) {
    _mm512_storeu_si512(end, _mm512_mask_compress_epi64(values, kept, values));
    end += std::popcount(uint32_t{kept});
  }
};

}  // namespace gcoffload
#endif
