// The lines of a config file. CLI11 reads them one at a time, since it names no line in an error,
// joins repeated keys and skips what is short.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace gcoffload::daemon {

struct ConfigEntry {
  std::string key;    // as the flag is spelt
  std::string value;  // without quotes, and never empty
  std::string place;  // "FILE, line N"
};

// Only a path can hold a #.
enum class KeyKind { kUnknown, kWord, kPath };

// Throws std::invalid_argument, which names `file` and the line.
std::vector<ConfigEntry> ParseConfig(std::string text, const std::string& file,
                                     const std::function<KeyKind(const std::string&)>& kind_of);

// `value` as a config file must have it, to be read back unchanged.
std::string QuoteIfNeeded(const std::string& value, KeyKind kind);

}  // namespace gcoffload::daemon
