// What a cycle has found besides marks: items for the VM, and weak slots and ephemerons whose
// targets are unmarked so far. Engines only report; this drops repeats and decides.
//
// A closure never looks at the pending items of earlier ones. They lie by weak class until a call
// names that class, and only then are those dropped whose targets have been marked meanwhile.
#pragma once

#include "kernels/cycle/ephemerons.h"
#include "kernels/cycle/mark_changes.h"

namespace gcoffload {

class Ledger {
 public:
  explicit Ledger(MarkChanges& changes) : changes_(changes) {}

  // Begins a cycle. More than `max_items` held at once is kResourceExhausted.
  void Reset(uint64_t max_items);
  uint64_t max_items() const { return max_items_; }
  Status OverLimit() const;

  // Goes on with a cycle that was begun elsewhere, given what its closures listed. Pending items
  // whose targets have been marked since may be among them.
  Status Restore(std::span<const format::Item> listed);

  // Begins a closure: adds roots for the pending items of classes that now count as strong.
  Status Open(const HeapView& heap, uint32_t strong, PageVector<format::Root>& roots);

  // Takes what a visitor or a tally was told to Note.
  Status Absorb(std::span<const format::Item> found);

  // With the marks in `heap` and the record of their changes up to date, all finds absorbed and no
  // work left, adds roots for the ephemerons that have come alive. If it adds none, the closure is
  // complete.
  Status NextRound(const HeapView& heap, PageVector<format::Root>& roots);

  // Ends a closure. The list is its deferred items and its census, and if asked, the items that it
  // added to the pending.
  Status Close(const HeapView& heap, bool list_pending);

  // The list becomes the pending items of these classes, which are forgotten.
  Status ListDead(const HeapView& heap, uint32_t strengths);

  std::span<const format::Item> list() const { return list_; }

 private:
  bool Absorb(const format::Item& item);
  Status FileNewPending();

  // Forgets the pending items of these classes, after take(class, items). False if that ever is.
  template <typename Take>
  bool TakePending(uint32_t strengths, Take take);

  MarkChanges& changes_;
  uint64_t max_items_ = 0;
  PageVector<format::Item> list_;
  PageVector<format::Item> new_pending_;  // this closure's
  std::array<PageVector<format::Item>, format::kMaxStrength + 1> pending_;
  size_t pending_count_ = 0;
  size_t count_after_purge_ = 0;
  Ephemerons ephemerons_;
  AddressMap delivered_;  // targets of references and near misses, which have no mark bit
  AddressMap unreadable_;
  AddressMap rows_seen_;  // by number plus 1
  AddressMap regions_;    // this closure's, as their place in `list_` plus 1
};

}  // namespace gcoffload
