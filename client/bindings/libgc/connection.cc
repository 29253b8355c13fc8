#include "client/bindings/libgc/connection.h"

#include <sys/single_threaded.h>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/libgc/relay.h"

namespace gcoffload::libgc {
namespace {

using binding::Need;

// Under `ulimit -v` this much must be left, and half the heap's size, or the program might run out
// where it would not have.
constexpr uint64_t kSpareAddressSpace = 128 << 20;
// Entries. Untouched ones take no memory.
constexpr size_t kLeastMarkStack = 1 << 16;
constexpr size_t kVerifyingMarkStack = 1 << 22;

}  // namespace

Connection::Connection(Library library, const binding::Settings& settings, binding::Tally& tally,
                       GC_mark_proc rewind)
    : libgc_{library}, settings_(settings), tally_(tally), rewind_(rewind) {
  if (!libgc_.IsKnownVersion()) lasting_reason_ = kUnknownLayout;
  if (settings_.disabled) lasting_reason_ = kDisabled;
  if (!given_up() && !SandboxAllows(Need::kOffloading)) lasting_reason_ = kSeccomp;
  if (given_up()) return;
  concurrent_ = settings_.concurrent && SandboxAllows(Need::kTrackingWrites) &&
                gco_tracking_check() == GCO_OK;
  if (concurrent_) arena_.UseSmallEntries();
  // The first heap registers fork handlers, which is not safe under libgc's lock.
  arena_space_.emplace(arena_, false, settings_, tally_);
}

void* Connection::Allocate(size_t size, int protection) {
  if (given_up()) return nullptr;
  // A daemon forks early, and sharing again is easiest before it has threads or much of a heap.
  if (!arena_.shared() && __libc_single_threaded != 0 && arena_.addresses().size != 0 &&
      arena_.addresses().size < settings_.min_heap_bytes && SandboxAllows(Need::kOffloading)) {
    static_cast<void>(arena_.Share());
  }
  return arena_.Grow(size, protection);
}

void Connection::LeaveForSandbox() {
  lasting_reason_ = kSeccomp;
  arena_.Retire(kSeccomp);
}

Reason Connection::GiveUp(Reason reason) {
  Disconnect();
  return lasting_reason_ = reason;
}

void Connection::Disconnect() {
  blocks_.reset();
  arena_space_.reset();
}

Reason Connection::CheckHeap() {
  if (given_up()) return lasting_reason_;
  if (libgc_.incremental() != 0) {
    arena_.Retire(
        kIncremental);  // so that libgc's write barrier pays nothing for its mprotect calls
    return GiveUp(kIncremental);
  }
  if (const Reason reason = arena_.retired()) return GiveUp(reason);
  if (arena_.addresses().size == 0) return GiveUp(kHeapOutsideArena);
  return arena_.addresses().size < settings_.min_heap_bytes ? kSmallHeap : kNoReason;
}

Reason Connection::FindLayout() {
  if (layout_) return kNoReason;
  layout_ = libgc_.FindLayout(arena_.addresses(), rewind_);
  if (layout_) return kNoReason;
  if (libgc_.HasNoObjectYet(arena_.addresses())) return kSmallHeap;
  return GiveUp(kUnknownLayout);
}

Reason Connection::CheckLimits() {
  if (!SandboxAllows(Need::kOffloading) || (concurrent_ && !SandboxAllows(Need::kTrackingWrites)))
    return lasting_reason_ = kSeccomp;
  if (binding::HasAddressSpaceFor(kSpareAddressSpace + arena_.addresses().size / 2)) {
    return kNoReason;
  }
  Disconnect();
  return kAddressSpaceLimit;
}

void Connection::RenewSpace() {
  const bool interior_pointers = libgc_.interior_pointers() != 0;
  if (arena_space_ && arena_space_->IsCurrent(interior_pointers)) return;
  Disconnect();
  arena_space_.emplace(arena_, interior_pointers, settings_, tally_);
}

void Connection::GiveAccount() {
  if (!tally_.HasNews() || settings_.disabled || CheckLimits() != kNoReason) return;
  RenewSpace();
  arena_space_->GiveAccount();
}

Reason Connection::Connect(Deadline share_until) {
  // Before the tenant is made, as this changes the epoch.
  if (const Arena::Lock lock(arena_); !arena_.file().descriptor().Intact()) arena_.Unshare();
  RenewSpace();
  // First, so that the arena is not shared for nothing.
  if (const Reason reason = arena_space_->Join()) return reason;
  const Arena::Lock lock(arena_);
  if (const Reason reason = arena_.Share(share_until)) return reason;
  if (const Reason reason = arena_space_->Borrow(concurrent_)) return reason;
  if (!blocks_) blocks_.emplace(*layout_, arena_, *arena_space_);
  return kNoReason;
}

Reason Connection::Describe() {
  const Reason reason = blocks_->Describe();
  if (reason == kHeapOutsideArena) return GiveUp(reason);
  if (reason != kNoReason) {
    Disconnect();
    return reason;
  }
  // With its own small stack, libgc would start to mark before it has pushed all roots. Nor does
  // that stack grow while the daemon marks, so libgc's next own mark would overflow it. What is
  // pushed with the roots takes memory, so that stays under a hundredth of the heap.
  const uint64_t wanted = arena_.addresses().size / 512;
  EnlargeMarkStack(*layout_, arena_,
                   std::max(wanted, settings_.verify ? kVerifyingMarkStack : kLeastMarkStack));
  return kNoReason;
}

bool Connection::IsCurrent() const {
  return blocks_ && arena_.shared() && arena_space_->IsCurrent(libgc_.interior_pointers() != 0);
}

Reason Connection::Refresh() {
  if (!IsCurrent()) return kNotShared;
  if (const Reason reason = arena_.Vouch()) return reason;
  if (layout_->progress->state == MarkState::kInvalid) return kMostlyLocal;
  const Reason reason = blocks_->Refresh();
  if (reason == kNoReason) return reason;
  blocks_.reset();
  return lasting_reason_ = reason;
}

}  // namespace gcoffload::libgc
