// The memory calls that this library interposes, straight to the kernel.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace gcoffload::libgc::kernel {

inline void* Map(void* address, size_t size, int protection, int flags, int descriptor = -1,
                 off_t offset = 0) {
  return reinterpret_cast<void*>(
      syscall(SYS_mmap, address, size, protection, flags, descriptor, offset));
}

inline void* Remap(void* address, size_t size, size_t new_size, int flags, void* target = nullptr) {
  return reinterpret_cast<void*>(syscall(SYS_mremap, address, size, new_size, flags, target));
}

inline int Protect(void* address, size_t size, int protection) {
  return static_cast<int>(syscall(SYS_mprotect, address, size, protection));
}

inline int Advise(void* address, size_t size, int advice) {
  return static_cast<int>(syscall(SYS_madvise, address, size, advice));
}

}  // namespace gcoffload::libgc::kernel
