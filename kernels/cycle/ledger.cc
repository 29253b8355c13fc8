#include "kernels/cycle/ledger.h"

#include <cinttypes>

#include "kernels/model/locate.h"

namespace gcoffload {
namespace {

using format::Item;
using format::ItemKind;
using format::Root;

bool TargetIsMarked(const HeapView& heap, const Item& item) {
  return MarkOf(*FindSpace(heap, item.target), item.target).IsSet();
}

void DropMarked(const HeapView& heap, PageVector<Item>& items) {
  items.EraseIf([&](const Item& item) { return TargetIsMarked(heap, item); });
}

}  // namespace

void Ledger::Reset(uint64_t max_items) {
  max_items_ = max_items;
  list_.Trim();
  new_pending_.Trim();
  for (PageVector<Item>& items : pending_) items.Trim();
  pending_count_ = count_after_purge_ = 0;
  ephemerons_.Reset();
  delivered_.Clear();
  unreadable_.Clear();
  rows_seen_.Clear();
  regions_.Clear();
}

Status Ledger::OverLimit() const {
  return Status(Code::kResourceExhausted,
                "the items to list are over the max-items limit of %" PRIu64, max_items_)
      .For(Refusal::kMaxItems);
}

Status Ledger::Restore(std::span<const Item> listed) {
  GCO_RETURN_IF_ERROR(Absorb(listed));
  list_.Clear();
  return FileNewPending();
}

template <typename Take>
bool Ledger::TakePending(uint32_t strengths, Take take) {
  bool ok = true;
  for (; strengths != 0; strengths &= strengths - 1) {
    PageVector<Item>& items = pending_[LowestBit(strengths)];
    pending_count_ -= items.size();
    ok &= take(LowestBit(strengths), items);
    items.Clear();
  }
  return ok;
}

Status Ledger::Open(const HeapView& heap, uint32_t strong, PageVector<Root>& roots) {
  list_.Clear();
  regions_.Clear();
  // Settled items must not count towards the limit for long.
  if (pending_count_ > max_items_ / 2 && pending_count_ > 2 * count_after_purge_) {
    pending_count_ = 0;
    for (PageVector<Item>& items : pending_) {
      DropMarked(heap, items);
      pending_count_ += items.size();
    }
    count_after_purge_ = pending_count_;
  }
  // An ephemeron's value follows its key in a later round.
  const bool ok = TakePending(strong, [&](uint32_t, const PageVector<Item>& items) {
    return std::ranges::all_of(
        items, [&](const Item& item) { return roots.Push({.address = item.target}); });
  });
  return ok ? Status() : OutOfMemory("roots");
}

bool Ledger::Absorb(const Item& item) {
  uint64_t* place = nullptr;
  switch (item.kind) {
    case ItemKind::kEphemeron:
      return ephemerons_.Add(item) && new_pending_.Push(item);
    case ItemKind::kWeak:
      return new_pending_.Push(item);
    case ItemKind::kObject:
    case ItemKind::kMatch:
      return list_.Push(item);
    case ItemKind::kReference:
    case ItemKind::kNearMiss:
      place = delivered_.Insert(item.target);
      break;
    case ItemKind::kUnreadable:
      place = unreadable_.Insert(item.target);
      break;
    case ItemKind::kRowSeen:
      place = rows_seen_.Insert(item.value + 1);
      break;
    case ItemKind::kLiveBytes:
      place = regions_.Insert(item.target);
      break;
  }
  if (place == nullptr) return false;
  if (*place == 0) {
    *place = list_.size() + 1;
    return list_.Push(item);
  }
  if (item.kind == ItemKind::kLiveBytes) {
    list_[*place - 1].value = list_[*place - 1].value + Raw(item.value);
  }
  return true;
}

Status Ledger::Absorb(std::span<const Item> found) {
  for (const Item& item : found) {
    if (!Absorb(item)) return OutOfMemory("list items");
  }
  const size_t held = list_.size() + new_pending_.size() + pending_count_;
  return std::max({held, delivered_.size() + unreadable_.size(), ephemerons_.size()}) > max_items_
             ? OverLimit()
             : Status();
}

Status Ledger::NextRound(const HeapView& heap, PageVector<Root>& roots) {
  if (ephemerons_.size() == 0) return {};
  if (!ephemerons_.Wake(heap, changes_.in_round(), roots)) return OutOfMemory("ephemerons");
  changes_.EndRound();
  return {};
}

Status Ledger::Close(const HeapView& heap, bool list_pending) {
  DropMarked(heap, new_pending_);
  if (list_pending && !list_.Append(new_pending_)) return OutOfMemory("list items");
  return FileNewPending();
}

Status Ledger::FileNewPending() {
  for (const Item& item : new_pending_) {
    if (!pending_[item.strength].Push(item)) return OutOfMemory("list items");
  }
  pending_count_ += new_pending_.size();
  new_pending_.Clear();
  return {};
}

Status Ledger::ListDead(const HeapView& heap, uint32_t strengths) {
  list_.Clear();
  const bool ok = TakePending(strengths, [&](uint32_t strength, const PageVector<Item>& items) {
    ephemerons_.Forget(strength);
    return std::ranges::all_of(items, [&](const Item& item) {
      // A key that the VM has preset since the last closure still owes its value a round.
      return TargetIsMarked(heap, item) ? ephemerons_.Add(item) : list_.Push(item);
    });
  });
  return ok ? Status() : OutOfMemory("list items");
}

}  // namespace gcoffload
