// Any bytes are settings or an error that names a line, and a path that --check prints reads back
// the same.
#include <cstdlib>

#include "daemon/config/config_file.h"
#include "daemon/config/setting_values.h"

namespace gcoffload::daemon {
namespace {

KeyKind KindOf(const std::string& key) {
  return key.size() % 2 == 0 ? KeyKind::kPath : KeyKind::kWord;
}

template <typename Parse>
void Try(Parse parse, const std::string& value) try {
  parse(value);
} catch (const std::invalid_argument& error) {
  if (*error.what() == '\0') std::abort();
}

void Check(const ConfigEntry& entry) {
  if (KindOf(entry.key) == KeyKind::kPath) {
    const std::string printed = "path = " + QuoteIfNeeded(entry.value, KeyKind::kPath);
    const auto again = ParseConfig(printed, "printed", KindOf);
    if (again.size() != 1 || again[0].value != entry.value) std::abort();
  }
  Try([](const std::string& value) { ParseCount(value, 256); }, entry.value);
  Try(ParseNumberList, entry.value);
  Try(ParseSize, entry.value);
  Try(ParseTime, entry.value);
  Try(ParseShare, entry.value);
  Try(ParseListenAddresses, entry.value);
}

}  // namespace
}  // namespace gcoffload::daemon

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gcoffload::daemon;
  std::vector<ConfigEntry> entries;
  try {
    entries = ParseConfig({reinterpret_cast<const char*>(data), size}, "file", KindOf);
  } catch (const std::invalid_argument& error) {
    if (!std::string_view(error.what()).starts_with("file, line ")) std::abort();
  }
  for (const ConfigEntry& entry : entries) Check(entry);
  return 0;
}
