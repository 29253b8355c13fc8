// The functions of the C library that could tell a shared heap from a private one.
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include <cstdarg>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/system_calls.h"
#include "client/bindings/libgc/interpose.h"

using namespace gcoffload;
using namespace gcoffload::libgc;

namespace {

// The adapter that the thread's fork began with, as libgc may start during one.
[[gnu::tls_model("initial-exec")]] constinit thread_local Adapter* forking = nullptr;

void BeforeFork() {
  const KeepErrno keep;
  forking = adapter;
  if (forking != nullptr) forking->BeforeFork();
}

void AfterForkInParent() {
  const KeepErrno keep;
  if (forking != nullptr) forking->arena().AfterForkInParent();
}

void AfterForkInChild() {
  const KeepErrno keep;
  if (forking != nullptr) forking->arena().AfterForkInChild();
}

template <typename Fork>
auto WithHandlers(Fork fork) {
  BeforeFork();
  const auto child = fork();
  child == 0 ? AfterForkInChild() : AfterForkInParent();
  return child;
}

Arena* ArenaAt(const void* address, size_t size) {
  Adapter* const started = adapter;
  return started != nullptr && started->arena().Watches(address, size) ? &started->arena()
                                                                       : nullptr;
}

// Before a call whose effect would not survive a move, or would differ on shared memory.
void KeepPrivate(const void* address, size_t size) {
  const KeepErrno keep;
  if (Arena* const arena = ArenaAt(address, size)) arena->Retire(kHeapRemapped);
}

void* Map(const void* caller, void* address, size_t size, int protection, int flags, int descriptor,
          off_t offset) {
  if (caller != nullptr && flags == (MAP_PRIVATE | MAP_ANONYMOUS) &&
      (protection & PROT_WRITE) != 0) {
    const KeepErrno keep;
    Adapter* const served = AdapterFor(caller);
    if (void* const memory = served ? served->Allocate(size, protection) : nullptr) return memory;
  }
  if ((flags & MAP_FIXED) != 0) KeepPrivate(address, size);
  return kernel::Map(address, size, protection, flags, descriptor, offset);
}

using Arguments = std::array<long, 7>;  // the call's number first

long Make(const Arguments& call) {
  return kernel::Call(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
}

bool WouldAllowOffloading(Arguments call) {
  const bool by_seccomp = call[0] == SYS_seccomp;
  // A trial would wait for ever on a listener that only the program serves.
  if (by_seccomp && (call[2] & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0) return false;
  const bool has_rules =
      by_seccomp ? call[1] == SECCOMP_SET_MODE_FILTER : call[2] == SECCOMP_MODE_FILTER;
  // The trial's process has no heap, where the program may well have built them.
  const auto* const given = reinterpret_cast<const sock_fprog*>(call[3]);
  PageVector<sock_filter> rules;
  sock_fprog copy{};
  if (has_rules && given != nullptr && given->filter != nullptr) {
    if (!rules.Assign({given->filter, given->len})) return false;
    copy = {given->len, rules.data()};
    call[3] = kernel::Word(&copy);
  }
  const auto install = [](const void* made) {
    return Make(*static_cast<const Arguments*>(made)) >= 0;
  };
  return binding::WouldAllowOffloading(install, &call);
}

// The last moment at which any call is known to be safe.
long InstallFilter(const Arguments& call) {
  if (binding::MayOffload() && !WouldAllowOffloading(call)) {
    if (Adapter* const started = adapter) started->LeaveForSandbox();
    binding::EndOffloading();
  }
  return Make(call);
}

// On the caller's stack, and with a copy of its memory.
bool IsFork(long number, long first, long second) {
#ifdef SYS_fork
  if (number == SYS_fork) return true;
#endif
  if (number == SYS_clone) return (first & CLONE_VM) == 0 && second == 0;
  if (number != SYS_clone3 || first == 0 || second < CLONE_ARGS_SIZE_VER0) return false;
  const auto& arguments = *reinterpret_cast<const clone_args*>(first);
  return (arguments.flags & CLONE_VM) == 0 && arguments.stack == 0;
}

constinit std::atomic<pid_t (*)()> libc_fork = nullptr;
constinit std::atomic<int (*)(int (*)(void*), void*, int, void*, ...)> libc_clone = nullptr;
constinit std::atomic<long (*)(long, ...)> libc_syscall = nullptr;

// _Fork and syscall may be called in a signal handler, where dlsym may not.
[[gnu::constructor]] void OnLoad() {
  const KeepErrno keep;
  NextInOrder(libc_fork, "_Fork");
  NextInOrder(libc_syscall, "syscall");
  WatchForks();
}

}  // namespace

void gcoffload::libgc::WatchForks() {
  static constinit std::atomic_flag watching;
  if (!watching.test_and_set()) pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
}

// ---- Forks that run no handlers

GCO_INTERPOSE pid_t _Fork() noexcept { return WithHandlers(NextInOrder(libc_fork, __func__)); }

GCO_INTERPOSE int clone(int (*function)(void*), void* stack, int flags, void* argument,
                        ...) noexcept {
  va_list rest;
  va_start(rest, argument);
  void* const parent_id = va_arg(rest, void*);
  void* const tls = va_arg(rest, void*);
  void* const child_id = va_arg(rest, void*);
  va_end(rest);
  const auto next = NextInOrder(libc_clone, __func__);
  if (adapter == nullptr || function == nullptr || (flags & CLONE_VM) != 0) {
    return next(function, stack, flags, argument, parent_id, tls, child_id);
  }
  auto in_child = [=] {
    AfterForkInChild();
    return function(argument);
  };
  BeforeFork();
  const int child = next([](void* call) { return (*static_cast<decltype(in_child)*>(call))(); },
                         stack, flags, &in_child, parent_id, tls, child_id);
  AfterForkInParent();
  return child;
}

// ---- Memory

GCO_INTERPOSE void* mmap(void* address, size_t size, int protection, int flags, int descriptor,
                         off_t offset) noexcept {
  return Map(__builtin_return_address(0), address, size, protection, flags, descriptor, offset);
}

GCO_INTERPOSE void* mmap64(void* address, size_t size, int protection, int flags, int descriptor,
                           off64_t offset) noexcept {
  return Map(__builtin_return_address(0), address, size, protection, flags, descriptor, offset);
}

GCO_INTERPOSE int mprotect(void* address, size_t size, int protection) noexcept {
  Arena* const arena = ArenaAt(address, size);
  return arena != nullptr ? arena->Protect(address, size, protection)
                          : kernel::Protect(address, size, protection);
}

GCO_INTERPOSE int madvise(void* address, size_t size, int advice) noexcept {
  switch (advice) {
    case MADV_DONTNEED:
    case MADV_FREE:
      if (Arena* const arena = ArenaAt(address, size)) return arena->Discard(address, size, advice);
      break;
    case MADV_NORMAL:  // these are hints, with nothing for the program to observe
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
    case MADV_WILLNEED:
    case MADV_HUGEPAGE:
    case MADV_COLD:
    case MADV_PAGEOUT:
    case MADV_POPULATE_WRITE:
      break;
    default:
      KeepPrivate(address, size);
  }
  return kernel::Advise(address, size, advice);
}

GCO_INTERPOSE int munmap(void* address, size_t size) noexcept {
  KeepPrivate(address, size);
  return kernel::Unmap(address, size);
}

GCO_INTERPOSE void* mremap(void* address, size_t size, size_t new_size, int flags, ...) noexcept {
  va_list rest;
  va_start(rest, flags);
  void* const target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  KeepPrivate(address, size);
  if ((flags & MREMAP_FIXED) != 0) KeepPrivate(target, new_size);
  return kernel::Remap(address, size, new_size, flags, target);
}

GCO_INTERPOSE int pkey_mprotect(void* address, size_t size, int protection, int key) noexcept {
  if (key == -1) return mprotect(address, size, protection);
  KeepPrivate(address, size);
  return static_cast<int>(
      kernel::Call(SYS_pkey_mprotect, kernel::Word(address), size, protection, key));
}

GCO_INTERPOSE int mlock(const void* address, size_t size) noexcept {
  KeepPrivate(address, size);
  return static_cast<int>(kernel::Call(SYS_mlock, kernel::Word(address), size));
}

GCO_INTERPOSE int mlock2(const void* address, size_t size, unsigned flags) noexcept {
  if (flags == 0) return mlock(address, size);
  KeepPrivate(address, size);
  return static_cast<int>(kernel::Call(SYS_mlock2, kernel::Word(address), size, flags));
}

GCO_INTERPOSE int mlockall(int flags) noexcept {
  KeepPrivate(nullptr, SIZE_MAX);
  return static_cast<int>(kernel::Call(SYS_mlockall, flags));
}

// ---- Calls by number

GCO_INTERPOSE int prctl(int option, ...) noexcept {
  va_list rest;
  va_start(rest, option);
  Arguments call{SYS_prctl, option};
  for (size_t i = 2; i < 6; ++i) call[i] = va_arg(rest, long);
  va_end(rest);
  return static_cast<int>(option == PR_SET_SECCOMP ? InstallFilter(call) : Make(call));
}

// Not variadic, so that it can end in a jump: a clone may return on another stack.
GCO_INTERPOSE long CallByNumber(long number, long a, long b, long c, long d, long e,
                                long f) asm("syscall");
long CallByNumber(long number, long a, long b, long c, long d, long e, long f) {
  auto* const address = reinterpret_cast<void*>(a);
  const auto as_int = [](long value) { return static_cast<int>(value); };
  switch (number) {
    case SYS_mmap:
      return kernel::Word(Map(nullptr, address, b, as_int(c), as_int(d), as_int(e), f));
    case SYS_mprotect:
      return mprotect(address, b, as_int(c));
    case SYS_madvise:
      return madvise(address, b, as_int(c));
    case SYS_munmap:
      return munmap(address, b);
    case SYS_mremap:
      return kernel::Word(mremap(address, b, c, as_int(d), e));
    case SYS_prctl:
      return prctl(as_int(a), b, c, d, e);
    case SYS_seccomp:
      if (a > SECCOMP_SET_MODE_FILTER) break;
      return InstallFilter({number, a, b, c});
    default:
      if (IsFork(number, a, b))
        return WithHandlers([=] { return kernel::Call(number, a, b, c, d, e); });
  }
  if (auto* const next = libc_syscall.load()) return next(number, a, b, c, d, e, f);
  return kernel::Call(number, a, b, c, d, e, f);
}
