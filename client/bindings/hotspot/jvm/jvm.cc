#include "client/bindings/hotspot/jvm/jvm.h"

#include <algorithm>
#include <bit>

namespace gcoffload::hotspot {

Jvm::Jvm(const void* in_libjvm)
    : libjvm_(in_libjvm),
      structs_(libjvm_),
      release_(FindRelease()),
      granule_shift_(std::countr_zero(At<uint32_t>(libjvm_.Get("ObjectAlignmentInBytes").address))),
      heap_variable_(structs_.Field("Universe", "_collectedHeap")) {
  const uint64_t reserved = structs_.Field("CollectedHeap", "_reserved");
  reserved_start_ = reserved + structs_.Field("MemRegion", "_start");
  reserved_words_ = reserved + structs_.Field("MemRegion", "_word_size");
  CheckFlags();
  Require(heap() == 0, "the agent was loaded after the heap was made");
}

const Release& Jvm::FindRelease() const {
  const int feature = At<int>(structs_.Field("Abstract_VM_Version", "_vm_major_version"));
  const auto release = std::ranges::find(kReleases, feature, &Release::feature);
  if (release != kReleases.end()) return *release;
  std::string known;
  for (const Release& each : kReleases) known.append(" ").append(std::to_string(each.feature));
  throw Unserved("JDK " + std::to_string(feature) + " is not one of those served:" + known);
}

void Jvm::CheckFlags() const {
  // A debug build has other layouts, and passes references as objects.
  Require(!libjvm_.Find("_ZN11ResourceObj19set_allocation_typeEPhNS_15allocation_typeE") &&
              !libjvm_.Find("_ZN6AnyObj19set_allocation_typeEPhNS_15allocation_typeE"),
          "a debug build of the JDK is not served");
  // Shared memory would not respect a choice of the heap's pages, but for transparent huge ones,
  // which it gets anyway.
  Require(!Flag("UseLargePages") || Flag("UseTransparentHugePages"),
          "-XX:+UseLargePages is not served");
  for (const char* flag : {"UseNUMA", "UseBiasedLocking"}) {
    if (Flag(flag)) throw Unserved(std::string("-XX:+") + flag + " is not served");
  }
  Require(TextFlag("AllocateHeapAt").empty(), "-XX:AllocateHeapAt is not served");
  Require(!Flag("DumpSharedSpaces") && !Flag("_ZN9CDSConfig26_is_dumping_static_archiveE"),
          "a JVM that writes a class data archive is not served");
}

bool Jvm::Flag(const char* name) const {
  const std::optional<Libjvm::Symbol> flag = libjvm_.Find(name);
  return flag && At<bool>(flag->address);
}

std::string_view Jvm::TextFlag(const char* name) const {
  const std::optional<Libjvm::Symbol> flag = libjvm_.Find(name);
  return flag && At(flag->address) != 0 ? At<const char*>(flag->address) : "";
}

Extent Jvm::reserved() const {
  if (heap() == 0) return {};
  return {At(heap() + reserved_start_), At(heap() + reserved_words_) * kWordBytes};
}

}  // namespace gcoffload::hotspot
