// The system call that a thread sleeps in, and making it again after a signal. x86-64 only:
// elsewhere, no call counts as repeatable.
#pragma once

#include <sys/types.h>
#include <ucontext.h>

#include <array>
#include <cstdint>

namespace gcoffload::binding {

class BlockedCall {
 public:
  enum class State { kRunning, kExited, kRepeatable, kOther };

  explicit BlockedCall(pid_t thread);

  State state() const { return state_; }
  // Tells this call from any that the thread may have gone on to.
  uint64_t Fingerprint() const;
  int number() const { return static_cast<int>(number_); }

  // Where it waits on a futex that is not private, or else null.
  const void* SharedFutex() const;

  // At the end of a handler that must leave no trace. The first two are as the sender saw them.
  static void Repeat(uint64_t fingerprint, int number, ucontext_t& context);

 private:
  // Six arguments, the stack pointer and the return address, in /proc's order.
  using Registers = std::array<uint64_t, 8>;

  static uint64_t Hash(const Registers& registers);
  bool IsRepeatable() const;

  State state_ = State::kOther;
  long number_ = 0;
  Registers registers_{};
};

}  // namespace gcoffload::binding
