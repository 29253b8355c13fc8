#include "tests/support/slot_searches.h"

#include "tests/support/random.h"

namespace gcoffload::test {

Step RandomSearch(const TestHeap& heap, uint64_t seed) {
  constexpr uint32_t kShift = 12;
  Random random(seed);
  const format::Space& space = heap.spaces[random.Below(heap.spaces.size())].space;
  const uint64_t encoding = random.Below(2) * random.Below(heap.encodings.size());
  Search search{space.base, std::vector<uint8_t>(space.size >> kShift), kShift,
                static_cast<uint32_t>(encoding)};
  for (uint8_t& target : search.targets) target = static_cast<uint8_t>(random.Below(2) * 200);
  return {.kind = Step::kFindSlots, .search = std::move(search)};
}

void AddSlotSearches(RandomHeap& random, uint64_t seed) {
  std::vector<Step>& script = random.heap.script;
  script.insert(std::ranges::find(script, Step::kClosure, &Step::kind) + 1,
                RandomSearch(random.heap, 3 * seed));
  script.push_back(RandomSearch(random.heap, 3 * seed + 1));
  script.push_back({Step::kPrepare});
  Step& preset = script.emplace_back(RandomSearch(random.heap, 3 * seed + 2));
  for (size_t i = 0; i < random.objects.size(); i += 2) {
    preset.preset_marks.push_back(random.objects[i].address);
  }
}

}  // namespace gcoffload::test
