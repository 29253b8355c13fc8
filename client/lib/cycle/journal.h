// What a cycle's closures have listed that a fallback or the verifier must know: weak slots and
// ephemerons left pending, and what has been delivered once and must not be again. Each change
// costs by the items that it adds.
#pragma once

#include <array>

#include "shm/page_vector.h"

namespace gcoffload::client {

class Journal {
 public:
  void Clear() {
    items_.Trim();
    forgotten_before_ = {};
  }

  // Takes what it needs of a closure's list. False when out of memory.
  [[nodiscard]] bool Add(std::span<const format::Item> listed) {
    using enum format::ItemKind;
    return std::ranges::all_of(listed, [&](const format::Item& item) {
      return item.kind == kObject || item.kind == kMatch || item.kind == kLiveBytes ||
             items_.Push(item);
    });
  }

  // The pending items of these weak classes have been listed, or have become strong.
  void Forget(uint32_t strengths) {
    for (uint32_t strength = 0; strength <= format::kMaxStrength; ++strength) {
      if ((strengths >> strength & 1) != 0) forgotten_before_[strength] = items_.size();
    }
  }

  // Pending items whose targets have been marked since are among them.
  std::span<const format::Item> Compact() {
    items_.EraseIf([&](const format::Item& item) {
      const auto place = static_cast<size_t>(&item - items_.data());
      return IsPending(item) && place < forgotten_before_[item.strength % forgotten_before_.size()];
    });
    forgotten_before_ = {};
    return items_;
  }

 private:
  PageVector<format::Item> items_;
  std::array<size_t, format::kMaxStrength + 1> forgotten_before_{};
};

}  // namespace gcoffload::client
