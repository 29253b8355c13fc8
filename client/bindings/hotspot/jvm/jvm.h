// The JVM that has loaded the agent. All that is known of HotSpot's insides is in this folder.
#pragma once

#include "client/bindings/hotspot/jvm/libjvm.h"
#include "client/bindings/hotspot/jvm/releases.h"
#include "client/bindings/hotspot/jvm/vm_structs.h"

namespace gcoffload::hotspot {

struct Extent {
  Address start = 0;
  uint64_t size = 0;

  Address end() const { return start + size; }
  bool Contains(Address address) const { return address - start < size; }
};

class Jvm {
 public:
  // Call once the flags are final, which they are when agents load. Changes nothing, and throws
  // Unserved for a release or a flag that is not served.
  explicit Jvm(const void* in_libjvm);

  const Libjvm& libjvm() const { return libjvm_; }
  const VmStructs& structs() const { return structs_; }
  const Release& release() const { return release_; }

  // A flag that this build lacks is off, or empty.
  bool Flag(const char* name) const;
  std::string_view TextFlag(const char* name) const;

  // Objects are aligned to 1 << granule_shift, and mark bitmaps have a bit for each such granule.
  uint32_t granule_shift() const { return granule_shift_; }

  // The CollectedHeap and the addresses that it has reserved. Both are zero early in start-up.
  Address heap() const { return At(heap_variable_); }
  Extent reserved() const;

 private:
  const Release& FindRelease() const;
  void CheckFlags() const;

  Libjvm libjvm_;
  VmStructs structs_;
  const Release& release_;
  uint32_t granule_shift_;
  Address heap_variable_;
  uint64_t reserved_start_;
  uint64_t reserved_words_;
};

}  // namespace gcoffload::hotspot
