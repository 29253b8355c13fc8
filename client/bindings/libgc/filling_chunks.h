// A chunk that libgc is about to fill with small objects will all be resident soon. One huge page
// then costs less than a fault for each small one, and less than copying those later.
#pragma once

#include "client/bindings/libgc/arena.h"
#include "client/bindings/libgc/libgc.h"

namespace gcoffload::libgc {

// With libgc's lock held. Returns whether it found one; the next call finds the next.
bool MakeFillingChunkHuge(const Libgc& libgc, Arena& arena);

}  // namespace gcoffload::libgc
