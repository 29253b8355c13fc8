// Predicts what offloading would cost, from the marks that a collection has just left in libgc's
// headers. BackOff corrects it by what it measures.
#pragma once

#include "client/bindings/common/back_off.h"
#include "client/bindings/libgc/libgc.h"

namespace gcoffload::libgc {

struct Forecast {
  binding::Seconds mark{};     // the whole of an offloaded mark
  binding::Seconds sharing{};  // moving the heap into shared memory

  static Forecast From(const Layout& layout);
};

}  // namespace gcoffload::libgc
