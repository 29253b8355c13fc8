// What is mapped where in a heap, as runs of like pages.
#pragma once

#include <algorithm>

#include "shm/page_vector.h"

namespace gcoffload::binding {

enum class Backing : uint8_t {
  kAbsent,   // the runtime has not committed it
  kPrivate,  // anonymous memory
  kShared,   // the heap's file
  kViewed,   // a private mapping of an earlier file, which holds only zeros
  kForeign,  // something that the program has put there
};

struct PageRun {
  uint64_t begin;  // offsets from the heap's start
  uint64_t end;
  Backing backing;
  int protection;

  uint64_t size() const { return end - begin; }
  bool is_heap() const { return backing != Backing::kAbsent && backing != Backing::kForeign; }
};

class PageRuns {
 public:
  // The run from `offset` on, cut at `end`.
  PageRun At(uint64_t offset, uint64_t end = UINT64_MAX) const {
    const PageRun* const run = std::ranges::upper_bound(runs_, offset, {}, &PageRun::end);
    if (run == runs_.end()) return {offset, end, Backing::kAbsent};
    if (run->begin > offset) return {offset, std::min(end, run->begin), Backing::kAbsent};
    return {offset, std::min(end, run->end), run->backing, run->protection};
  }

  // Calls visit(run) until it returns false, and says whether it never did. It may call Set.
  template <typename Visit>
  bool ForEach(uint64_t begin, uint64_t end, Visit visit) const {
    for (PageRun run{}; begin < end; begin = run.end) {
      run = At(begin, end);
      if (!visit(run)) return false;
    }
    return true;
  }

  bool Has(Backing backing) const {
    return std::ranges::find(runs_, backing, &PageRun::backing) != runs_.end();
  }

  // So that the next few calls of Set cannot fail.
  [[nodiscard]] bool MakeRoom() { return runs_.Reserve(runs_.size() + 8); }

  void Set(PageRun run) {
    PageRun* const first = std::ranges::lower_bound(runs_, run.begin, {}, &PageRun::end);
    PageRun* const last = std::ranges::upper_bound(runs_, run.end, {}, &PageRun::begin);
    const auto is_like = [&](const PageRun& other) {
      return other.backing == run.backing && other.protection == run.protection;
    };
    PageRun parts[3];
    size_t count = 0;
    if (first != last && first->begin < run.begin) {
      parts[0] = {first->begin, run.begin, first->backing, first->protection};
      is_like(*first) ? void(run.begin = first->begin) : void(++count);
    }
    parts[count++] = run;
    if (first != last && last[-1].end > run.end) {
      parts[count] = {run.end, last[-1].end, last[-1].backing, last[-1].protection};
      is_like(last[-1]) ? void(parts[count - 1].end = last[-1].end) : void(++count);
    }
    const size_t after = runs_.end() - last;
    std::memmove(first + count, last, after * sizeof run);
    runs_.SetSize(std::copy_n(parts, count, first) - runs_.begin() + after);
  }

  [[nodiscard]] bool Assign(const PageRuns& other) { return runs_.Assign(other.runs_); }

 private:
  PageVector<PageRun> runs_;  // in order
};

}  // namespace gcoffload::binding
