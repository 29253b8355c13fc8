// The one range of addresses from which libgc gets all of its memory. It takes no more address
// space than libgc has asked for: it grows in place, far from where the kernel maps.
#pragma once

#include "client/bindings/common/shared_heap.h"

namespace gcoffload::libgc {

using binding::Reason;
using enum binding::Reason;

class Arena : public binding::SharedHeap {
 public:
  Arena() : SharedHeap("libgc-heap") {}

  // Null if it cannot grow.
  void* Grow(uint64_t size, int protection = PROT_READ | PROT_WRITE);
  void* GrowAsBefore(uint64_t size) { return Grow(size, last_protection_); }

 private:
  std::atomic<int> last_protection_ = PROT_READ | PROT_WRITE;
};

}  // namespace gcoffload::libgc
