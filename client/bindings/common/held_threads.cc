#include "client/bindings/common/held_threads.h"

#include <linux/futex.h>
#include <sys/single_threaded.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <ctime>

#include "client/bindings/common/blocked_call.h"
#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/system_calls.h"
#include "client/bindings/common/this_process.h"
#include "shm/deadline.h"

namespace gcoffload::binding {
namespace {

using namespace std::chrono_literals;
using State = BlockedCall::State;

constexpr int kSignal = __SIGRTMIN + 1;  // SIGSETXID
constexpr int kOurCode = -77;            // no si_code that the kernel or glibc uses
// For a thread to get a processor, and for one to come out of a call that cannot be interrupted.
constexpr Clock::duration kPatience = 1s;
constexpr Clock::duration kPatienceWithCall = 3ms;
constexpr timespec kBetweenLooks{0, 200'000};

using Handler = void (*)(int, siginfo_t*, void*);
using Word = std::atomic<int32_t>;

// All sequentially consistent. A signal carries its round, so one that comes late holds nobody.
Word current_round = 0;
Word answer = 0;  // a thread's id; negated if its stack is in the way
std::atomic<Handler> glibcs_handler = nullptr;
// Complemented, because libgc scans this library's data for roots.
std::atomic<uint64_t> moving_begin = 0;
std::atomic<uint64_t> moving_size = 0;

void Wait(Word& word, int32_t value, const timespec* limit = nullptr) {
  kernel::Call(SYS_futex, kernel::Word(&word), FUTEX_WAIT_PRIVATE, value, kernel::Word(limit));
}

void WakeAll(Word& word) {
  kernel::Call(SYS_futex, kernel::Word(&word), FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool IsOwnStackMoving() {
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - ~moving_begin < moving_size;
}

void OnSignal(int number, siginfo_t* info, void* context) {
  const bool sent = info->si_code == kOurCode;
  if (!sent && info->si_code != SI_TIMER) return glibcs_handler.load()(number, info, context);
  const int error = errno;
  const int32_t round = sent ? static_cast<int32_t>(info->si_uid) : info->si_int;
  if (current_round == round) {
    answer = IsOwnStackMoving() ? -gettid() : gettid();
    WakeAll(answer);
    while (current_round == round) Wait(current_round, round);
  }
  if (sent) {
    BlockedCall::Repeat(reinterpret_cast<uint64_t>(info->si_ptr), info->si_errno,
                        *static_cast<ucontext_t*>(context));
  }
  errno = error;
}

// glibc's sigaction refuses this signal. Its flags, SA_RESTART among them, stay. It has none in a
// process whose threads it did not start.
bool InstallHandler() {
  struct {
    Handler handler;
    unsigned long flags;
    void (*restorer)();
    uint64_t mask;
  } action{};
  if (kernel::Call(SYS_rt_sigaction, kSignal, 0, kernel::Word(&action), sizeof action.mask) != 0 ||
      (action.flags & SA_SIGINFO) == 0) {
    return false;
  }
  if (action.handler == OnSignal) return true;
  glibcs_handler = std::exchange(action.handler, OnSignal);
  action.mask = UINT64_MAX;  // the program's handlers could write to the heap
  return kernel::Call(SYS_rt_sigaction, kSignal, kernel::Word(&action), 0, sizeof action.mask) == 0;
}

// Signals a thread as soon as it has run for a moment.
class CpuTimer {
 public:
  explicit CpuTimer(pid_t thread) {
    sigevent event{.sigev_value = {.sival_int = current_round},
                   .sigev_signo = kSignal,
                   .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = thread;
    // As pthread_getcpuclockid makes it.
    const auto clock = static_cast<clockid_t>(~static_cast<uint32_t>(thread) << 3 | 6);
    constexpr itimerspec kAtOnce{.it_value = {0, 1}};
    if (kernel::Call(SYS_timer_create, clock, kernel::Word(&event), kernel::Word(&id_)) == 0) {
      kernel::Call(SYS_timer_settime, id_, 0, kernel::Word(&kAtOnce));
    }
  }
  CpuTimer(const CpuTimer&) = delete;
  CpuTimer& operator=(const CpuTimer&) = delete;
  ~CpuTimer() {
    if (id_ >= 0) kernel::Call(SYS_timer_delete, id_);
  }

 private:
  int id_ = -1;
};

bool Interrupt(pid_t thread, const BlockedCall& call) {
  siginfo_t info{};
  info.si_code = kOurCode;
  info.si_uid = current_round;
  info.si_errno = call.number();
  info.si_ptr = reinterpret_cast<void*>(call.Fingerprint());
  return kernel::Call(SYS_rt_tgsigqueueinfo, getpid(), thread, kSignal, kernel::Word(&info)) == 0;
}

// Looks again for a moment, as many calls are short.
BlockedCall Observe(pid_t thread) {
  for (const Deadline end = Clock::now() + kPatienceWithCall;; nanosleep(&kBetweenLooks, nullptr)) {
    const BlockedCall call(thread);
    if (call.state() != State::kOther || Clock::now() >= end) return call;
  }
}

bool Hold(pid_t thread, Deadline deadline) {
  answer = 0;
  std::optional<CpuTimer> timer;
  for (bool interrupted = false; Clock::now() < deadline; Wait(answer, 0, &kBetweenLooks)) {
    const BlockedCall call = Observe(thread);
    // After the look, which may have found the thread already waiting in the handler.
    if (answer != 0) return answer == thread;
    if (call.state() == State::kExited) return true;
    if (interrupted) continue;
    if (call.state() == State::kOther) return false;
    if (call.state() == State::kRepeatable) interrupted = Interrupt(thread, call);
    if (call.state() == State::kRunning && !timer) timer.emplace(thread);
  }
  return false;
}

}  // namespace

HeldThreads::HeldThreads(AddressRange moving) {
  moving_begin = ~Raw(moving.begin);
  moving_size = moving.size;
  held_ = !IsOwnStackMoving() &&
          (__libc_single_threaded != 0 || (SandboxAllows(Need::kHoldingThreads) && HoldAll()));
}

HeldThreads::~HeldThreads() {
  ++current_round;
  WakeAll(current_round);
}

bool HeldThreads::HoldAll() {
  // No thread is held while another is seen to be out of reach.
  for (NumberedEntries threads("/proc/self/task"); const auto thread = threads.Next();) {
    if (*thread != gettid() && Observe(*thread).state() == State::kOther) return false;
  }
  // Only a running thread can start another, so a listing with no new thread in it is complete.
  const Deadline deadline = Clock::now() + kPatience;
  for (size_t known = SIZE_MAX; std::exchange(known, seen_.size()) != seen_.size();) {
    NumberedEntries threads("/proc/self/task");
    while (const std::optional<int> thread = threads.Next()) {
      uint64_t* const seen = seen_.Insert(VmAddress{static_cast<uint64_t>(*thread)});
      if (seen == nullptr) return false;
      if (std::exchange(*seen, 1) != 0 || *thread == gettid()) continue;
      if (!InstallHandler() || !Hold(*thread, deadline)) return false;
    }
    if (threads.failed()) return false;
  }
  // A /proc of another PID namespace lists numbers that mean nothing here.
  return seen_.Find(VmAddress{static_cast<uint64_t>(gettid())}) != 0;
}

}  // namespace gcoffload::binding
