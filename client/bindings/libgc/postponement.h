// Keeps libgc from collecting of its own accord, so that the adapter can choose the moment. A
// collection that the program asks for is not affected.
#pragma once

#include <atomic>

#include "client/bindings/libgc/libgc.h"

namespace gcoffload::libgc {

class Postponement {
 public:
  explicit Postponement(const Libgc& libgc) : libgc_(libgc) {}

  // The program has the same switch. While it is on, nobody may start a collection.
  void SetByProgram(bool disabled);
  bool set_by_program() const { return by_program_; }

  // With libgc's lock held. Apply must follow without it.
  void Set(bool postponed, uint64_t arena_size);
  void Apply();
  // With the lock, when a collection starts that is not the adapter's.
  void NoteCollection(uint64_t arena_size);
  // With the lock, when libgc takes more memory. A few ways to allocate pass no safepoint, so Set
  // may never come again. If the arena has grown by a quarter without it, libgc is made to collect.
  void NoteGrowth(uint64_t arena_size);
  // Whether that has happened. Postponing again would cost another quarter each time.
  bool starved() const { return starved_; }

 private:
  void Renew(uint64_t arena_size);

  const Libgc& libgc_;
  // Sequentially consistent, so that the last of several Apply calls sees the last wish.
  std::atomic<bool> by_program_ = false;
  std::atomic<bool> by_adapter_ = false;
  std::atomic<bool> applied_ = false;
  uint64_t most_bytes_ = 0;
  bool added_retry_ = false;
  bool forbade_growth_ = false;
  bool starved_ = false;
};

}  // namespace gcoffload::libgc
