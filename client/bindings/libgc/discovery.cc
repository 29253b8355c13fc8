#include "client/bindings/libgc/discovery.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

namespace gcoffload::libgc {
namespace {

bool FindObject(const void* address, dl_find_object& object) {
  return _dl_find_object(const_cast<void*>(address), &object) == 0;
}

// Whether the library defines or uses a symbol of that name.
bool Mentions(const link_map& library, const char* name) {
  uintptr_t names = 0;
  size_t size = 0;
  for (const ElfW(Dyn)* entry = library.l_ld; entry && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  if (names < library.l_addr) names += library.l_addr;  // a read-only table is not relocated
  return memmem(reinterpret_cast<void*>(names), size, name, std::strlen(name) + 1) != nullptr;
}

// The main program has no name, and a libgc inside it could not be told from the rest.
Library Open(const dl_find_object& object) {
  const char* const name = object.dlfo_link_map->l_name;
  if (*name == '\0') return {};
  const auto begin = reinterpret_cast<uintptr_t>(object.dlfo_map_start);
  return {dlopen(name, RTLD_LAZY | RTLD_NOLOAD),
          {VmAddress{begin}, reinterpret_cast<uintptr_t>(object.dlfo_map_end) - begin}};
}

Library OpenIfLibgc(const dl_find_object& object) {
  if (!Mentions(*object.dlfo_link_map, "GC_get_version")) return {};
  const Library library = Open(object);
  if (!library || library.Find("GC_init") != nullptr) return library;
  dlclose(library.handle);
  return {};
}

// The adapter calls malloc while libgc's lock is held.
bool MallocUsesLibgc() {
  dl_find_object object{};
  return FindObject(reinterpret_cast<void*>(&malloc), object) &&
         (Mentions(*object.dlfo_link_map, "GC_malloc") ||
          Mentions(*object.dlfo_link_map, "GC_malloc_uncollectable"));
}

}  // namespace

void* Library::Find(const char* name) const {
  void* const found = dlsym(handle, name);
  if (found == nullptr) dlerror();  // which the program must not find
  return Contains(found) ? found : nullptr;
}

Library LibgcAt(const void* code) {
  // Relaxed: it only saves searching again.
  static constinit std::array<std::atomic<const void*>, 61> turned_away{};
  dl_find_object object{};
  if (!FindObject(code, object)) return {};
  auto& memo = turned_away[reinterpret_cast<uintptr_t>(code) % turned_away.size()];
  if (memo.load(std::memory_order_relaxed) == code) return {};
  const Library library = MallocUsesLibgc() ? Library() : OpenIfLibgc(object);
  if (!library) memo.store(code, std::memory_order_relaxed);
  return library;
}

Library AnyLibgc() {
  for (const link_map* each = _r_debug.r_map; each != nullptr; each = each->l_next) {
    dl_find_object object{};
    if (!FindObject(each->l_ld, object)) continue;
    if (const Library library = OpenIfLibgc(object)) return library;
  }
  return {};
}

void* NextDefinition(const char* name, const void* caller) {
  if (void* const next = dlsym(RTLD_NEXT, name)) return next;
  // A libgc that came in through dlopen is in the search order of its users alone.
  dl_find_object object{};
  if (const Library user = FindObject(caller, object) ? Open(object) : Library()) {
    if (void* const found = dlsym(user.handle, name)) return found;
  }
  const Library library = AnyLibgc();
  return library ? library.Find(name) : nullptr;
}

}  // namespace gcoffload::libgc
