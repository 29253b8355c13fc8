#include "client/bindings/hotspot/java_heap.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unwind.h>

namespace gcoffload::hotspot {
namespace {

JavaHeap* the_heap = nullptr;

// ProcessBuilder's child only execs. Called from a fork handler, below which are frames of libc's.
bool IsProcessBuilderForking() {
  bool found = false;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* result) {
        dl_find_object caller{};
        if (_dl_find_object(&At(_Unwind_GetIP(frame)), &caller) != 0) return _URC_END_OF_STACK;
        const std::string_view name = caller.dlfo_link_map->l_name;
        const bool is_ours = caller.dlfo_map_start < &the_heap && &the_heap < caller.dlfo_map_end;
        if (is_ours || name.ends_with("/libc.so.6")) return _URC_NO_REASON;
        *static_cast<bool*>(result) = name.ends_with("/libjava.so");
        return _URC_END_OF_STACK;
      },
      &found);
  return found;
}

}  // namespace

void JavaHeap::Install() {
  the_heap = this;
  pthread_atfork([] { the_heap->BeforeFork(IsProcessBuilderForking()); },
                 [] { the_heap->AfterForkInParent(); }, [] { the_heap->AfterForkInChild(); });
  hook_.Install();
}

void* JavaHeap::Map(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  JavaHeap& heap = *the_heap;
  const Extent reserved = heap.jvm_.reserved();
  // Without MAP_FIXED an address in the heap is only a hint, given in a search for free space.
  if ((flags & MAP_FIXED) == 0 || !reserved.Contains(reinterpret_cast<Address>(address))) {
    return mmap(address, size, protection, flags, file, offset);
  }
  const Lock lock(heap);
  if (heap.addresses().size == 0) heap.Place(reserved.start, reserved.size);
  if (mmap(address, size, protection, flags, file, offset) == MAP_FAILED) return MAP_FAILED;
  size = RoundUp(size, PageSize());
  if (protection != PROT_NONE && (flags & (MAP_SHARED | MAP_HUGETLB)) == 0) {
    // A file is the class data archive, which has objects.
    heap.Add(address, size, protection, (flags & MAP_ANONYMOUS) == 0);
    return address;
  }
  heap.Remove(address, size);
  if (protection != PROT_NONE) heap.Retire(binding::kHeapRemapped);
  return address;
}

}  // namespace gcoffload::hotspot
