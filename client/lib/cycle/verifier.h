// Remembers where the last closure started, so that the reference marker can repeat it.
#pragma once

#include <array>

#include "client/lib/cycle/cycle_input.h"
#include "shm/heap_image.h"

namespace gcoffload::client {

class Verifier {
 public:
  // Just before a closure. Does not call malloc.
  Status Remember(const HeapImage& image, std::span<const format::Item> journal,
                  const CycleInput& input, uint32_t strong);
  // In a concurrent cycle the roots of closures add up, until the VM shows that it has run.
  void ForgetRoots() {
    roots_.Clear();
    ready_ = false;
  }
  // Whether the heap has that closure's marks.
  void set_ready(bool ready) { ready_ = ready; }

  // A difference is kInternal.
  Status Verify(HeapImage image) const;

 private:
  std::array<PageVector<uint64_t>, format::kMaxSpaces> marks_;
  PageVector<format::Item> pending_;
  PageVector<format::Root> roots_;
  uint32_t strong_ = 0;
  bool concurrent_ = false;
  bool ready_ = false;
};

}  // namespace gcoffload::client
