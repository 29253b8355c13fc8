// The tables of fields, sizes and constants that HotSpot exports for debuggers.
#pragma once

#include <optional>
#include <string_view>

#include "client/bindings/hotspot/jvm/libjvm.h"

namespace gcoffload::hotspot {

// Each lookup reads a table of about a thousand entries, so callers keep the result.
class VmStructs {
 public:
  explicit VmStructs(const Libjvm& libjvm) : libjvm_(libjvm) {}

  // A field's offset, or a static field's address.
  uint64_t Field(std::string_view type, std::string_view name,
                 std::string_view former_name = {}) const;
  uint64_t SizeOf(std::string_view type) const;
  std::optional<int32_t> FindInt(std::string_view name) const;
  int32_t Int(std::string_view name) const;
  std::optional<uint64_t> FindLong(std::string_view name) const;
  uint64_t Long(std::string_view name) const;

 private:
  uint64_t Exported(const std::string& name) const;
  // The first entry of the table gHotSpotVM<kind>s that has this name and that `accept` takes.
  template <typename Accept>
  Address FindEntry(const std::string& kind, const char* name_column, std::string_view name,
                    Accept accept) const;
  template <typename T>
  std::optional<T> FindConstant(const std::string& kind, std::string_view name) const;

  const Libjvm& libjvm_;
};

}  // namespace gcoffload::hotspot
