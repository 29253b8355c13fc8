#include "client/bindings/libgc/arena.h"

#include "client/bindings/common/system_calls.h"

namespace gcoffload::libgc {
namespace {

// The kernel maps downwards from the stack, so a sixth of the way up is empty, and as random. Text
// does not look like an address there either, which matters to a conservative collector.
uintptr_t ChooseBase() {
  const Pages usual_place = Pages::Map(PageSize());
  return RoundUp(reinterpret_cast<uintptr_t>(usual_place.get()) / 6, format::kChunkSize);
}

}  // namespace

void* Arena::Grow(uint64_t size, int protection) {
  const Lock lock(*this);
  if (addresses().begin == VmAddress::kNull) Place(ChooseBase(), 0);
  const AddressRange used = addresses();
  if (retired() != kNoReason || used.begin == VmAddress::kNull) return nullptr;
  // As libgc would have asked, so that the kernel refuses what it would refuse natively.
  void* const memory = kernel::Map(reinterpret_cast<void*>(Raw(used.begin) + used.size), size,
                                   protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
  if (memory == MAP_FAILED) return nullptr;
  last_protection_ = protection;
  Add(memory, RoundUp(size, PageSize()), protection);
  return memory;
}

}  // namespace gcoffload::libgc
