// All that must be in place before the daemon can mark libgc's heap: the arena, libgc's layout, a
// tenant and a description of the blocks. Each is made when first needed, and again when it has
// gone stale. Calls come with libgc's lock held, and return why the daemon cannot mark, or
// kNoReason.
#pragma once

#include <optional>

#include "client/bindings/common/settings.h"
#include "client/bindings/libgc/block_map.h"

namespace gcoffload::libgc {

class Connection {
 public:
  // `rewind` becomes the layout's own procedure.
  Connection(Library library, const binding::Settings& settings, binding::Tally& tally,
             GC_mark_proc rewind);

  // In place of libgc's mmap; null if that is to go ahead.
  void* Allocate(size_t size, int protection);

  // In this order, while the program's threads run. FindLayout must come just before a mark.
  Reason CheckHeap();
  Reason FindLayout();
  Reason CheckLimits();
  Reason Connect(Deadline share_until = Deadline::max());
  Reason Describe();
  // In the pause, with the arena locked.
  Reason Refresh();

  // Whether what the daemon has been told still stands.
  bool IsCurrent() const;
  void Disconnect();
  // Between collections.
  void GiveAccount();
  // On any thread, before the program installs a filter that forbids offloading.
  void LeaveForSandbox();

  const Libgc& libgc() const { return libgc_; }
  Arena& arena() { return arena_; }
  bool has_layout() const { return layout_.has_value(); }
  bool given_up() const { return lasting_reason_ != kNoReason; }
  // Whether marks can run beside the program: it was asked for, and the kernel tracks writes.
  bool concurrent() const { return concurrent_; }

  // Each once the call that makes it has succeeded.
  const Layout& layout() const { return *layout_; }
  ArenaSpace& arena_space() { return *arena_space_; }
  BlockMap& blocks() { return *blocks_; }

 private:
  void RenewSpace();
  Reason GiveUp(Reason reason);

  const Libgc libgc_;
  const binding::Settings settings_;
  binding::Tally& tally_;
  const GC_mark_proc rewind_;
  bool concurrent_ = false;
  Arena arena_;
  std::atomic<Reason> lasting_reason_ = kNoReason;
  std::optional<Layout> layout_;
  std::optional<ArenaSpace> arena_space_;
  std::optional<BlockMap> blocks_;
};

}  // namespace gcoffload::libgc
