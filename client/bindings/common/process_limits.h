// Limits that a program has put on itself, not knowing that it has an agent.
#pragma once

#include <cstdint>

namespace gcoffload::binding {

// Call as early as possible; later calls do nothing.
void RememberSeccompFilters();
// Such a filter may kill the process for a system call that only the agent makes.
bool HasNewSeccompFilter();

bool HasAddressSpaceFor(uint64_t bytes);

}  // namespace gcoffload::binding
