// The last closure's census, in the C API's terms.
#pragma once

#include <gcoffload.h>

#include "shm/page_vector.h"

namespace gcoffload::client {

class CensusResult {
 public:
  // Moves the census's items out of a closure's list. False when out of memory.
  [[nodiscard]] bool TakeFrom(PageVector<format::Item>& list) {
    regions_.Clear();
    rows_.Clear();
    matches_.Clear();
    bool ok = true;
    list.EraseIf([&](const format::Item& item) {
      if (item.kind == format::ItemKind::kLiveBytes) {
        ok &= regions_.Push({PointerTo(item.target), Raw(item.value)});
      } else if (item.kind == format::ItemKind::kRowSeen) {
        ok &= rows_.Push(static_cast<uint32_t>(item.value));
      } else if (item.kind == format::ItemKind::kMatch) {
        ok &= matches_.Push(PointerTo(item.object));
      } else {
        return false;
      }
      return true;
    });
    return ok;
  }

  gco_census_result Get() const {
    return {.regions = regions_.data(),
            .region_count = regions_.size(),
            .rows = rows_.data(),
            .row_count = rows_.size(),
            .matches = matches_.data(),
            .match_count = matches_.size()};
  }

 private:
  static void* PointerTo(VmAddress address) { return reinterpret_cast<void*>(Raw(address)); }

  PageVector<gco_region> regions_;
  PageVector<uint32_t> rows_;
  PageVector<void*> matches_;
};

}  // namespace gcoffload::client
