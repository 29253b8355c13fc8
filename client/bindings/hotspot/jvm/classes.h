// HotSpot's classes, and the layout of their objects in the terms of gcoffload.h.
#pragma once

#include <gcoffload.h>

#include <functional>
#include <span>

#include "client/bindings/hotspot/jvm/jvm.h"

namespace gcoffload::hotspot {

// Where a reference is kept, as opposed to the object that it refers to.
struct Slot {
  Address address;
};

// Safepoints must be held off while any of this runs.
class Classes {
 public:
  struct ReferenceFields {
    int32_t offset;
    uint32_t count;
    bool operator==(const ReferenceFields&) const = default;
  };

  // Of a Reference's referent, and of its link in HotSpot's lists.
  static constexpr uint32_t kWeakStrength = 1;

  // Call after start-up. With `defer_strings`, HotSpot marks every String itself.
  Classes(const Jvm& jvm, bool defer_strings);

  // Visits every class that is loaded, and keeps none of them alive.
  void ForEach(const std::function<void(Address klass)>& visit) const;
  // Before 25.0.2, a class that can have no instance may lie where no header could point.
  bool HasKey(Address klass) const;

  gco_field key() const { return key_; }
  gco_encoding_desc encoding() const { return encoding_; }
  // What makes a census list the objects that are hashed or locked.
  void MatchUnusualHeaders(gco_census_options& options) const;

  // These three determine a class's row.
  int32_t LayoutOf(Address klass) const { return At<int32_t>(klass + layout_); }
  uint16_t KindOf(Address klass) const { return At<uint16_t>(klass + layout_ + sizeof(int32_t)); }
  std::span<const ReferenceFields> FieldsOf(Address klass) const;
  // Mirrors, class loaders and stack chunks are deferred, since HotSpot does more to them than
  // scan. They have no size, as it then counts their bytes too. It does more to a Reference only if
  // the referent or the link leads to an unmarked object, so those two slots are weak.
  gco_row_desc RowOf(Address klass, std::vector<gco_run>& runs) const;

  Address ClassOf(Address object) const {
    const Address field = object + key_.offset;
    const uint64_t raw = key_.width == 4 ? At<uint32_t>(field) : At<uint64_t>(field);
    return class_base_ + (raw >> key_.shift << class_shift_);
  }
  // The size that its row gives it.
  uint64_t BytesOf(Address object) const {
    const Address klass = ClassOf(object);
    const int32_t layout = LayoutOf(klass);
    if (layout > 0) return IsDeferred(klass) ? 0 : layout & ~granule_mask_;
    const uint64_t elements = uint64_t{At<uint32_t>(object + length_)} << ElementShift(layout);
    return (ArrayHeaderBytes(layout) + elements + granule_mask_) & ~granule_mask_;
  }
  // 0 unless it is an array of references.
  uint32_t ReferenceArrayLength(Address object) const {
    return IsReferenceArray(LayoutOf(ClassOf(object))) ? At<uint32_t>(object + length_) : 0;
  }
  Address Load(Slot slot) const {
    const uint64_t raw =
        encoding_.width == 4 ? Acquire<uint32_t>(slot.address) : Acquire(slot.address);
    return raw == 0 ? 0 : encoding_.base + (raw << encoding_.shift);
  }
  // 0 if it has none, or HotSpot has discovered the Reference.
  Address UndiscoveredReferent(Address reference) const {
    return Load({reference + link_}) == 0 ? Load({reference + referent_}) : 0;
  }
  // Calls visit(slot, target) for each strong reference in the part of an object that lies in
  // `window`. Not for a deferred object.
  template <typename Visit>
  void ForEachReference(Address object, Extent window, Visit visit) const {
    const auto visit_slots = [&](Address first, uint64_t count) {
      const Address end = std::min(first + count * encoding_.width, window.end());
      for (Address slot = std::max(first, window.start); slot < end; slot += encoding_.width) {
        if (const Address target = Load({slot})) visit(Slot{slot}, target);
      }
    };
    const Address klass = ClassOf(object);
    for (const auto [offset, count] : FieldsOf(klass)) visit_slots(object + offset, count);
    visit_slots(object + ArrayHeaderBytes(LayoutOf(klass)), ReferenceArrayLength(object));
  }
  // Whether no reading of the object, however torn, could take it for an array of references.
  bool IsUnmistakablyPrimitive(Address object) const;

  // Kinds index a closure's table of scanning functions.
  uint16_t plain_kind() const { return plain_kind_; }
  uint16_t mirror_kind() const { return mirror_kind_; }
  // Whether HotSpot does nothing to the class's objects but scan them.
  bool IsOnlyScanned(Address klass) const {
    return LayoutOf(klass) < 0 || KindOf(klass) == plain_kind_;
  }
  bool IsReference(Address klass) const { return KindOf(klass) == reference_kind_; }
  // Live or dead. Once the program has used a virtual thread, this reads all of the extent.
  bool MayHaveStackChunk(Extent extent) const;

 private:
  struct Bits {
    int shift;
    int32_t mask;
    int32_t In(int32_t layout) const { return layout >> shift & mask; }
  };

  uint32_t ElementShift(int32_t layout) const { return element_shift_.In(layout); }
  uint32_t ArrayHeaderBytes(int32_t layout) const { return array_header_.In(layout); }
  bool IsReferenceArray(int32_t layout) const { return layout >> tag_shift_ == reference_tag_; }
  bool IsDeferred(Address klass) const {
    return (KindOf(klass) != plain_kind_ && !IsReference(klass)) || klass == deferred_string_;
  }
  void ReadEncodings();
  Address Named(std::string_view name) const;
  void CheckWellKnownClasses(bool defer_strings);

  const Jvm& jvm_;
  const VmStructs& structs_ = jvm_.structs();
  const uint64_t granule_mask_ = (uint64_t{1} << jvm_.granule_shift()) - 1;

  const Address first_loader_ = structs_.Field("ClassLoaderDataGraph", "_head");
  const uint64_t next_loader_ = structs_.Field("ClassLoaderData", "_next");
  const uint64_t first_class_ = structs_.Field("ClassLoaderData", "_klasses");
  const uint64_t next_class_ = structs_.Field("Klass", "_next_link");
  const uint64_t layout_ = structs_.Field("Klass", "_layout_helper");
  const uint64_t vtable_words_ = structs_.Field("Klass", "_vtable_len");
  const uint64_t itable_words_ = structs_.Field("InstanceKlass", "_itable_len");
  const uint64_t field_blocks_ = structs_.Field("InstanceKlass", "_nonstatic_oop_map_size");
  const uint64_t class_bytes_ = structs_.SizeOf("InstanceKlass");

  const Bits element_shift_{structs_.Int("Klass::_lh_log2_element_size_shift"),
                            structs_.Int("Klass::_lh_log2_element_size_mask")};
  const Bits array_header_{structs_.Int("Klass::_lh_header_size_shift"),
                           structs_.Int("Klass::_lh_header_size_mask")};
  const int tag_shift_ = structs_.Int("Klass::_lh_array_tag_shift");
  const int32_t reference_tag_ = structs_.Int("Klass::_lh_array_tag_obj_value");
  const int32_t primitive_tag_ = structs_.Int("Klass::_lh_array_tag_type_value");

  gco_field key_{};
  Address class_base_ = 0;
  uint32_t class_shift_ = 0;
  gco_encoding_desc encoding_{};
  int32_t length_ = 0;
  gco_run static_fields_{};
  int32_t referent_ = 0;
  int32_t link_ = 0;  // the field `discovered`

  uint16_t plain_kind_ = 0;
  uint16_t mirror_kind_ = 0;
  uint16_t reference_kind_ = 0;
  Address deferred_string_ = 0;
  // These are 0 in JDK 17.
  Address stack_chunk_ = 0;
  Address scopes_state_ = 0;
  const int32_t being_initialized_ = structs_.Int("InstanceKlass::being_initialized");
};

}  // namespace gcoffload::hotspot
