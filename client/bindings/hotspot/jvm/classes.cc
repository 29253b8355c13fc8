#include "client/bindings/hotspot/jvm/classes.h"

#include <set>

namespace gcoffload::hotspot {
namespace {

gco_run Slots(int32_t offset, gco_field count) {
  return {.struct_size = sizeof(gco_run), .offset = offset, .count = count};
}

}  // namespace

Classes::Classes(const Jvm& jvm, bool defer_strings) : jvm_(jvm) {
  ReadEncodings();
  CheckWellKnownClasses(defer_strings);
  static_fields_ = Slots(
      At<int32_t>(jvm.libjvm().Get("_ZN19InstanceMirrorKlass24_offset_of_static_fieldsE").address),
      {At<int32_t>(structs_.Field("java_lang_Class", "_static_oop_field_count_offset")), 4});
}

void Classes::ReadEncodings() {
  if (jvm_.Flag("UseCompactObjectHeaders")) {
    key_ = {.offset = static_cast<int32_t>(structs_.Field("oopDesc", "_mark")),
            .width = 8,
            .shift = static_cast<uint8_t>(structs_.Long("markWord::klass_shift"))};
  } else {
    key_ = {.offset = static_cast<int32_t>(structs_.Field("oopDesc", "_metadata._klass")),
            .width = static_cast<uint8_t>(jvm_.Flag("UseCompressedClassPointers") ? 4 : 8)};
  }
  length_ = key_.offset + key_.width;
  if (jvm_.Flag("UseCompressedClassPointers")) {
    class_base_ = At(structs_.Field("CompressedKlassPointers", "_base", "_narrow_klass._base"));
    class_shift_ =
        At<uint32_t>(structs_.Field("CompressedKlassPointers", "_shift", "_narrow_klass._shift"));
  }
  encoding_ = {.struct_size = sizeof encoding_, .width = 8};
  if (jvm_.Flag("UseCompressedOops")) {
    encoding_.width = 4;
    encoding_.base = At(structs_.Field("CompressedOops", "_base", "_narrow_oop._base"));
    encoding_.shift =
        At<uint32_t>(structs_.Field("CompressedOops", "_shift", "_narrow_oop._shift"));
  }
}

Address Classes::Named(std::string_view name) const {
  const uint64_t name_field = structs_.Field("Klass", "_name");
  const uint64_t length = structs_.Field("Symbol", "_length");
  const uint64_t body = structs_.Field("Symbol", "_body");
  Address found = 0;
  ForEach([&](Address klass) {
    const Address symbol = At(klass + name_field);
    if (symbol != 0 &&
        name == std::string_view(&At<char>(symbol + body), At<uint16_t>(symbol + length))) {
      found = klass;
    }
  });
  if (found == 0) throw Unserved("cannot find the class " + std::string(name));
  return found;
}

// vmStructs names neither a class's kind, nor its reference fields, nor an array's length.
void Classes::CheckWellKnownClasses(bool defer_strings) {
  const Address string = Named("java/lang/String");
  const Address bytes = Named("[B");
  const Address reference = Named("java/lang/ref/WeakReference");
  plain_kind_ = KindOf(Named("java/lang/Object"));
  mirror_kind_ = KindOf(Named("java/lang/Class"));
  reference_kind_ = KindOf(reference);
  const std::set<uint16_t> kinds = {plain_kind_, mirror_kind_, reference_kind_, KindOf(bytes),
                                    KindOf(Named("java/lang/ClassLoader"))};
  Require(kinds.size() == 5 && KindOf(string) == plain_kind_,
          "a class's kind is not where it was expected");

  const int32_t value =
      At<int32_t>(jvm_.libjvm().Get("_ZN16java_lang_String13_value_offsetE").address);
  Require(FieldsOf(string).size() == 1 && FieldsOf(string)[0] == ReferenceFields{value, 1},
          "a class's reference fields are not where they were expected");
  referent_ =
      At<int32_t>(jvm_.libjvm().Get("_ZN23java_lang_ref_Reference16_referent_offsetE").address);
  link_ =
      At<int32_t>(jvm_.libjvm().Get("_ZN23java_lang_ref_Reference18_discovered_offsetE").address);
  // Its queue and its successor lie between those.
  const auto width = static_cast<int32_t>(encoding_.width);
  Require(FieldsOf(reference).size() == 1 && link_ == referent_ + 3 * width &&
              FieldsOf(reference)[0] == ReferenceFields{referent_ + width, 2},
          "a Reference has unexpected strong fields");
  Require(ArrayHeaderBytes(LayoutOf(bytes)) - length_ - sizeof(uint32_t) < kWordBytes,
          "an array's length is not where it was expected");
  if (defer_strings) deferred_string_ = string;
  if (jvm_.release().feature == 17) return;
  stack_chunk_ = Named("jdk/internal/vm/StackChunk");
  // Every continuation has one, and the JDK makes none before the first virtual thread.
  scopes_state_ =
      Named("jdk/internal/vm/ContinuationScope") + structs_.Field("InstanceKlass", "_init_state");
}

bool Classes::MayHaveStackChunk(Extent extent) const {
  if (stack_chunk_ == 0 || Acquire<uint8_t>(scopes_state_) < being_initialized_) return false;
  const uint64_t key = (stack_chunk_ - class_base_) >> class_shift_;
  // The half of a word that has the key's low bits, or with compact headers, all of them.
  const uint32_t shift = key_.shift % 32;
  const auto* const halves = &At<const uint32_t>(extent.start + key_.offset + key_.shift / 32 * 4);
  uint32_t matches = 0;
  for (uint64_t word = 0; (word + 2) * kWordBytes <= extent.size; ++word) {
    matches |= halves[2 * word] >> shift == static_cast<uint32_t>(key) ? 1 : 0;
  }
  return matches != 0;
}

bool Classes::HasKey(Address klass) const {
  return (klass - class_base_) % (uint64_t{1} << class_shift_) == 0;
}

// ClassLoaderDataGraph::classes_do would keep every loader alive in a concurrent cycle. Both lists
// grow at their heads, and shrink only when no marking runs.
void Classes::ForEach(const std::function<void(Address)>& visit) const {
  for (Address loader = Acquire(first_loader_); loader != 0;
       loader = Acquire(loader + next_loader_)) {
    for (Address klass = Acquire(loader + first_class_); klass != 0;
         klass = At(klass + next_class_)) {
      if (LayoutOf(klass) != 0) visit(klass);
    }
  }
}

void Classes::MatchUnusualHeaders(gco_census_options& options) const {
  options.header_offset = static_cast<int32_t>(structs_.Field("oopDesc", "_mark"));
  options.header_mask =
      structs_.Long("markWord::hash_mask_in_place") | structs_.Long("markWord::lock_mask_in_place");
  options.usual_header = structs_.Long("markWord::unlocked_value");
}

std::span<const Classes::ReferenceFields> Classes::FieldsOf(Address klass) const {
  if (LayoutOf(klass) < 0) return {};
  const uint64_t table_words =
      At<uint32_t>(klass + vtable_words_) + At<uint32_t>(klass + itable_words_);
  return {&At<ReferenceFields>(klass + class_bytes_ + table_words * kWordBytes),
          At<uint32_t>(klass + field_blocks_)};
}

gco_row_desc Classes::RowOf(Address klass, std::vector<gco_run>& runs) const {
  gco_row_desc row{.struct_size = sizeof row, .key = (klass - class_base_) >> class_shift_};
  const int32_t layout = LayoutOf(klass);
  runs.clear();
  if (layout < 0) {
    row.size_count = {length_, 4};
    row.size_base = ArrayHeaderBytes(layout);
    row.size_scale = 1U << ElementShift(layout);
    row.size_alignment = static_cast<uint32_t>(granule_mask_ + 1);
    if (IsReferenceArray(layout)) {
      runs.push_back(Slots(static_cast<int32_t>(row.size_base), row.size_count));
    } else {
      Require(layout >> tag_shift_ == primitive_tag_, "an array is of an unknown sort");
    }
  } else {
    const auto bytes = static_cast<uint32_t>(layout & ~granule_mask_);
    for (const ReferenceFields fields : FieldsOf(klass)) {
      if (fields.count == 0) continue;  // the class is still being built
      Require(fields.offset + uint64_t{fields.count} * encoding_.width <= bytes,
              "a class has reference fields outside its objects");
      runs.push_back(Slots(fields.offset, {.addend = fields.count}));
    }
    if (KindOf(klass) == mirror_kind_) runs.push_back(static_fields_);
    if (IsReference(klass)) {
      gco_run& weak = runs.emplace_back(Slots(referent_, {.addend = 2}));
      weak.stride = link_ - referent_;
      weak.strength = kWeakStrength;
    }
    if (IsDeferred(klass)) {
      row.kind = GCO_ROW_DEFERRED;
    } else {
      row.size_base = bytes;
    }
  }
  row.runs = runs.data();
  row.run_count = static_cast<uint32_t>(runs.size());
  return row;
}

bool Classes::IsUnmistakablyPrimitive(Address object) const {
  const int32_t layout = LayoutOf(ClassOf(object));
  return layout < 0 && 1U << ElementShift(layout) != encoding_.width;
}

}  // namespace gcoffload::hotspot
