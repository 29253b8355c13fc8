// The objects of a cycle that missed the CPU engine's fast loop, by cause.
#pragma once

#include <array>
#include <span>

#include "kernels/model/slow_cause.h"

namespace gcoffload {

class SlowObjects {
 public:
  struct Words {
    const char* subject;
    const char* complaint;
  };
  static constexpr Words kWords[] = {
#define GCO_SLOW_CAUSE_WORDS(identifier, ...) {__VA_ARGS__},
      GCO_FOR_EACH_SLOW_CAUSE(GCO_SLOW_CAUSE_WORDS)
#undef GCO_SLOW_CAUSE_WORDS
  };

  // `subject` is the number of the row, block class or space.
  void Add(SlowCause cause, uint32_t subject) {
    if (cause != SlowCause::kNone) tallies_[static_cast<size_t>(cause)].Add({1, 1, subject});
  }
  void AddAll(const SlowObjects& other);

  uint64_t total() const;
  // One line on the commonest causes, cut to fit.
  void Describe(std::span<char> line) const;

 private:
  // Boyer and Moore's vote: a subject that has most of the objects ends up as the leader.
  struct Tally {
    uint64_t objects;
    uint64_t lead;
    uint32_t leader;

    void Add(const Tally& other) {
      objects += other.objects;
      if (other.leader == leader) {
        lead += other.lead;
      } else if (other.lead <= lead) {
        lead -= other.lead;
      } else {
        lead = other.lead - lead;
        leader = other.leader;
      }
    }
  };

  std::array<Tally, std::size(kWords)> tallies_{};
};

}  // namespace gcoffload
