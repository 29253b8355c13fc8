// All that must be in place before the daemon can mark libgc's heap: the arena, libgc's layout, a
// tenant and a description of the blocks. Each is made when first needed, and again when it has
// gone stale. Calls come with libgc's lock held, and return why the daemon cannot mark, or
// GCO_FALLBACK_NONE.
#pragma once

#include <optional>

#include "client/bindings/common/settings.h"
#include "client/bindings/libgc/block_map.h"

namespace gcoffload::libgc {

class Connection {
 public:
  // `rewind` becomes the layout's own procedure.
  Connection(Library library, const binding::Settings& settings, GC_mark_proc rewind);

  // In place of libgc's mmap; null if that is to go ahead.
  void* Allocate(size_t size, int protection);

  // In this order, while the program's threads run. FindLayout must come just before a mark.
  uint32_t CheckHeap();
  uint32_t FindLayout();
  uint32_t CheckLimits();
  uint32_t Connect(Deadline share_until = Deadline::max());
  uint32_t Describe();
  // In the pause, with the arena locked.
  uint32_t Refresh();

  // Whether what the daemon has been told still stands.
  bool IsCurrent() const;
  void Disconnect();

  const Libgc& libgc() const { return libgc_; }
  Arena& arena() { return arena_; }
  bool has_layout() const { return layout_.has_value(); }
  bool given_up() const { return lasting_reason_ != GCO_FALLBACK_NONE; }
  // Whether marks can run beside the program: it was asked for, and the kernel tracks writes.
  bool concurrent() const { return concurrent_; }

  // Each once the call that makes it has succeeded.
  const Layout& layout() const { return *layout_; }
  Tenant& tenant() { return *tenant_; }
  BlockMap& blocks() { return *blocks_; }

 private:
  uint32_t Share(Deadline deadline);
  uint32_t GiveUp(uint32_t reason);

  const Libgc libgc_;
  const binding::Settings settings_;
  const GC_mark_proc rewind_;
  bool concurrent_ = false;
  Arena arena_;
  uint32_t lasting_reason_ = GCO_FALLBACK_NONE;
  std::optional<Layout> layout_;
  std::optional<Tenant> tenant_;
  std::optional<BlockMap> blocks_;
};

}  // namespace gcoffload::libgc
