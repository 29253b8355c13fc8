// What /proc says of this process. Nothing here calls malloc.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "shm/descriptor.h"

namespace gcoffload::binding {

// A number of the calling thread's status file, such as "VmPin:".
std::optional<uint64_t> StatusField(const char* name);

bool HasAddressSpaceFor(uint64_t bytes);

// Gives a descriptor a number that the program is unlikely to want for itself.
Descriptor OutOfTheWay(int number);

// The entries of a folder of /proc whose names are numbers.
class NumberedEntries {
 public:
  explicit NumberedEntries(const char* folder);
  std::optional<int> Next();
  bool failed() const { return size_ < 0; }

 private:
  const Descriptor folder_;
  alignas(8) std::array<char, 1024> entries_{};
  ssize_t size_ = 0;
  ssize_t at_ = 0;
};

// The kernel's list of mappings. It stays open, so that it outlasts a chroot.
class MemoryMap {
 public:
  struct Entry {
    uintptr_t begin;
    uintptr_t end;
    int protection;
    bool shared;
    uint64_t offset;
    ino_t inode;
    std::string_view name;  // until the next entry
  };

  // Goes back to the lowest address. False if the list cannot be read.
  bool Rewind();
  std::optional<Entry> Next();

 private:
  std::optional<std::string_view> NextLine();

  Descriptor file_;
  pid_t owner_ = 0;
  std::array<char, 8192> text_{};  // holds any path
  std::string_view unread_;
};

// Whether the kernel or a device may hold pages of this process, and use them without going through
// its page tables. Asynchronous I/O holds them for as long as it likes.
bool MayHaveAsynchronousIo(MemoryMap& map);
// This holds them during one system call.
bool MayHaveDirectIo();

}  // namespace gcoffload::binding
