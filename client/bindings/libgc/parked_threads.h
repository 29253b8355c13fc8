// Holds every other thread of the process still, so that memory can be copied and replaced without
// losing a write. libgc's own stop is not enough: it leaves out threads that it does not know or
// that are in GC_do_blocking, such as Guile's finalizer thread, and they may write to the heap.
//
// Each thread is sent the signal that glibc keeps for setuid, as programs can neither block nor
// handle that one, and glibc's handler ignores any that it did not send. The thread waits in our
// handler. By then it has left any system call, so the kernel is not writing for it either. Calls
// that the signal interrupts are made again, as with SA_RESTART; on x86-64 that includes those,
// such as poll, which the kernel would end with EINTR.
//
// Calls no malloc. One at a time, on a thread that has blocked its own signals.
#pragma once

#include "shm/address.h"
#include "shm/address_map.h"

namespace gcoffload::libgc {

class ParkedThreads {
 public:
  explicit ParkedThreads(AddressRange moving);
  ParkedThreads(const ParkedThreads&) = delete;
  ParkedThreads& operator=(const ParkedThreads&) = delete;
  ~ParkedThreads();

  // Fails if a thread cannot be found, does not answer, or runs on a stack in `moving`.
  const Status& status() const { return status_; }

 private:
  Status ParkAll();

  AddressMap seen_;
  Status status_;
};

}  // namespace gcoffload::libgc
