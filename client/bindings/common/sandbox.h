// A seccomp filter may kill the process for a system call that only a binding makes, and a filter
// cannot be read. So under one, a child process makes each call first, with arguments that do
// nothing. The child is started as glibc starts a thread, sends no SIGCHLD and dumps no core.
//
// Nothing here calls malloc.
#pragma once

namespace gcoffload::binding {

enum class Need {
  kOffloading,      // sharing a heap, and talking to the daemon
  kHoldingThreads,  // HeldThreads
  kTrackingWrites,  // GCO_SPACE_TRACK_WRITES
  kPeeking,         // reading a guessed address through a pipe
};

// Whether the calling thread's filters allow the calls. It tries again only for a new filter.
bool SandboxAllows(Need need);

// For a binding that sees the program install a filter by `install`, which returns whether it did.
// False if offloading could not go on under it. From EndOffloading on, SandboxAllows says no
// without making any call.
bool WouldAllowOffloading(bool (*install)(const void* argument), const void* argument);
void EndOffloading();
bool MayOffload();

}  // namespace gcoffload::binding
