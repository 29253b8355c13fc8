// Why an object misses the CPU engine's fast loop. docs/embedding.md has the same list for users.
#pragma once

#include <cstdint>

namespace gcoffload {

// Identifier, what it is said of, and what is said.
#define GCO_FOR_EACH_SLOW_CAUSE(CAUSE)                                                        \
  CAUSE(kNone, "", "")                                                                        \
  CAUSE(kDeferredRow, "row", "is deferred")                                                   \
  CAUSE(kWeakRun, "row", "has ephemerons or many weak slots")                                 \
  CAUSE(kRunEncoding, "row", "has a run that is not of encoding 0")                           \
  CAUSE(kVariableFirst, "row", "has a run whose first element is read from the object")       \
  CAUSE(kIrregularTail, "row", "has a long run that is not consecutive slots near its start") \
  CAUSE(kSecondTail, "row", "has two long or variable runs")                                  \
  CAUSE(kScatteredSlots, "row", "has fixed slots that do not fit in one mask of 64")          \
  CAUSE(kDeferredClass, "block class", "is deferred")                                         \
  CAUSE(kDescriptorClass, "block class", "is scanned by descriptor")                          \
  CAUSE(kClassEncoding, "block class", "is not of encoding 0")                                \
  CAUSE(kLongBitmap, "block class", "has a bitmap for a large or variable size")              \
  CAUSE(kWeakTag, "space", "is in a heap whose encoding 0 has a weak tag")                    \
  CAUSE(kRedirects, "space", "is typed, in a heap that has a redirect row")                   \
  CAUSE(kConservative, "space", "is typed, in a heap whose encoding 0 is conservative")       \
  CAUSE(kFarKey, "space", "has its key over 1 KiB from its objects")

enum class SlowCause : uint8_t {
#define GCO_SLOW_CAUSE_IDENTIFIER(identifier, ...) identifier,
  GCO_FOR_EACH_SLOW_CAUSE(GCO_SLOW_CAUSE_IDENTIFIER)
#undef GCO_SLOW_CAUSE_IDENTIFIER
};

}  // namespace gcoffload
