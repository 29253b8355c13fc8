#include "client/bindings/libgc/connection.h"

#include "client/bindings/common/counters.h"
#include "client/bindings/common/process_limits.h"
#include "client/bindings/libgc/tracer.h"
#include "client/lib/session/real_cause.h"

namespace gcoffload::libgc {
namespace {

// Under `ulimit -v` this much must be left, and half the heap's size, or the program might run out
// where it would not have.
constexpr uint64_t kSpareAddressSpace = 128 << 20;
// Entries. Untouched ones take no memory.
constexpr size_t kLeastMarkStack = 1 << 16;
constexpr size_t kVerifyingMarkStack = 1 << 22;
// A failure to share that takes this long is not risked again.
constexpr Clock::duration kCostlyFailure = std::chrono::milliseconds(100);

}  // namespace

Connection::Connection(Library library, const binding::Settings& settings, GC_mark_proc rewind)
    : libgc_{library}, settings_(settings), rewind_(rewind) {
  if (!libgc_.IsKnownVersion()) lasting_reason_ = binding::kUnknownLayout;
  if (settings_.disabled) lasting_reason_ = binding::kDisabled;
  if (given_up()) return;
  concurrent_ =
      settings_.concurrent && !binding::HasNewSeccompFilter() && gco_tracking_check() == GCO_OK;
  if (concurrent_) arena_.UseSmallEntries();
  // The first heap registers fork handlers, which is not safe under libgc's lock.
  tenant_.emplace(arena_, false, settings_.stall_ms);
}

void* Connection::Allocate(size_t size, int protection) {
  if (given_up()) return nullptr;
  const bool first = arena_.used().size == 0;
  void* const memory = arena_.Grow(size, protection);
  if (memory != nullptr && first && (settings_.always || concurrent_) &&
      !binding::HasNewSeccompFilter()) {
    Share(Deadline::max());
  }
  return memory;
}

uint32_t Connection::GiveUp(uint32_t reason) {
  Disconnect();
  return lasting_reason_ = reason;
}

void Connection::Disconnect() {
  blocks_.reset();
  tenant_.reset();
}

uint32_t Connection::CheckHeap() {
  if (given_up()) return lasting_reason_;
  if (libgc_.incremental() != 0) {
    arena_.Retire();  // so that libgc's write barrier pays nothing for its mprotect calls
    return GiveUp(binding::kIncremental);
  }
  if (arena_.retired()) {
    return GiveUp(arena_.copy_on_write() ? binding::kUnstoppableThread : binding::kHeapRemapped);
  }
  if (arena_.used().size == 0) return GiveUp(binding::kHeapOutsideArena);
  return arena_.used().size < settings_.min_heap_bytes ? GCO_FALLBACK_SMALL_HEAP
                                                       : GCO_FALLBACK_NONE;
}

uint32_t Connection::FindLayout() {
  if (layout_) return GCO_FALLBACK_NONE;
  layout_ = libgc_.FindLayout(arena_.used(), rewind_);
  if (layout_) return GCO_FALLBACK_NONE;
  if (libgc_.HasNoObjectYet(arena_.used())) return GCO_FALLBACK_SMALL_HEAP;
  return GiveUp(binding::kUnknownLayout);
}

uint32_t Connection::CheckLimits() {
  if (binding::HasNewSeccompFilter()) return lasting_reason_ = binding::kSeccomp;
  if (binding::HasAddressSpaceFor(kSpareAddressSpace + arena_.used().size / 2)) {
    return GCO_FALLBACK_NONE;
  }
  Disconnect();
  return GCO_FALLBACK_ADDRESS_SPACE_LIMIT;
}

uint32_t Connection::Share(Deadline deadline) {
  const Clock::time_point start = Clock::now();
  const Status status = arena_.Share(deadline);
  if (status.ok() && arena_.shared()) return GCO_FALLBACK_NONE;
  if (status.ok() || status.code() == Code::kCancelled) return GCO_FALLBACK_NOT_SHARED;
  const uint32_t reason = status.code() == Code::kUnavailable
                              ? uint32_t{binding::kUnstoppableThread}
                              : uint32_t{client::RealCause(GCO_FALLBACK_NO_SHARED_MEMORY, status)};
  if (Clock::now() - start > kCostlyFailure) lasting_reason_ = reason;
  return reason;
}

uint32_t Connection::Connect(Deadline share_until) {
  // Before the tenant is made, as this changes the epoch.
  if (const Arena::Lock lock(arena_); !arena_.file().Intact()) arena_.Unshare();
  const bool interior_pointers = libgc_.interior_pointers() != 0;
  if (!tenant_ || !tenant_->IsCurrent(interior_pointers)) {
    Disconnect();
    tenant_.emplace(arena_, interior_pointers, settings_.stall_ms);
  }
  if (const uint32_t reason = tenant_->Connect()) return reason;
  const Arena::Lock lock(arena_);
  if (const uint32_t reason = Share(share_until)) return reason;
  if (const uint32_t reason = tenant_->Borrow(concurrent_)) return reason;
  if (!blocks_) blocks_.emplace(*layout_, arena_, *tenant_);
  return GCO_FALLBACK_NONE;
}

uint32_t Connection::Describe() {
  const uint32_t reason = blocks_->Describe();
  if (reason == binding::kHeapOutsideArena) return GiveUp(reason);
  if (reason != GCO_FALLBACK_NONE) {
    Disconnect();
    return reason;
  }
  // With its own small stack, libgc would start to mark before it has pushed all roots. Nor does
  // that stack grow while the daemon marks, so libgc's next own mark would overflow it. What is
  // pushed with the roots takes memory, so that stays under a hundredth of the heap.
  const uint64_t wanted = arena_.used().size / 512;
  EnlargeMarkStack(*layout_, arena_,
                   std::max(wanted, settings_.verify ? kVerifyingMarkStack : kLeastMarkStack));
  return GCO_FALLBACK_NONE;
}

bool Connection::IsCurrent() const {
  return blocks_ && arena_.shared() && tenant_->IsCurrent(libgc_.interior_pointers() != 0);
}

uint32_t Connection::Refresh() {
  if (!IsCurrent()) return GCO_FALLBACK_NOT_SHARED;
  if (layout_->progress->state == MarkState::kInvalid) return binding::kMostlyLocal;
  const uint32_t reason = blocks_->Refresh();
  if (reason == GCO_FALLBACK_NONE) return reason;
  blocks_.reset();
  return lasting_reason_ = reason;
}

}  // namespace gcoffload::libgc
