// System calls straight to the kernel, past the wrappers that a binding interposes.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace gcoffload::kernel {

// As glibc's syscall.
inline long Call(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0,
                 long f = 0) {
#if defined(__x86_64__)
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  long result = number;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
#else
  register long result asm("x0") = a;
  register long x1 asm("x1") = b, x2 asm("x2") = c, x3 asm("x3") = d, x4 asm("x4") = e;
  register long x5 asm("x5") = f, x8 asm("x8") = number;
  asm volatile("svc 0"
               : "+r"(result)
               : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
               : "memory");
#endif
  if (result >= 0 || result < -4095) return result;
  errno = static_cast<int>(-result);
  return -1;
}

inline long Word(const void* address) { return reinterpret_cast<long>(address); }

inline void* Map(void* address, size_t size, int protection, int flags, int descriptor = -1,
                 off_t offset = 0) {
  return reinterpret_cast<void*>(
      Call(SYS_mmap, Word(address), size, protection, flags, descriptor, offset));
}

inline void* Remap(void* address, size_t size, size_t new_size, int flags, void* target = nullptr) {
  return reinterpret_cast<void*>(
      Call(SYS_mremap, Word(address), size, new_size, flags, Word(target)));
}

// Replaces what is at `target` in one step, as other threads see it.
inline bool Move(void* address, size_t size, void* target) {
  return Remap(address, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, target) != MAP_FAILED;
}

inline int Unmap(void* address, size_t size) {
  return static_cast<int>(Call(SYS_munmap, Word(address), size));
}

inline int Protect(void* address, size_t size, int protection) {
  return static_cast<int>(Call(SYS_mprotect, Word(address), size, protection));
}

inline int Advise(void* address, size_t size, int advice) {
  return static_cast<int>(Call(SYS_madvise, Word(address), size, advice));
}

}  // namespace gcoffload::kernel
