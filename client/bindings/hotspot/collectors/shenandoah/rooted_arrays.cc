#include "client/bindings/hotspot/collectors/shenandoah/rooted_arrays.h"

#include "client/bindings/hotspot/jvm/barrier_log.h"

namespace gcoffload::hotspot {
namespace {

constexpr size_t kBarrierSetWords = 256;

const RootedArrays* installed = nullptr;
// The closure also serves the marking loop, where it may mark weakly.
thread_local bool is_scanning_roots = false;

}  // namespace

RootedArrays::RootedArrays(const Jvm& jvm, const Collector::Traits& traits)
    : libjvm_(jvm.libjvm()),
      barriers_(libjvm_.Get("_ZN10BarrierSet12_barrier_setE").address),
      log_type_({libjvm_.Get("_ZTV" + traits.log)}),
      slots_{&libjvm_.Slot(traits.closures[0], "6do_oopEP9narrowOop"),
             &libjvm_.Slot(traits.closures[0], "6do_oopEPP7oopDesc")} {}

void RootedArrays::Install(const Classes& classes) {
  if (installed != nullptr) return;
  log_ = At(barriers_) +
         kWordBytes * Search(Peek(At(barriers_), kBarrierSetWords), 1, "the barrier's log",
                             [&](const Address* word) { return log_type_.HaveVtable(*word); });
  classes_ = &classes;
  installed = this;
  libjvm_.Patch(*slots_[0], reinterpret_cast<Address>(&Visit<uint32_t>));
  libjvm_.Patch(*slots_[1], reinterpret_cast<Address>(&Visit<Address>));
}

void RootedArrays::DivertDuring(const Collector::Work& work) {
  is_scanning_roots = true;
  work();
  is_scanning_roots = false;
}

template <typename Word>
void RootedArrays::Visit(Address closure, Address slot) {
  constexpr bool kWide = sizeof(Word) == sizeof(Address);
  if (is_scanning_roots) {
    const Classes& classes = *installed->classes_;
    const Address object = kWide ? Acquire(slot) : classes.Load({slot});
    if (object != 0 && classes.ReferenceArrayLength(object) >= kLongArray) {
      return installed->Log(object);
    }
  }
  reinterpret_cast<void (*)(Address, Address)>(installed->methods_[kWide])(closure, slot);
}

void RootedArrays::Log(Address array) const {
  std::array<Address, 8> queue{};  // twice the largest
  make_queue_(queue.data(), log_);
  enqueue_(log_, queue.data(), array);
  flush_(log_, queue.data());
}

}  // namespace gcoffload::hotspot
