// Holds every other thread of the process still, so that memory can be copied and replaced without
// losing a write. A collector's own stop is not enough: it leaves out threads that it does not know
// or that are in native code, and they may write to the heap.
//
// A thread waits in a handler for the signal that glibc keeps for setuid, as programs can neither
// block nor handle that one. By then it has left any system call, so the kernel is not writing for
// it either. It must not notice:
//
//   A running thread gets the signal from a timer on its own CPU clock. The kernel delivers that on
//   the way back to user mode, so it interrupts no call.
//   A sleeping thread is sent it only in a call that can be made again with the same meaning, such
//   as a wait with no time limit or an absolute one. The handler makes the call again.
//   For any other call, such as nanosleep, nothing is sent and holding fails.
//
// Calls no malloc. One at a time, on a thread that has blocked its own signals.
#pragma once

#include "shm/address.h"
#include "shm/address_map.h"

namespace gcoffload::binding {

class HeldThreads {
 public:
  // Fails too if a thread runs on a stack in `moving`.
  explicit HeldThreads(AddressRange moving);
  HeldThreads(const HeldThreads&) = delete;
  HeldThreads& operator=(const HeldThreads&) = delete;
  ~HeldThreads();

  explicit operator bool() const { return held_; }

 private:
  bool HoldAll();

  AddressMap seen_;
  bool held_ = false;
};

}  // namespace gcoffload::binding
