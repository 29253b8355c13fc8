// The program's libgc: its functions, and the private structures of version 8.2 on 64-bit Linux.
// Where those lie differs from release to release and from build to build, so each is searched
// for, and tried against a public function.
#pragma once

#define GC_THREADS
#define GC_NO_THREAD_REDIRECTS
#include <gc/gc.h>
#include <gc/gc_mark.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "client/bindings/libgc/discovery.h"

namespace gcoffload::libgc {

inline constexpr uintptr_t kBlockSize = 4096;
inline constexpr uintptr_t kGranule = 16;
inline constexpr size_t kMarkWordsInBlock = kBlockSize / kGranule / 64;

struct Header {
  enum Kind : uint8_t { kUncollectable = 2 };
  enum Flags : uint8_t { kIgnoreOffPage = 1, kFree = 4, kMarkUnconditionally = 0x10 };

  Header* links[2];
  uintptr_t block;
  uint8_t kind;
  uint8_t flags;
  uintptr_t size;  // of each object; of the whole, if it is free
  uintptr_t descriptor;
  void* map;
  uintptr_t mark_count;
  // A byte for each granule, or in some builds a bit. The one after the last object is always set.
  uint8_t marks[kBlockSize / kGranule + 1];

  bool large() const { return size > kBlockSize / 2; }
  uintptr_t objects() const { return large() ? 1 : kBlockSize / size; }
};

// Calls visit(object) for a block's marks, a bit for each granule, that are not among the `known`.
template <typename Visit>
void ForEachMarkBut(const Header& header, const uint64_t* marks, const uint64_t* known,
                    Visit visit) {
  for (size_t word = 0; word < kMarkWordsInBlock; ++word) {
    for (uint64_t bits = marks[word] & ~known[word]; bits != 0; bits &= bits - 1) {
      visit(header.block + (word * 64 + std::countr_zero(bits)) * kGranule);
    }
  }
}

struct IndexLeaf {
  static constexpr uintptr_t kBlocks = 1024;

  Header* headers[kBlocks];  // a value below kBlockSize is no header
  IndexLeaf* next;
  IndexLeaf* previous;
  uintptr_t key;
};

struct StackEntry {
  uintptr_t start;
  uintptr_t descriptor;
};

struct MarkStack {
  StackEntry* base;
  StackEntry* limit;
  StackEntry* top;  // the last entry

  std::span<StackEntry> entries() const { return {base, top + 1}; }
  size_t capacity() const { return limit - base; }
  // Then libgc starts to mark before it has pushed its roots.
  bool IsCrowded() const { return top >= base + capacity() / 4; }
};

enum class MarkState : int {
  kRootsPushed = 3,  // all that is marked has been scanned, or is on the stack
  kInvalid = 5,  // libgc will empty the stack, scan all that is marked, and push the roots again
};

struct MarkProgress {
  size_t stack_capacity;
  MarkState state;
};

// The parts of GC_arrays.
struct Layout {
  IndexLeaf** first_leaf;
  MarkStack* stack;
  MarkProgress* progress;
  GC_mark_proc* procedures;
  const uint8_t* displacements;  // kBlockSize of them; 1 if valid
  bool mark_bytes;
  uintptr_t own_procedure;  // the descriptor that calls the procedure given to FindLayout

  // Calls visit(header) for the blocks in use, in address order, until it returns false.
  template <typename Visit>
  bool ForEachHeader(Visit visit) const {
    for (const IndexLeaf* leaf = *first_leaf; leaf != nullptr; leaf = leaf->next) {
      for (uintptr_t i = 0; i < IndexLeaf::kBlocks; ++i) {
        const Header* const ahead = leaf->headers[(i + 16) % IndexLeaf::kBlocks];
        if (reinterpret_cast<uintptr_t>(ahead) >= kBlockSize) {
          __builtin_prefetch(&ahead->block);
          __builtin_prefetch(&ahead->mark_count);
        }
        Header* const header = leaf->headers[i];
        if (reinterpret_cast<uintptr_t>(header) >= kBlockSize &&
            (header->flags & Header::kFree) == 0 && !visit(*header)) {
          return false;
        }
      }
    }
    return true;
  }

  // The same, without reading the headers of the blocks whose address `skip` accepts.
  template <typename Skip, typename Visit>
  bool ForEachHeaderBut(Skip skip, Visit visit) const {
    for (const IndexLeaf* leaf = *first_leaf; leaf != nullptr; leaf = leaf->next) {
      for (uintptr_t i = 0; i < IndexLeaf::kBlocks; ++i) {
        Header* const header = leaf->headers[i];
        if (reinterpret_cast<uintptr_t>(header) >= kBlockSize &&
            !skip((leaf->key * IndexLeaf::kBlocks + i) * kBlockSize) &&
            (header->flags & Header::kFree) == 0 && !visit(*header)) {
          return false;
        }
      }
    }
    return true;
  }

  // These take a block's marks as the library keeps them, a bit for each granule.
  void ReadMarks(const Header& header, uint64_t* marks) const;
  void AddMarks(Header& header, const uint64_t* marks) const;
};

// Looked up in advance, since the loader has a lock.
struct Libgc {
  const Library library;

// NOLINTBEGIN(bugprone-macro-parentheses): `member` is being declared
#define GCO_LIBGC_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(library.Find(#name))
  // NOLINTEND(bugprone-macro-parentheses)
  GCO_LIBGC_FUNCTION(version, GC_get_version);
  GCO_LIBGC_FUNCTION(get_on_event, GC_get_on_collection_event);
  GCO_LIBGC_FUNCTION(set_on_event, GC_set_on_collection_event);
  GCO_LIBGC_FUNCTION(get_root_pusher, GC_get_push_other_roots);
  GCO_LIBGC_FUNCTION(set_root_pusher, GC_set_push_other_roots);
  GCO_LIBGC_FUNCTION(interior_pointers, GC_get_all_interior_pointers);
  GCO_LIBGC_FUNCTION(incremental, GC_is_incremental_mode);
  GCO_LIBGC_FUNCTION(base_of, GC_base);
  GCO_LIBGC_FUNCTION(kind_and_size, GC_get_kind_and_size);
  GCO_LIBGC_FUNCTION(size_map_at, GC_get_size_map_at);
  GCO_LIBGC_FUNCTION(set_mark, GC_set_mark_bit);
  GCO_LIBGC_FUNCTION(clear_mark, GC_clear_mark_bit);
  GCO_LIBGC_FUNCTION(is_marked, GC_is_marked);
  GCO_LIBGC_FUNCTION(push_all, GC_push_all);
  GCO_LIBGC_FUNCTION(new_procedure, GC_new_proc_inner);
  GCO_LIBGC_FUNCTION(call_with_lock, GC_call_with_alloc_lock);
  GCO_LIBGC_FUNCTION(try_to_collect, GC_try_to_collect);
  GCO_LIBGC_FUNCTION(statistics, GC_get_prof_stats_unsafe);
  GCO_LIBGC_FUNCTION(free_space_divisor, GC_get_free_space_divisor);
  GCO_LIBGC_FUNCTION(disable_automatic, GC_set_disable_automatic_collection);
  GCO_LIBGC_FUNCTION(is_automatic_disabled, GC_get_disable_automatic_collection);
  GCO_LIBGC_FUNCTION(get_dont_expand, GC_get_dont_expand);
  GCO_LIBGC_FUNCTION(set_dont_expand, GC_set_dont_expand);
  GCO_LIBGC_FUNCTION(get_max_retries, GC_get_max_retries);
  GCO_LIBGC_FUNCTION(set_max_retries, GC_set_max_retries);
  GCO_LIBGC_FUNCTION(should_finalize, GC_should_invoke_finalizers);
  GCO_LIBGC_FUNCTION(knows_this_thread, GC_thread_is_registered);
  GCO_LIBGC_FUNCTION(get_on_start, GC_get_start_callback);
  GCO_LIBGC_FUNCTION(set_on_start, GC_set_start_callback);
#undef GCO_LIBGC_FUNCTION
  uintptr_t* const arrays = static_cast<uintptr_t*>(library.Find("GC_arrays"));
  uintptr_t* const last_free_list = FindLastFreeList();

  uintptr_t* FindLastFreeList() const;
  bool IsKnownVersion() const;
  // Of the object that holds the address, or 0.
  uintptr_t BaseOf(uintptr_t address) const {
    return reinterpret_cast<uintptr_t>(base_of(reinterpret_cast<void*>(address)));
  }

  // These come with libgc's lock held, just before a mark. `scratch` is where its tables must lie.
  // The layout cannot be tried while there is no object.
  bool HasNoObjectYet(AddressRange scratch) const;
  std::optional<Layout> FindLayout(AddressRange scratch, GC_mark_proc own_procedure) const;
};

}  // namespace gcoffload::libgc
