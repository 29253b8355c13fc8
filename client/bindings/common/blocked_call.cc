#include "client/bindings/common/blocked_call.h"

#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "shm/descriptor.h"

namespace gcoffload::binding {

BlockedCall::BlockedCall(pid_t thread) {
  char text[256];
  std::snprintf(text, sizeof text, "/proc/self/task/%d/syscall", thread);
  const Descriptor file(open(text, O_RDONLY | O_CLOEXEC));
  const ssize_t size = file ? read(file.get(), text, sizeof text - 1) : -1;
  if (size <= 0) {
    if (errno == ENOENT || errno == ESRCH) state_ = State::kExited;
    return;
  }
  text[size] = '\0';
  char* rest = nullptr;
  number_ = std::strtol(text, &rest, 10);
  const bool running = rest == text;
  for (uint64_t& value : registers_) value = std::strtoull(rest, &rest, 16);
  if (running || number_ < 0) {
    // A main thread that has exited stays listed, with no stack pointer.
    state_ = !running && registers_[0] == 0 ? State::kExited : State::kRunning;
  } else if (IsRepeatable()) {
    state_ = State::kRepeatable;
  }
}

uint64_t BlockedCall::Hash(const Registers& registers) {
  uint64_t hash = 0;
  for (const uint64_t value : registers) hash = (hash ^ hash >> 29 ^ value) * 0x9e3779b97f4a7c15;
  return hash;
}

uint64_t BlockedCall::Fingerprint() const { return Hash(registers_); }

const void* BlockedCall::SharedFutex() const {
  const bool waits = number_ == SYS_futex && (registers_[1] & FUTEX_PRIVATE_FLAG) == 0;
  return waits ? reinterpret_cast<const void*>(registers_[0]) : nullptr;
}

#ifdef __x86_64__

namespace {

bool HasReceiveTimeout(uint64_t descriptor) {
  timeval limit{};
  socklen_t size = sizeof limit;
  getsockopt(static_cast<int>(descriptor), SOL_SOCKET, SO_RCVTIMEO, &limit, &size);
  return limit.tv_sec != 0 || limit.tv_usec != 0;
}

// Whether one of the program's handlers is about to run, which natively would interrupt the call.
bool HasSignalToHandle(const ucontext_t& context) {
  sigset_t pending;
  sigpending(&pending);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    if (sigismember(&pending, number) == 1 && sigismember(&context.uc_sigmask, number) == 0 &&
        sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
        action.sa_handler != SIG_IGN) {
      return true;
    }
  }
  return false;
}

// The number that `mov $NUMBER, %eax; syscall` ends at `after` with, or else -1.
int NumberBefore(uint64_t after) {
  constexpr size_t kLength = 7;
  if (after % 4096 < kLength) return -1;  // the page before need not be mapped
  const auto* const code = reinterpret_cast<const uint8_t*>(after - kLength);
  const bool is_call = code[0] == 0xb8 && code[3] == 0 && code[4] == 0 && code[5] == 0x0f;
  return is_call ? code[1] | code[2] << 8 : -1;
}

}  // namespace

bool BlockedCall::IsRepeatable() const {
  const auto is_negative = [&](int argument) { return static_cast<int>(registers_[argument]) < 0; };
  switch (number_) {
    case SYS_pause:
    case SYS_rt_sigsuspend:
    case SYS_wait4:
    case SYS_waitid:
    case SYS_select:  // the kernel has these three count their time limits down
    case SYS_pselect6:
    case SYS_ppoll:
      return true;
    case SYS_futex:
      return registers_[3] == 0 || (registers_[1] & FUTEX_CMD_MASK) != FUTEX_WAIT;
    case SYS_clock_nanosleep:
      return registers_[1] == TIMER_ABSTIME;
    case SYS_rt_sigtimedwait:
      return registers_[2] == 0;
    case SYS_poll:
      return is_negative(2);
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return is_negative(3);
    case SYS_recvfrom:
      return (registers_[3] & MSG_WAITALL) == 0 && !HasReceiveTimeout(registers_[0]);
    case SYS_recvmsg:
      return (registers_[2] & MSG_WAITALL) == 0 && !HasReceiveTimeout(registers_[0]);
    case SYS_read:
    case SYS_readv:
    case SYS_accept:
    case SYS_accept4:
      return !HasReceiveTimeout(registers_[0]);
    default:
      return false;
  }
}

// The context lacks the call's number. If the thread woke and went on to another call just as the
// signal was sent, that call has only begun, so any can be made again; its code has the number.
void BlockedCall::Repeat(uint64_t fingerprint, int number, ucontext_t& context) {
  greg_t* const saved = context.uc_mcontext.gregs;
  // `syscall` leaves its return address in rcx.
  if (saved[REG_RAX] != -EINTR || saved[REG_RCX] != saved[REG_RIP]) return;
  Registers registers{};
  std::ranges::transform(
      std::array{REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9, REG_RSP, REG_RIP},
      registers.begin(), [&](int name) { return saved[name]; });
  if (Hash(registers) != fingerprint) number = NumberBefore(saved[REG_RIP]);
  if (number < 0 || number == SYS_close || HasSignalToHandle(context)) return;
  saved[REG_RAX] = number;
  saved[REG_RIP] -= 2;  // the length of `syscall`
}

#else

bool BlockedCall::IsRepeatable() const { return false; }
void BlockedCall::Repeat(uint64_t, int, ucontext_t&) {}

#endif

}  // namespace gcoffload::binding
