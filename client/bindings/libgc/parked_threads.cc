#include "client/bindings/libgc/parked_threads.h"

#include <dirent.h>
#include <linux/futex.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "shm/deadline.h"
#include "shm/descriptor.h"

namespace gcoffload::libgc {
namespace {

constexpr int kSignal = __SIGRTMIN + 1;  // SIGSETXID
constexpr int kOurCode = -77;            // no si_code that the kernel or glibc uses
constexpr Clock::duration kPatience = std::chrono::seconds(2);
constexpr long kNoCall = -1;

using Handler = void (*)(int, siginfo_t*, void*);
using Word = std::atomic<int32_t>;

// All sequentially consistent. A signal carries its round, so one that comes late parks nobody.
Word current_round = 0;
Word answer = 0;  // a thread's id; negated if its stack is in the way
std::atomic<Handler> glibcs_handler = nullptr;
// Complemented, because libgc scans this library's data for roots.
std::atomic<uint64_t> moving_begin = 0;
std::atomic<uint64_t> moving_size = 0;

void Wait(Word& word, int32_t value, const timespec* limit = nullptr) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, limit);
}

void WakeAll(Word& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

bool IsOwnStackMoving() {
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - ~moving_begin < moving_size;
}

// A system call's six arguments, stack pointer and return address, in /proc's order.
using CallRegisters = std::array<uint64_t, 8>;

void* Fingerprint(const CallRegisters& registers) {
  uint64_t hash = 0;
  for (const uint64_t value : registers) hash = (hash ^ hash >> 29 ^ value) * 0x9e3779b97f4a7c15;
  return reinterpret_cast<void*>(hash);
}

struct Call {
  void* fingerprint;
  int number;
};

// With any other model, a thread's first access calls malloc.
[[gnu::tls_model("initial-exec"), maybe_unused]] constinit thread_local Call last_restarted{};

// Whether one of the program's handlers is about to run, which natively would interrupt the call.
[[maybe_unused]] bool HasSignalToHandle(const ucontext_t& context) {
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

// The context lacks the call's number, so the sender looked it up. The fingerprint shows that the
// thread has not gone on to another call since. When one move follows another, the sender may have
// looked before the thread was back in the call that was restarted last.
void RestartInterruptedCall([[maybe_unused]] const siginfo_t& info,
                            [[maybe_unused]] ucontext_t& context) {
#ifdef __x86_64__
  greg_t* const saved = context.uc_mcontext.gregs;
  CallRegisters registers{};
  std::ranges::transform(
      std::array{REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9, REG_RSP, REG_RIP},
      registers.begin(), [&](int name) { return saved[name]; });
  void* const here = Fingerprint(registers);
  const Call call = info.si_ptr == here ? Call{here, info.si_errno} : last_restarted;
  if (saved[REG_RAX] == -EINTR && call.fingerprint == here && call.number != kNoCall &&
      call.number != SYS_close && !HasSignalToHandle(context)) {
    last_restarted = call;
    saved[REG_RAX] = call.number;
    saved[REG_RIP] -= 2;  // the length of `syscall`
  }
#endif
}

void OnSignal(int number, siginfo_t* info, void* context) {
  if (info->si_code != kOurCode) return glibcs_handler.load()(number, info, context);
  const int error = errno;
  const auto round = static_cast<int32_t>(info->si_uid);
  if (current_round == round) {
    answer = IsOwnStackMoving() ? -gettid() : gettid();
    WakeAll(answer);
    while (current_round == round) Wait(current_round, round);
  }
  RestartInterruptedCall(*info, *static_cast<ucontext_t*>(context));
  errno = error;
}

// glibc's sigaction refuses this signal. Its flags, SA_RESTART among them, stay.
Status InstallHandler() {
  struct {
    Handler handler;
    unsigned long flags;
    void (*restorer)();
    uint64_t mask;
  } action{};
  if (syscall(SYS_rt_sigaction, kSignal, nullptr, &action, sizeof action.mask) != 0 ||
      (action.flags & SA_SIGINFO) == 0) {
    return {Code::kUnavailable, "the process has threads that glibc did not start"};
  }
  if (action.handler == OnSignal) return {};
  glibcs_handler = std::exchange(action.handler, OnSignal);
  action.mask = UINT64_MAX;  // the program's handlers could write to the heap
  if (syscall(SYS_rt_sigaction, kSignal, &action, nullptr, sizeof action.mask) == 0) return {};
  return Status::FromErrno("cannot handle signal %d", kSignal);
}

struct ThreadState {
  long call = kNoCall;
  CallRegisters registers{};
  bool exited = false;
};

ThreadState StateOf(pid_t thread) {
  char text[256];
  std::snprintf(text, sizeof text, "/proc/self/task/%d/syscall", thread);
  const Descriptor file(open(text, O_RDONLY | O_CLOEXEC));
  const ssize_t size = read(file.get(), text, sizeof text - 1);
  ThreadState state;
  if (size <= 0 || text[0] == 'r') return state;  // "running"
  text[size] = '\0';
  char* rest = nullptr;
  state.call = std::strtol(text, &rest, 10);
  for (uint64_t& value : state.registers) value = std::strtoull(rest, &rest, 16);
  // A main thread that has exited stays listed, with no stack pointer.
  state.exited = state.call == kNoCall && state.registers[0] == 0;
  return state;
}

Status CannotList() {
  const Status status = Status::FromErrno("cannot list the threads");
  return errno == ENOENT ? Status(Code::kUnavailable, "%s", status.message()) : status;
}

Status Park(pid_t thread, Deadline deadline) {
  const ThreadState state = StateOf(thread);
  if (state.exited) return {};
  siginfo_t info{};
  info.si_code = kOurCode;
  info.si_uid = current_round;
  info.si_errno = static_cast<int>(state.call);
  info.si_ptr = Fingerprint(state.registers);
  answer = 0;
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, kSignal, &info) != 0) {
    return errno == ESRCH ? Status() : Status::FromErrno("cannot signal thread %d", thread);
  }
  for (constexpr timespec kPoll{0, 1'000'000}; Clock::now() < deadline;) {
    const int32_t seen = answer;
    if (seen == -thread) return {Code::kUnavailable, "thread %d runs on the heap", thread};
    if (seen == thread) return {};
    Wait(answer, seen, &kPoll);
    if (answer == seen && (tgkill(getpid(), thread, 0) != 0 || StateOf(thread).exited)) return {};
  }
  return {Code::kUnavailable, "thread %d does not answer", thread};
}

}  // namespace

ParkedThreads::ParkedThreads(AddressRange moving) {
  moving_begin = ~Raw(moving.begin);
  moving_size = moving.size;
  if (IsOwnStackMoving()) {
    status_ = {Code::kUnavailable, "this thread runs on the heap"};
  } else if (__libc_single_threaded == 0) {
    status_ = ParkAll();
  }
}

ParkedThreads::~ParkedThreads() {
  ++current_round;
  WakeAll(current_round);
}

// Only a running thread can start another, so a listing with no new thread in it is complete.
Status ParkedThreads::ParkAll() {
  const Descriptor tasks(open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!tasks) return CannotList();
  const Deadline deadline = Clock::now() + kPatience;
  for (size_t known = SIZE_MAX; std::exchange(known, seen_.size()) != seen_.size();) {
    lseek(tasks.get(), 0, SEEK_SET);
    alignas(dirent64) char entries[1024];
    ssize_t size = 0;
    while ((size = getdents64(tasks.get(), entries, sizeof entries)) > 0) {
      for (const char* at = entries; at < entries + size;) {
        const auto& entry = *reinterpret_cast<const dirent64*>(at);
        at += entry.d_reclen;
        const auto thread = static_cast<pid_t>(std::strtol(entry.d_name, nullptr, 10));
        if (thread == 0) continue;
        uint64_t* const seen = seen_.Insert(VmAddress{static_cast<uint64_t>(thread)});
        if (seen == nullptr) return OutOfMemory("the list of threads");
        if (std::exchange(*seen, 1) != 0 || thread == gettid()) continue;
        GCO_RETURN_IF_ERROR(InstallHandler());
        GCO_RETURN_IF_ERROR(Park(thread, deadline));
      }
    }
    if (size < 0) return CannotList();
  }
  // A /proc of another PID namespace lists numbers that mean nothing here.
  if (seen_.Find(VmAddress{static_cast<uint64_t>(gettid())}) != 0) return {};
  return {Code::kUnavailable, "/proc does not list this thread"};
}

}  // namespace gcoffload::libgc
