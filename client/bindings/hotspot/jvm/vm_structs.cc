#include "client/bindings/hotspot/jvm/vm_structs.h"

namespace gcoffload::hotspot {
namespace {

template <typename T>
T OrUnserved(std::optional<T> value, std::string_view name) {
  if (!value) throw Unserved("vmStructs lacks " + std::string(name));
  return *value;
}

bool Any(Address) { return true; }

}  // namespace

uint64_t VmStructs::Exported(const std::string& name) const {
  return At<uint64_t>(libjvm_.Get("gHotSpotVM" + name).address);
}

template <typename Accept>
Address VmStructs::FindEntry(const std::string& kind, const char* name_column,
                             std::string_view name, Accept accept) const {
  const uint64_t stride = Exported(kind + "EntryArrayStride");
  const uint64_t column = Exported(kind + "Entry" + name_column + "Offset");
  for (Address entry = Exported(kind + "s"); At(entry + column) != 0; entry += stride) {
    if (name == At<const char*>(entry + column) && accept(entry)) return entry;
  }
  return 0;
}

uint64_t VmStructs::Field(std::string_view type, std::string_view name,
                          std::string_view former_name) const {
  const uint64_t column = Exported("StructEntryFieldNameOffset");
  const Address found = FindEntry("Struct", "TypeName", type, [&](Address entry) {
    const std::string_view field = At<const char*>(entry + column);
    return field == name || field == former_name;
  });
  if (found == 0) {
    throw Unserved("vmStructs lacks " + std::string(type) + "::" + std::string(name));
  }
  const bool is_static = At<int32_t>(found + Exported("StructEntryIsStaticOffset")) != 0;
  return At(found + Exported(is_static ? "StructEntryAddressOffset" : "StructEntryOffsetOffset"));
}

uint64_t VmStructs::SizeOf(std::string_view type) const {
  const Address entry = FindEntry("Type", "TypeName", type, Any);
  if (entry == 0) throw Unserved("vmStructs lacks the type " + std::string(type));
  return At(entry + Exported("TypeEntrySizeOffset"));
}

template <typename T>
std::optional<T> VmStructs::FindConstant(const std::string& kind, std::string_view name) const {
  const Address entry = FindEntry(kind, "Name", name, Any);
  if (entry == 0) return std::nullopt;
  return At<T>(entry + Exported(kind + "EntryValueOffset"));
}

std::optional<int32_t> VmStructs::FindInt(std::string_view name) const {
  return FindConstant<int32_t>("IntConstant", name);
}

int32_t VmStructs::Int(std::string_view name) const { return OrUnserved(FindInt(name), name); }

std::optional<uint64_t> VmStructs::FindLong(std::string_view name) const {
  return FindConstant<uint64_t>("LongConstant", name);
}

uint64_t VmStructs::Long(std::string_view name) const { return OrUnserved(FindLong(name), name); }

}  // namespace gcoffload::hotspot
