// A seeded VM that does all that a concurrent closure must put up with. It moves references, shows
// objects before they are built, frees them and leaves rubbish there, reuses memory for other
// sizes, commits and decommits, and loads types. It keeps its own record of the graph to judge
// marks by.
#pragma once

#include <gcoffload.h>

#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

namespace gcoffload::test {

enum class Barrier { kNone, kCards, kKernel, kNotes };

class ChurningVm {
 public:
  // The same in every kind of space. Slots follow it.
  struct Object {
    uint64_t key;
    uint64_t slot_count;

    Object*& slot(uint64_t index) { return reinterpret_cast<Object**>(this + 1)[index]; }
  };
  using Objects = std::set<Object*>;

  ChurningVm(gco_heap_options options, gco_space_kind kind, Barrier barrier, uint64_t seed);
  ChurningVm(const ChurningVm&) = delete;
  ChurningVm& operator=(const ChurningVm&) = delete;
  ~ChurningVm() { gco_heap_destroy(heap_); }

  gco_heap* heap() const { return heap_; }
  gco_space* space() const { return space_; }

  void Mutate(int steps);
  // Before the world stops.
  void FinishBuilding();
  // Frees what cannot be reached, but for `spared`.
  void FreeGarbage(const Objects& spared = {});
  Object* New(uint64_t bytes);
  void Store(Object* object, uint64_t index, Object* value);

  // Adds the root object, or these, as roots.
  void AddRoots() const { AddRoots({root_}); }
  void AddRoots(const Objects& objects) const;
  // What a snapshot-at-the-beginning barrier has logged.
  Objects TakeOverwritten() { return std::exchange(overwritten_, {}); }

  Object* root() const { return root_; }
  Objects Reachable() const;
  size_t CountUnmarked(const Objects& objects) const;
  uint64_t Below(uint64_t limit) { return random_() % limit; }

 private:
  // Holds objects of one size.
  struct Lot {
    uint64_t object_size = 0;  // 0 while it is free
    uint64_t key = 0;
    std::vector<Object*> unused;
  };

  std::byte* BytesOf(size_t lot) const;
  Lot& TakeLot(uint64_t bytes);
  uint64_t LoadType(uint64_t bytes);
  void Free(Object* object);
  void SetBounds(const Object* object, uint64_t bytes, bool allocated) const;
  void Write(void* word, uint64_t value);
  Object* Wander();

  const gco_space_kind kind_;
  const Barrier barrier_;
  std::mt19937_64 random_;
  gco_heap* heap_ = nullptr;
  gco_space* space_ = nullptr;
  gco_space_info info_{sizeof info_};
  uint64_t last_key_ = 0;
  std::vector<Lot> lots_;
  std::map<Object*, std::vector<Object*>> graph_;
  std::vector<Object*> half_built_;
  Objects overwritten_;
  Object* root_ = nullptr;
};

}  // namespace gcoffload::test
