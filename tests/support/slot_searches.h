// Steps of a script that search for slots.
#pragma once

#include "tests/support/random_heap.h"

namespace gcoffload::test {

// Into about half of the pages of a space.
Step RandomSearch(const TestHeap& heap, uint64_t seed);

// One after the first closure, one at the end, and one in a cycle that has only preset marks.
void AddSlotSearches(RandomHeap& random, uint64_t seed);

}  // namespace gcoffload::test
