// Preloaded before the adapter, this plants a fault: each closure loses its last mark.
#include <dlfcn.h>
#include <gcoffload.h>

namespace {
uint64_t* marks = nullptr;
}

uint64_t* gco_space_preset_marks(gco_space* space) {
  const auto real = reinterpret_cast<decltype(&gco_space_preset_marks)>(dlsym(RTLD_NEXT, __func__));
  return marks = real(space);
}

gco_status gco_closure(gco_heap* heap, uint32_t strong, gco_list* deferred) {
  const auto real = reinterpret_cast<decltype(&gco_closure)>(dlsym(RTLD_NEXT, __func__));
  const gco_status status = real(heap, strong, deferred);
  size_t word = 1 << 16;
  while (word > 0 && marks[word] == 0) --word;
  marks[word] &= marks[word] - 1;
  return status;
}
