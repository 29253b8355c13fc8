#include "client/bindings/common/sandbox.h"

#include <linux/mman.h>
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <initializer_list>

#include "client/bindings/common/system_calls.h"
#include "client/bindings/common/this_process.h"

namespace gcoffload::binding {
namespace {

#ifndef SYS_poll
constexpr long SYS_poll = SYS_ppoll;
#endif

// Of filters, without /proc. No process can have so many.
constexpr uint64_t kUnknownCount = UINT32_MAX;

// For each Need: 2 * filters + 1 if they allow it, or 2 * filters. Relaxed: they guard nothing.
constinit std::array<std::atomic<uint64_t>, 4> verdicts{};
constinit std::atomic<bool> ended = false;

bool Reaches(long number, long a = -1, long b = 0, long c = 0, long d = 0) {
  return kernel::Call(number, a, b, c, d) >= 0 ||
         (errno != EPERM && errno != EACCES && errno != ENOSYS);
}

bool AllReach(std::initializer_list<long> numbers) {
  for (const long number : numbers) {
    if (!Reaches(number)) return false;
  }
  return true;
}

// All are in systemd's @system-service, and all but userfaultfd in Docker's default profile.
bool MakeCalls(Need need) {
  switch (need) {
    case Need::kOffloading:
      for (const long advice : {MADV_DONTFORK, MADV_DONTDUMP, MADV_DODUMP, MADV_REMOVE,
                                MADV_HUGEPAGE, MADV_POPULATE_WRITE, MADV_COLLAPSE}) {
        if (!Reaches(SYS_madvise, 0, 0, advice)) return false;
      }
      return Reaches(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK) &&
             Reaches(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK) &&
             Reaches(SYS_memfd_create, kernel::Word(""), MFD_CLOEXEC) &&
             Reaches(SYS_fcntl, -1, F_DUPFD_CLOEXEC) && Reaches(SYS_fcntl, -1, F_GET_SEALS) &&
             AllReach({SYS_close,        SYS_connect,     SYS_fallocate, SYS_fchmod,
                       SYS_fstatfs,      SYS_ftruncate,   SYS_futex,     SYS_getdents64,
                       SYS_getpid,       SYS_getsockopt,  SYS_getrandom, SYS_lseek,
                       SYS_mmap,         SYS_mprotect,    SYS_mremap,    SYS_munmap,
                       SYS_newfstatat,   SYS_openat,      SYS_poll,      SYS_pread64,
                       SYS_prlimit64,    SYS_read,        SYS_recvfrom,  SYS_recvmsg,
                       SYS_rt_sigaction, SYS_sched_yield, SYS_sendmsg,   SYS_sendto,
                       SYS_clock_gettime});
    case Need::kHoldingThreads:
      return AllReach({SYS_clock_nanosleep, SYS_gettid, SYS_rt_sigpending, SYS_rt_tgsigqueueinfo,
                       SYS_timer_create, SYS_timer_delete, SYS_timer_settime});
    case Need::kTrackingWrites:
      // Whether these are refused is gco_tracking_check's to say.
      Reaches(SYS_userfaultfd);
      Reaches(SYS_ioctl);
      return true;
    case Need::kPeeking:
      return AllReach({SYS_pipe2, SYS_write});
  }
  return false;
}

// A filter cannot see clone3's flags, so one that lets glibc start threads lets this through, or
// has it fail as it would for glibc.
long StartQuietChild() {
  clone_args nothing_shared{};
  const long child = kernel::Call(SYS_clone3, kernel::Word(&nothing_shared), CLONE_ARGS_SIZE_VER0);
  return child < 0 && errno == ENOSYS ? kernel::Call(SYS_clone) : child;
}

template <typename Trial>
bool SucceedsInChild(Trial trial) {
  const int error = errno;
  const long child = StartQuietChild();
  if (child == 0) {
    constexpr uint64_t kAll = UINT64_MAX;  // so that no handler of the program's runs here
    kernel::Call(SYS_rt_sigprocmask, SIG_SETMASK, kernel::Word(&kAll), 0, sizeof kAll);
    kernel::Call(SYS_prctl, PR_SET_DUMPABLE, 0);
    kernel::Call(SYS_exit_group, trial() ? 0 : 1);
  }
  int status = 1;
  if (child > 0) TEMP_FAILURE_RETRY(kernel::Call(SYS_wait4, child, kernel::Word(&status), __WALL));
  errno = error;
  return status == 0;
}

}  // namespace

bool SandboxAllows(Need need) {
  if (ended) return false;
  const uint64_t filters = StatusField("Seccomp_filters:").value_or(kUnknownCount);
  if (filters == 0) return true;
  std::atomic<uint64_t>& kept = verdicts[static_cast<size_t>(need)];
  uint64_t verdict = kept.load(std::memory_order_relaxed);
  if (verdict / 2 != filters) {
    verdict = 2 * filters + (SucceedsInChild([&] { return MakeCalls(need); }) ? 1 : 0);
    kept.store(verdict, std::memory_order_relaxed);
  }
  return verdict % 2 != 0;
}

bool WouldAllowOffloading(bool (*install)(const void*), const void* argument) {
  return !ended && SucceedsInChild([&] {
    return !install(argument) || SucceedsInChild([] { return MakeCalls(Need::kOffloading); });
  });
}

void EndOffloading() { ended = true; }
bool MayOffload() { return !ended; }

}  // namespace gcoffload::binding
