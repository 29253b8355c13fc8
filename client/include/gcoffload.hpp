// Ownership and exceptions over gcoffload.h, which is the manual. Anything not wrapped here is
// reached through get(). Throwing calls malloc, so a VM that suspends threads at arbitrary points
// uses the C functions inside its pauses.
#ifndef GCOFFLOAD_HPP_
#define GCOFFLOAD_HPP_

#include <gcoffload.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace gco {

class Error : public std::runtime_error {
 public:
  explicit Error(gco_status status) : std::runtime_error(gco_last_error()), status_(status) {}
  gco_status status() const { return status_; }

 private:
  gco_status status_;
};

inline void Check(gco_status status) {
  if (status != GCO_OK) throw Error(status);
}

// A zeroed struct of the C API with its `struct_size` set.
template <typename Struct>
constexpr Struct Sized() {
  Struct value{};
  value.struct_size = sizeof(Struct);
  return value;
}

// Refers to a space that its heap owns.
class Space {
 public:
  explicit Space(gco_space* space) : space_(space) { Check(gco_space_info_get(space, &info_)); }

  gco_space* get() const { return space_; }
  const gco_space_info& info() const { return info_; }
  std::byte* base() const { return static_cast<std::byte*>(info_.base); }

  void Commit(void* address, size_t size) { Check(gco_space_commit(space_, address, size)); }
  void Decommit(void* address, size_t size) { Check(gco_space_decommit(space_, address, size)); }
  void SetSpan(void* address, size_t size, uint32_t block_class) {
    Check(gco_space_set_span(space_, address, size, block_class));
  }

 private:
  gco_space* space_;
  gco_space_info info_ = Sized<gco_space_info>();
};

class Heap {
 public:
  explicit Heap(const gco_heap_options& options = Sized<gco_heap_options>()) {
    gco_heap* heap = nullptr;
    Check(gco_heap_create(&options, &heap));
    heap_.reset(heap);
  }

  gco_heap* get() const { return heap_.get(); }

  // Whether the daemon is connected.
  bool Maintain() {
    const gco_status status = gco_heap_maintain(get());
    if (status != GCO_NOT_OFFLOADED) Check(status);
    return status == GCO_OK;
  }

  Space CreateSpace(const gco_space_desc& desc) {
    gco_space* space = nullptr;
    Check(gco_space_create(get(), &desc, &space));
    return Space(space);
  }

  uint32_t Add(const gco_encoding_desc& desc) { return Add(gco_encoding_add, desc); }
  uint32_t Add(const gco_row_desc& desc) { return Add(gco_row_add, desc); }
  uint32_t Add(const gco_block_class_desc& desc) { return Add(gco_block_class_add, desc); }

  bool IsMarked(const void* object) const { return gco_is_marked(get(), object) != 0; }

  gco_report Report() const {
    auto report = Sized<gco_report>();
    Check(gco_report_get(get(), &report));
    return report;
  }

  std::string FormatTimings() const {
    std::string text(gco_timings_format(get(), nullptr, 0), '\0');
    gco_timings_format(get(), text.data(), text.size() + 1);
    return text;
  }

 private:
  struct Destroy {
    void operator()(gco_heap* heap) const { gco_heap_destroy(heap); }
  };

  template <typename Desc>
  uint32_t Add(gco_status (*add)(gco_heap*, const Desc*, uint32_t*), const Desc& desc) {
    uint32_t number = 0;
    Check(add(get(), &desc, &number));
    return number;
  }

  std::unique_ptr<gco_heap, Destroy> heap_;
};

// One collection, from Prepare to Release.
class Cycle {
 public:
  explicit Cycle(Heap& heap, uint32_t flags = 0) : heap_(heap.get()) {
    const gco_status status = gco_prepare(heap.get(), flags);
    if (status == GCO_OK) return;
    // Only GCO_NOT_OFFLOADED leaves a cycle of ours to end.
    // NOLINTNEXTLINE(bugprone-unused-return-value): the heap is only borrowed.
    if (status != GCO_NOT_OFFLOADED) static_cast<void>(heap_.release());
    throw Error(status);
  }

  gco_heap* get() const { return heap_.get(); }

  void PreClosure() { Check(gco_pre_closure(get())); }
  std::span<const gco_item> Closure(uint32_t strong = 0) { return List(gco_closure, strong); }
  std::span<const gco_item> PostClosure(uint32_t strengths = GCO_ALL_STRENGTHS) {
    return List(gco_post_closure, strengths);
  }
  gco_slots FindSlots(const gco_slot_query& query) {
    gco_slots found{};
    Check(gco_find_slots(get(), &query, &found));
    return found;
  }

 private:
  struct Release {
    void operator()(gco_heap* heap) const { gco_release(heap); }
  };

  std::span<const gco_item> List(gco_status (*phase)(gco_heap*, uint32_t, gco_list*),
                                 uint32_t mask) {
    gco_list list{};
    Check(phase(get(), mask, &list));
    return {list.items, list.count};
  }

  std::unique_ptr<gco_heap, Release> heap_;
};

// One GC thread's root scan.
class Roots {
 public:
  explicit Roots(Cycle& cycle, uint32_t worker = 0) : roots_(gco_roots_begin(cycle.get(), worker)) {
    if (!roots_) throw Error(GCO_ERROR_ARGUMENT);
  }

  void Add(const void* reference) { Add({&reference, 1}); }
  void Add(std::span<const void* const> references) {
    Check(gco_roots_add(roots_.get(), references.data(), references.size()));
  }
  void AddSlots(const void* slots, size_t count, uint32_t encoding = 0) {
    Check(gco_roots_add_slots(roots_.get(), slots, count, encoding));
  }

 private:
  struct End {
    void operator()(gco_roots* roots) const { gco_roots_end(roots); }
  };

  std::unique_ptr<gco_roots, End> roots_;
};

}  // namespace gco

#endif  // GCOFFLOAD_HPP_
