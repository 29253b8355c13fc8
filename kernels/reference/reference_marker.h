// A plain sequential marker, written from gcoffload.h and shm/format.h alone. It shares no code
// with the engines, so that a mistake of theirs is not also its mistake.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "kernels/reference/reference_heap.h"
#include "shm/heap_image.h"
#include "shm/status.h"

namespace gcoffload {

// One cycle on a heap whose description is valid. It sets bits in the image's marks.
class ReferenceMarker {
 public:
  // `pending` holds the weak slots and ephemerons that earlier closures found and left unlisted.
  explicit ReferenceMarker(const HeapImage& heap, std::span<const format::Item> pending = {});

  // Appends to `deferred`. A heap that contradicts its description gives kDataLoss.
  Status Closure(std::span<const format::Root> roots, uint32_t strong,
                 std::vector<format::Item>& deferred);

  // Repeats a closure that an engine has run, starting from the image's marks, and compares with
  // that engine's `marks`, one pointer for each space. A difference gives kInternal; a lost object
  // is named with the object and slot that refer to it.
  Status Verify(std::span<const format::Root> roots, uint32_t strong,
                std::span<const uint64_t* const> marks);

  // The same, but `marks` may have more than the roots reach.
  Status VerifyNoneLost(std::span<const format::Root> roots, uint32_t strong,
                        std::span<const uint64_t* const> marks);

  std::vector<format::Item> PostClosure(uint32_t strengths);

  // The marked objects' slots of one encoding whose targets are `wanted`, and with
  // format::kWholeObject, the objects that cannot be read.
  std::vector<VmAddress> FindSlots(uint32_t encoding, const std::function<bool(VmAddress)>& wanted);

  uint64_t marked_objects() const { return marked_objects_; }

 private:
  class Tracer;

  reference::Heap heap_;
  std::vector<format::Item> pending_;
  std::set<std::pair<format::ItemKind, VmAddress>> delivered_;
  uint64_t marked_objects_ = 0;
};

}  // namespace gcoffload
