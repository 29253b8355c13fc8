#include "client/bindings/libgc/relay.h"

#include <bit>

namespace gcoffload::libgc {
namespace {

uintptr_t WordAt(uintptr_t address) { return *reinterpret_cast<const uintptr_t*>(address); }

// Follows a descriptor that lies in the object, or in the type that its first word points at.
StackEntry Resolved(StackEntry entry) {
  while ((entry.descriptor & GC_DS_TAGS) == GC_DS_PER_OBJECT) {
    const uintptr_t offset = entry.descriptor - GC_DS_PER_OBJECT;
    if (static_cast<intptr_t>(entry.descriptor) >= 0) {
      entry.descriptor = WordAt(entry.start + offset);
    } else {
      const uintptr_t type = WordAt(entry.start);
      entry.descriptor = type == 0 ? 0 : WordAt(type - offset - GC_INDIR_PER_OBJ_BIAS);
    }
  }
  return entry;
}

bool NeedsProcedure(StackEntry entry) { return (entry.descriptor & GC_DS_TAGS) == GC_DS_PROC; }

}  // namespace

bool EnlargeMarkStack(const Layout& layout, Arena& arena, size_t capacity) {
  if (layout.stack->capacity() >= capacity) return true;
  capacity = std::bit_ceil(capacity);
  // libgc adds a stack that it outgrows to its heap, which may have to be executable.
  auto* const base = static_cast<StackEntry*>(arena.GrowAsBefore(capacity * sizeof(StackEntry)));
  if (base == nullptr) return false;
  *layout.stack = {base, base + capacity, base - 1};
  layout.progress->stack_capacity = capacity;
  return true;
}

Relay::Relay(Connection& connection, bool concurrent)
    : libgc_(connection.libgc()),
      layout_(connection.layout()),
      arena_(connection.arena()),
      arena_space_(connection.arena_space()),
      blocks_(connection.blocks()),
      concurrent_(concurrent),
      sender_(arena_space_, blocks_, !concurrent) {}

bool Relay::Have(bool memory) {
  out_of_memory_ |= !memory;
  return memory;
}

bool Relay::Defer(uintptr_t object) {
  if (!concurrent_) return Have(deferred_.Push(object));
  uint64_t* const known = is_deferred_.Insert(VmAddress{object});
  return Have(known != nullptr && (std::exchange(*known, 1) != 0 || deferred_.Push(object)));
}

// The heap may have changed since the closure, so nothing is looked up here.
bool Relay::Receive(const gco_list& items) {
  return std::ranges::all_of(std::span(items.items, items.count), [&](const gco_item& item) {
    if (item.kind == GCO_ITEM_OBJECT) return Defer(reinterpret_cast<uintptr_t>(item.object));
    return item.kind != GCO_ITEM_NEAR_MISS ||
           Have(near_misses_.Push({reinterpret_cast<uintptr_t>(item.target),
                                   reinterpret_cast<uintptr_t>(item.value)}));
  });
}

bool Relay::TakeDeferred() {
  for (; taken_ < deferred_.size(); ++taken_) {
    const uintptr_t object = deferred_[taken_];
    if (concurrent_ && libgc_.BaseOf(object) != object) continue;  // freed since
    if (!Have(in_hand_.Push({object, blocks_.HeaderOf(object).descriptor}))) return false;
  }
  if (!concurrent_) deferred_.SetSize(taken_ = 0);
  return true;
}

bool Relay::EndRoots() {
  sender_.EndBatch();
  return std::exchange(has_roots_, true) || gco_pre_closure(arena_space_.heap()) == GCO_OK;
}

bool Relay::Close() {
  gco_list items{};
  return EndRoots() && gco_closure(arena_space_.heap(), 0, &items) == GCO_OK && Receive(items);
}

bool Relay::Send(std::span<const StackEntry> entries) {
  for (StackEntry entry : entries) {
    // libgc has marked this object, so it will not push it in a later round.
    if (concurrent_ && (entry.descriptor & GC_DS_TAGS) >= GC_DS_PROC) {
      const uintptr_t object = libgc_.BaseOf(entry.start);
      if (object != 0 && !Defer(object)) return false;
    }
    entry = Resolved(entry);
    if (NeedsProcedure(entry)) {
      if (!Have(in_hand_.Push(entry))) return false;
      continue;
    }
    while (!sender_.Send(entry)) {
      if (!Close()) return false;
    }
  }
  return true;
}

// A procedure marks in the headers, and pushes what it has marked.
bool Relay::RunProcedures() {
  MarkStack& stack = *layout_.stack;
  running_.Clear();
  running_.swap(in_hand_);
  for (size_t i = 0, count = running_.size(); i < count; ++i) {
    const StackEntry entry = Resolved(running_[i]);
    if (!NeedsProcedure(entry)) continue;
    if (!stack_reused_ && !concurrent_ && !Have(libgcs_entries_.Append(stack.entries())))
      return false;
    stack_reused_ = true;
    const uintptr_t code = entry.descriptor >> GC_DS_TAG_BITS;
    GC_ms_entry* const top = layout_.procedures[code % GC_MAX_MARK_PROCS](
        reinterpret_cast<GC_word*>(entry.start), reinterpret_cast<GC_ms_entry*>(stack.base - 1),
        reinterpret_cast<GC_ms_entry*>(stack.limit), code / GC_MAX_MARK_PROCS);
    running_[i].descriptor = 0;
    if (!Have(running_.Append({stack.base, reinterpret_cast<StackEntry*>(top) + 1}))) return false;
  }
  return Send(running_);
}

bool Relay::Trace() {
  if (!Send(layout_.stack->entries()) || !Close()) return false;
  for (uint32_t round = 1; TakeDeferred(); ++round) {
    if (in_hand_.empty() || round == kMostRounds) return true;
    if (!RunProcedures() || !Close()) return false;
  }
  return false;
}

// libgc scans every marked object again, which covers what the procedures marked. Only its entries
// lead to dead objects that await a disclaim procedure, as those are not marked.
void Relay::Abandon() const {
  if (!stack_reused_) return;
  layout_.stack->top = std::ranges::copy(libgcs_entries_, layout_.stack->base).out - 1;
  layout_.progress->state = MarkState::kInvalid;
}

// A root stays marked, and is scanned again when it is written. libgc sets these marks when it
// makes or sweeps a block, so a block of small objects needs one look.
void Relay::SendUncollectableObjects() {
  const auto send = [&](const Header& header, size_t block) {
    std::array<uint64_t, kMarkWordsInBlock> marks{};
    layout_.ReadMarks(header, marks.data());
    ForEachMarkBut(header, marks.data(), arena_space_.marks() + block * kMarkWordsInBlock,
                   [&](uintptr_t object) { sender_.SendObject(object); });
  };
  for (const size_t block : blocks_.small_uncollectable_blocks().subspan(uncollectable_sent_)) {
    send(*blocks_.SmallHeader(block), block);
    ++uncollectable_sent_;
  }
  blocks_.ForEachLargeObject([&](const Header& header, size_t block) {
    if (header.kind == Header::kUncollectable) send(header, block);
  });
}

bool Relay::Start(size_t skipped_entries) {
  in_hand_.Clear();  // what an earlier pause left there is among the deferred
  taken_ = 0;
  SendUncollectableObjects();
  return Send(layout_.stack->entries().subspan(skipped_entries)) && Continue();
}

bool Relay::Continue() {
  for (uint32_t round = 0; round < kMostRounds; ++round) {
    if (!TakeDeferred() || !RunProcedures()) return false;
  }
  return EndRoots() && gco_closure_start(arena_space_.heap(), 0) == GCO_OK;
}

gco_status Relay::Poll() {
  gco_list items{};
  const gco_status status = gco_closure_poll(arena_space_.heap(), &items);
  return status != GCO_OK || Receive(items) ? status : GCO_ERROR_NO_MEMORY;
}

bool Relay::CollectNearMisses() {
  return std::ranges::all_of(near_misses_, [&](const NearMiss& miss) {
    // No miss, only newer than its closure. Where it still counts, a later one has followed it.
    if (concurrent_ && blocks_.HasNewSmallObjects(miss.block)) return true;
    // One word stands for its block. In the last block of a shortened object that word may lie past
    // the end where another did not, so the block's first byte goes along.
    const uintptr_t object = libgc_.BaseOf(miss.block);
    const bool inside =
        object != 0 && object < miss.block && BlockMap::IsShortened(blocks_.HeaderOf(object));
    return words_for_libgc_.Push(inside ? miss.block : miss.word);
  });
}

bool Relay::HandBack(std::span<const uintptr_t> more_words) {
  work_left_ = !in_hand_.empty();
  if (!Have(CollectNearMisses() && words_for_libgc_.Append(more_words))) return false;
  // By scanning these words, libgc black-lists the blocks that they point into.
  const StackEntry words{reinterpret_cast<uintptr_t>(words_for_libgc_.data()),
                         words_for_libgc_.size() * sizeof(uintptr_t)};
  if (!Have((words_for_libgc_.empty() || in_hand_.Push(words)) &&
            EnlargeMarkStack(layout_, arena_, 2 * in_hand_.size()))) {
    return false;
  }
  layout_.stack->top = std::ranges::copy(in_hand_, layout_.stack->base).out - 1;
  return true;
}

}  // namespace gcoffload::libgc
