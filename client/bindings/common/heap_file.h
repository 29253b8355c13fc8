// The memfd behind a shared heap. The program may close its descriptor at any time, and a fork must
// still be able to leave the file. So one page of it stays mapped in each way, and mremap stretches
// such a page into a mapping of any part.
#pragma once

#include <optional>

#include "shm/pages.h"

namespace gcoffload::binding {

class HeapFile {
 public:
  // These leave the cause in errno.
  bool Create(const char* name, uint64_t size);
  bool Resize(uint64_t size);
  // A writable shared mapping, which no child inherits.
  Pages Map(uint64_t offset, uint64_t size) const;
  // An inaccessible private one, to be moved or unmapped by the caller; null on failure. Each must
  // lie past the one before.
  std::byte* TakePrivateView(uint64_t offset, uint64_t size);

  // The pages read as zero and take no memory.
  bool Discard(uint64_t offset, uint64_t size) const;
  // Whether mlockall holds it. A move would undo that, and a locked view is copied too early.
  bool IsLocked() const;
  // Wakes the threads that wait on a futex in it that is not private.
  void Wake(uint64_t offset) const;
  // Unknown once the descriptor is lost.
  std::optional<uint64_t> ResidentBytes() const;

  explicit operator bool() const { return size_ != 0; }
  const Descriptor& descriptor() const { return descriptor_; }
  uint64_t size() const { return size_; }
  ino_t inode() const { return inode_; }

 private:
  Descriptor descriptor_;
  uint64_t size_ = 0;
  ino_t inode_ = 0;
  Pages shared_page_;
  Pages private_page_;
  uint64_t private_offset_ = 0;
};

// A second, writable mapping of the shared pages at `address`.
Pages AliasOf(void* address, uint64_t size);

}  // namespace gcoffload::binding
