// What the interposed functions of libgc and of the C library share. Until libgc starts, and in a
// program without it, each goes straight on.
#pragma once

#include <dlfcn.h>

#include "client/bindings/libgc/adapter.h"

#define GCO_INTERPOSE extern "C"

namespace gcoffload::libgc {

// Written once.
inline constinit std::atomic<Adapter*> adapter = nullptr;

// Starts the adapter if the caller is the first libgc. One is served in a process.
Adapter* AdapterFor(const void* caller);

// The earlier this is called, the later the handler runs in a fork, and the earlier in its child.
void WatchForks();

class KeepErrno {
 public:
  ~KeepErrno() { errno = error_; }

 private:
  int error_ = errno;
};

template <typename Function>
Function* NextInOrder(std::atomic<Function*>& found, const char* name) {
  if (found == nullptr) found = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  return found;
}

}  // namespace gcoffload::libgc
