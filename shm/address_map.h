// A hash table from addresses other than null to numbers other than 0, without malloc.
#pragma once

#include <bit>

#include "shm/page_vector.h"

namespace gcoffload {

class AddressMap {
 public:
  // 0 if the address is not there.
  uint64_t Find(VmAddress address) const {
    return count_ == 0 ? 0 : entries_[PlaceOf(address)].value;
  }

  // The address's number, for the caller to set if it is 0. Null when out of memory.
  uint64_t* Insert(VmAddress address) {
    if (2 * (count_ + 1) > entries_.size() && !Grow()) return nullptr;
    Entry& entry = entries_[PlaceOf(address)];
    if (entry.address == VmAddress::kNull) ++count_;
    entry.address = address;
    return &entry.value;
  }

  size_t size() const { return count_; }

  void Clear() {
    entries_.Trim();
    count_ = 0;
  }

 private:
  struct Entry {
    VmAddress address;
    uint64_t value;
  };

  size_t PlaceOf(VmAddress address) const {
    // Salted with where the table lies, which a tenant that wants collisions cannot know.
    uint64_t hash =
        (Raw(address) ^ reinterpret_cast<uintptr_t>(entries_.data())) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    size_t place = hash >> (64 - std::countr_zero(entries_.size()));
    while (entries_[place].address != address && entries_[place].address != VmAddress::kNull) {
      place = (place + 1) & (entries_.size() - 1);
    }
    return place;
  }

  bool Grow() {
    if (entries_.empty()) return entries_.Resize(256);
    PageVector<Entry> other;
    if (!other.Resize(2 * entries_.size())) return false;
    other.swap(entries_);
    for (const Entry& entry : other) {
      if (entry.address != VmAddress::kNull) entries_[PlaceOf(entry.address)] = entry;
    }
    return true;
  }

  PageVector<Entry> entries_;
  size_t count_ = 0;
};

}  // namespace gcoffload
