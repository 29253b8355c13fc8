// Predicts what an offloaded mark would take, from the marks that a collection has just left in
// libgc's headers. The policy corrects it by what it measures.
#pragma once

#include "client/bindings/common/policy.h"
#include "client/bindings/libgc/libgc.h"

namespace gcoffload::libgc {

binding::Seconds ForecastMark(const Layout& layout);

}  // namespace gcoffload::libgc
