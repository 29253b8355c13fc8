// Keeps the Java heap in a memory file, by standing in for libjvm's calls of mmap on it.
//
// HotSpot reserves the heap once, commits a part by mapping writable pages over it, and gives a
// part back by mapping inaccessible ones. Here a commit maps the same part of the file instead. As
// with private memory, a page costs nothing until it is used, and a commit reads as zeros.
#pragma once

#include <atomic>
#include <mutex>

#include "client/bindings/hotspot/huge_pages.h"

namespace gcoffload::hotspot {

class HeapFile {
 public:
  explicit HeapFile(const Jvm& jvm) : jvm_(jvm) {}

  void* Map(void* address, size_t size, int protection, int flags, int file, off_t offset) noexcept;

  // So that a child of fork() cannot write to its parent's heap.
  void MakePrivate() const;

  // Throws Fallback unless the file has the whole heap.
  int descriptor() const;
  void NoteOffload() {
    if (huge_pages_) huge_pages_->Hurry();
  }
  // Whether HotSpot has mapped any of this anew since the last call. Throws Unserved if it is not
  // in the file.
  bool TakeRemapped(Extent extent);

 private:
  enum class Unit : uint8_t { kAbsent, kRemapped, kSteady };

  void Create(Extent heap);
  void Discard(Extent extent) const;
  bool Commit(Extent extent, int protection, int file, off_t offset) const;
  std::span<Unit> UnitsOf(Extent extent);

  const Jvm& jvm_;
  std::mutex mutex_;
  Extent heap_;
  Descriptor file_;
  std::vector<Unit> units_;
  std::optional<HugePages> huge_pages_;
  std::atomic<uint32_t> unshared_because_ = 0;
};

}  // namespace gcoffload::hotspot
