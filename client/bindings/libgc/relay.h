// Has the daemon mark all that the entries of libgc's mark stack reach, and scans for it the
// objects that only a mark procedure can. It lives until libgc has finished the mark.
//
// All but Poll need the world stopped and the blocks described as they are. False means that the
// marks are incomplete.
#pragma once

#include "client/bindings/libgc/connection.h"
#include "client/bindings/libgc/root_sender.h"

namespace gcoffload::libgc {

// Gives libgc an empty mark stack of at least that size. It comes from the arena, since libgc adds
// a stack to its heap when it replaces it.
bool EnlargeMarkStack(const Layout& layout, Arena& arena, size_t capacity);

class Relay {
 public:
  // Each link of a chain of objects with mark procedures costs a round trip, in which libgc would
  // mark thousands. So it gets what is left after this many.
  static constexpr uint32_t kMostRounds = 8;

  Relay(Connection& connection, bool concurrent);

  // With the world stopped throughout.
  bool Trace();

  // A round of a concurrent mark. A procedure may read memory that nobody tracks, so Start runs
  // again every one that has run before. If the closure ends in the same pause, TakeDeferred must
  // follow, and Continue may start another for what it finds.
  bool Start(size_t skipped_entries);
  gco_status Poll();
  bool TakeDeferred();
  bool has_procedures_to_run() const { return !in_hand_.empty(); }
  bool Continue();

  // Replaces libgc's stack with what is left for it to scan, and with `more_words`. The stack then
  // has room for one more entry.
  bool HandBack(std::span<const uintptr_t> more_words = {});

  // After a failure, leaves libgc able to finish a mark that stopped the world.
  void Abandon() const;

  bool work_left() const { return work_left_; }
  size_t deferred_objects() const { return deferred_.size(); }
  bool out_of_memory() const { return out_of_memory_; }

 private:
  struct NearMiss {
    uintptr_t block;
    uintptr_t word;
  };

  bool Send(std::span<const StackEntry> entries);
  void SendUncollectableObjects();
  bool EndRoots();
  bool Close();
  bool Receive(const gco_list& items);
  bool Defer(uintptr_t object);
  bool RunProcedures();
  bool CollectNearMisses();
  bool Have(bool memory);

  const Libgc& libgc_;
  const Layout& layout_;
  Arena& arena_;
  ArenaSpace& arena_space_;
  const BlockMap& blocks_;
  const bool concurrent_;
  RootSender sender_;

  PageVector<uintptr_t> deferred_;
  AddressMap is_deferred_;          // kept only in a concurrent mark
  size_t taken_ = 0;                // of `deferred_`, in this pause
  PageVector<StackEntry> in_hand_;  // marked, and for libgc or the adapter to scan
  PageVector<StackEntry> running_;
  PageVector<StackEntry> libgcs_entries_;  // once its stack is reused, if the world stays stopped
  PageVector<NearMiss> near_misses_;
  PageVector<uintptr_t> words_for_libgc_;
  size_t uncollectable_sent_ = 0;  // small blocks
  bool has_roots_ = false;
  bool stack_reused_ = false;
  bool out_of_memory_ = false;
  bool work_left_ = false;
};

}  // namespace gcoffload::libgc
