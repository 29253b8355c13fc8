// Gets between HotSpot's marking loop and its scanning of an object.
//
// To scan an object, HotSpot calls through a table that each closure class has, with an entry for
// each kind of class. While the entries for plain objects and mirrors are replaced, its own loop
// marks those and counts their bytes, but offers them to the agent where it would scan them.
#pragma once

#include <array>

#include "client/bindings/hotspot/jvm/classes.h"

namespace gcoffload::hotspot {

class ScanTable;

// Receives the offers made on the thread that it is installed for.
class ScanListener {
 public:
  class Scope {
   public:
    explicit Scope(ScanListener& listener);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  static ScanListener* OfThisThread();

  // False: HotSpot scans the object after all.
  virtual bool Take(const ScanTable& table, Address closure, Address object,
                    Address klass) noexcept = 0;
  // Moves to the front those entries of the barrier's log that HotSpot is to read now, and returns
  // their count. The rest are unmarked, and must go to a copy of `reader` before marking ends.
  virtual size_t Withhold(Address reader, std::span<Address> entries) noexcept = 0;

 protected:
  ~ScanListener() = default;
};

class ScanTable {
 public:
  // Lives as long as the process.
  static const ScanTable& Create(const Jvm& jvm, const Classes& classes,
                                 const std::string& closure_class);

  // Only while no thread uses the closure class.
  void Divert() const;
  void Restore() const;

 private:
  friend class Closure;
  using Scan = void(Address closure, Address object, Address klass);

  ScanTable(const Jvm& jvm, const Classes& classes, const std::string& closure_class,
            Scan* diverted);
  template <size_t kNumber>
  static void Diverted(Address closure, Address object, Address klass);
  void ScanUndiverted(Address closure, Address object, Address klass) const;

  const Classes& classes_;
  Scan* const diverted_;
  std::span<Scan*> entries_;
  Scan* scan_plain_;
  Scan* scan_mirror_;
  void (*do_oop_)(Address closure, Address* slot);
  bool (*do_metadata_)(Address closure);
  void (*do_klass_)(Address closure, Address klass);
};

// A copy of one worker's marking closure, which HotSpot keeps on that worker's stack. What it marks
// goes onto the worker's queue, for HotSpot's loop to scan when that next runs.
class Closure {
 public:
  Closure(const ScanTable& table, Address original);

  Address address() { return reinterpret_cast<Address>(words_.data()); }

  void Mark(Address object) { table_->do_oop_(address(), &object); }
  // What scanning an object of the class does besides marking what its fields refer to.
  void KeepAlive(Address klass);
  // Not for References, whose discovery needs HotSpot's loop to be running.
  void Scan(Address object);

 private:
  const ScanTable* table_;
  std::array<Address, 16> words_;  // twice the largest
};

}  // namespace gcoffload::hotspot
