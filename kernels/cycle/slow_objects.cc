#include "kernels/cycle/slow_objects.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

namespace gcoffload {

void SlowObjects::AddAll(const SlowObjects& other) {
  for (size_t cause = 0; cause < tallies_.size(); ++cause) {
    tallies_[cause].Add(other.tallies_[cause]);
  }
}

uint64_t SlowObjects::total() const {
  uint64_t objects = 0;
  for (const Tally& tally : tallies_) objects += tally.objects;
  return objects;
}

void SlowObjects::Describe(std::span<char> line) const {
  constexpr int kCausesShown = 3;
  auto rest = tallies_;
  line[0] = '\0';
  size_t length = 0;
  for (int shown = 0; shown < kCausesShown && length < line.size(); ++shown) {
    Tally& most = *std::ranges::max_element(rest, {}, &Tally::objects);
    if (most.objects == 0) return;
    const Words& words = kWords[&most - rest.data()];
    length += std::snprintf(&line[length], line.size() - length,
                            "%s%" PRIu64 " like those of %s %u, which %s", shown == 0 ? "" : "; ",
                            most.objects, words.subject, most.leader, words.complaint);
    most.objects = 0;
  }
}

}  // namespace gcoffload
