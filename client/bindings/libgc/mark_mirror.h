// Keeps the marks in libgc's headers and the daemon's marks alike during a concurrent mark, so that
// the last pause has only a small difference to write.
//
// Both sides mark. libgc marks what it finds in the roots, and what a procedure pushes. Those marks
// become presets, because the daemon scans a written object again only if it has it marked, and
// libgc never pushes a marked one.
//
// A large object can be freed at any time, and its successor starts with a clear header. So the
// marks of large objects are copied in pauses only, and all of them each time.
#pragma once

#include "client/bindings/libgc/connection.h"

namespace gcoffload::libgc {

class MarkMirror {
 public:
  explicit MarkMirror(Connection& connection)
      : layout_(connection.layout()),
        arena_space_(connection.arena_space()),
        blocks_(connection.blocks()) {}

  // False from these two means out of memory.
  [[nodiscard]] bool Reserve();
  // In a pause, before the roots are sent.
  [[nodiscard]] bool SendPresets();

  // Between a closure and the next pause, with libgc's lock held: call until it returns true.
  bool Reconcile(Deadline deadline);
  // Of marked objects, summed over those calls.
  uint64_t bytes_seen() const { return bytes_seen_; }
  // In the last pause.
  void WriteRest();

 private:
  using BlockMarks = std::array<uint64_t, kMarkWordsInBlock>;

  const BlockMarks& DaemonsMarks(size_t block) const {
    return reinterpret_cast<const BlockMarks*>(arena_space_.marks())[block];
  }
  void NotePresets(const Header& header, size_t block);
  void Write(Header& header, size_t block);

  const Layout& layout_;
  const ArenaSpace& arena_space_;
  const BlockMap& blocks_;
  // For each block of small objects, what the daemon had and the header's count, when last seen.
  SparseArray<BlockMarks> written_;
  SparseArray<uint16_t> counts_;
  size_t next_block_ = 0;
  uint64_t bytes_seen_ = 0;
  PageVector<uintptr_t> presets_;
  bool out_of_memory_ = false;
};

}  // namespace gcoffload::libgc
