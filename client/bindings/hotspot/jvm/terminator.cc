#include "client/bindings/hotspot/jvm/terminator.h"

#include <algorithm>
#include <array>

namespace gcoffload::hotspot {
namespace {

// How far to look for a pointer.
constexpr size_t kTaskWords = 8;
constexpr uint32_t kMostWorkers = 4096;

}  // namespace

// The count of workers that have offered to stop follows the queues, after padding of a cache line
// or two. It is back at zero unless all have.
bool Terminator::Reset() const {
  std::array<Address, 20> before{};
  std::copy_n(&At(address_), before.size(), before.begin());
  reset_(address_, workers());
  return !std::equal(before.begin(), before.end(), &At(address_));
}

Terminators::Terminators(const Libjvm& libjvm)
    : generic_sets_(libjvm.TypesNamed("19GenericTaskQueueSet")),
      shenandoah_sets_(libjvm.TypesNamed("27ShenandoahObjToScanQueueSet")),
      reset_(libjvm.Function<Terminator::ResetFunction>("_ZN14TaskTerminator15reset_for_reuseEj")) {
}

bool Terminators::IsQueueSetVtable(Address vtable) const {
  return generic_sets_.HaveVtable(vtable) || shenandoah_sets_.HaveVtable(vtable);
}

// A count of workers, then a set of at least that many queues.
bool Terminators::StartsAt(const Address* words) const {
  const auto workers = static_cast<uint32_t>(words[0]);
  if (workers == 0 || workers > kMostWorkers) return false;
  const std::vector<Address> set = Peek(words[1], 2);
  return IsQueueSetVtable(set[0]) && workers <= static_cast<uint32_t>(set[1]);
}

Terminator Terminators::MemberOf(Address object, size_t within_words) const {
  const size_t word = Search(Peek(object, within_words), 2, "the workers' terminator",
                             [&](const Address* words) { return StartsAt(words); });
  return {object + word * kWordBytes, reset_};
}

Terminator Terminators::PointedAtBy(Address object) const {
  const std::vector<Address> fields = Peek(object, kTaskWords);
  return {fields[Search(fields, 1, "the workers' terminator",
                        [&](const Address* field) { return StartsAt(Peek(*field, 2).data()); })],
          reset_};
}

}  // namespace gcoffload::hotspot
