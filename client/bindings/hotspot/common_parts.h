// What all of a JVM's offloaded tasks have in common.
#pragma once

#include "client/bindings/common/policy.h"
#include "client/bindings/common/settings.h"
#include "client/bindings/hotspot/fallback.h"
#include "client/bindings/hotspot/jvm/hooks.h"
#include "client/bindings/hotspot/steward.h"

namespace gcoffload::hotspot {

struct Common {
  // For a concurrent task. A refusal helps only if HotSpot would end it sooner. A task that a
  // thread waits for has no time to spare, however empty the heap is.
  std::optional<Due> DueFor(const binding::Policy& policy) const {
    if (!settings.backs_off() || RequestHook::AnyThreadWaits()) return std::nullopt;
    const binding::Seconds expected = policy.daemon().cpu;
    const binding::Seconds left = full_at - Clock::now();
    return Due{std::max({left, policy.own().wall, 1.5 * expected}), expected};
  }

  const Jvm& jvm;
  const binding::Settings& settings;
  JavaHeap& heap;
  DescribedHeap& described;
  Steward& steward;
  // Made at first use, with safepoints held off. That orders a concurrent cycle and a full one.
  std::optional<Terminators> terminators;
  std::optional<Classes> classes;
  Clock::time_point full_at;  // as the last concurrent mark reckoned
};

}  // namespace gcoffload::hotspot
