// Finds libgc among the loaded libraries, whatever its name and however it was loaded.
#pragma once

#include "shm/address.h"

namespace gcoffload::libgc {

// A loaded library, which then stays loaded.
struct Library {
  void* handle = nullptr;
  AddressRange addresses{};

  explicit operator bool() const { return handle != nullptr; }
  bool Contains(const void* address) const {
    return addresses.Contains(VmAddress{reinterpret_cast<uintptr_t>(address)});
  }
  // Its own definition, or null.
  void* Find(const char* name) const;
};

// The libgc that `code` is part of, if it can be served. Code of other libraries, which may be an
// allocator's, is turned away without malloc or a lock.
Library LibgcAt(const void* code);

// Any libgc that is loaded.
Library AnyLibgc();

// What a call of one of libgc's functions from `caller` would reach without this library.
void* NextDefinition(const char* name, const void* caller);

}  // namespace gcoffload::libgc
