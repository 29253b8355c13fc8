// Work that a closure has yet to do. It moves between workers and between engines in this form.
#pragma once

#include "kernels/model/heap_view.h"
#include "shm/page_vector.h"

namespace gcoffload {

struct Frontier {
  PageVector<format::Root> roots;  // for ScanRoot
  PageVector<VmAddress> objects;   // marked already, for ScanObject
  PageVector<SlotRange> ranges;    // for ScanElement

  size_t size() const { return roots.size() + objects.size() + ranges.size(); }
  bool empty() const { return size() == 0; }

  void Clear() {
    roots.Clear();
    objects.Clear();
    ranges.Clear();
  }

  void Trim() {
    roots.Trim();
    objects.Trim();
    ranges.Trim();
  }

  // False when out of memory, as for TakeHalf.
  [[nodiscard]] bool TakeAll(Frontier& from) {
    return TakeAll(roots, from.roots) && TakeAll(objects, from.objects) &&
           TakeAll(ranges, from.ranges);
  }

  // Takes about half of each kind, but no more than `limit` of it.
  [[nodiscard]] bool TakeHalf(Frontier& from, size_t limit) {
    return TakeHalf(roots, from.roots, limit) && TakeHalf(objects, from.objects, limit) &&
           TakeHalf(ranges, from.ranges, limit);
  }

 private:
  template <typename T>
  static bool TakeAll(PageVector<T>& to, PageVector<T>& from) {
    if (to.size() < from.size()) to.swap(from);
    if (!to.Append(from)) return false;
    from.Clear();
    return true;
  }

  // In a depth-first search the older entries have by far the most behind them, so an even split
  // takes every other run of entries. Of a deep stack the oldest will do.
  template <typename T>
  static bool TakeHalf(PageVector<T>& to, PageVector<T>& from, size_t limit) {
    if (from.size() > 2 * limit) {
      if (!to.Append({from.data(), limit})) return false;
      std::copy(from.end() - limit, from.end(), from.begin());
      from.SetSize(from.size() - limit);
      return true;
    }
    const size_t run = std::clamp<size_t>(from.size() / 16, 1, 64);
    T* kept = from.begin();
    for (size_t first = 0; first < from.size(); first += run) {
      const std::span<const T> entries(&from[first], std::min(run, from.size() - first));
      if (first / run % 2 != 0) {
        kept = std::copy(entries.begin(), entries.end(), kept);
      } else if (!to.Append(entries)) {
        return false;
      }
    }
    from.SetSize(kept - from.begin());
    return true;
  }
};

}  // namespace gcoffload
