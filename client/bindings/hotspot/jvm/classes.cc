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

}  // namespace gcoffload::hotspot
