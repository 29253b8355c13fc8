// Keeps a heap's rows equal to the JVM's loaded classes.
#pragma once

#include <unordered_map>

#include "client/bindings/hotspot/jvm/classes.h"

namespace gcoffload::hotspot {

class ClassRows {
 public:
  // Returns the first failure of a call on `heap`, after which these rows are of no further use.
  gco_status Update(const Classes& classes, gco_heap* heap);

  Address ClassOf(uint32_t row) const { return class_of_row_.at(row); }
  bool Has(Address klass) const { return known_.contains(klass); }

 private:
  // A new class can have the address of one that was unloaded, so each is compared in full.
  struct Known {
    uint32_t row = 0;
    uint64_t update = 0;
    int32_t layout = 0;
    uint16_t kind = 0;
    std::vector<Classes::ReferenceFields> fields;
  };

  gco_status Refresh(const Classes& classes, Address klass, gco_heap* heap);

  uint64_t update_ = 0;
  std::unordered_map<Address, Known> known_;
  std::vector<Address> class_of_row_;
  std::vector<gco_run> runs_;
};

}  // namespace gcoffload::hotspot
