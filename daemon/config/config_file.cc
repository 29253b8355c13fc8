#include "daemon/config/config_file.h"

#include <CLI/Config.hpp>
#include <boost/algorithm/string.hpp>

namespace gcoffload::daemon {
namespace {

constexpr size_t kNowhere = std::string::npos;

[[noreturn]] void Refuse(const std::string& why) { throw std::invalid_argument(why); }

bool IsQuoted(const std::string& value) {
  return value.starts_with('"') || value.starts_with('\'');
}

// CLI11 would end a value at any #, even between quotes or in the middle of a path.
std::string WithoutComment(const std::string& value, KeyKind kind) {
  const size_t closing = IsQuoted(value) ? value.find(value[0], 1) : 0;
  if (closing == kNowhere) Refuse("a quote is not closed");
  size_t end = value.find('#', closing);
  while (kind == KeyKind::kPath && closing == 0 && end != kNowhere && end != 0 &&
         !boost::is_space()(value[end - 1])) {
    end = value.find('#', end + 1);
  }
  std::string kept = boost::trim_copy(value.substr(0, end));
  if (closing != 0 && kept.size() != closing + 1) Refuse("text follows a closing quote: " + kept);
  return kept;
}

// Any text is a path, so no later check would catch a comment, a list or a variable in one.
bool IsPlainPath(const std::string& path) {
  const auto has = [&](const char* part) { return path.find(part) != kNowhere; };
  return boost::all(path.substr(0, 1), boost::is_alnum() || boost::is_any_of("/._")) &&
         !has("/$") && !has("${") && !has(" ;") && !has("\t") && !has(" //") && !has(" #") &&
         path.find(' ', path.find('#')) == kNowhere && !path.ends_with('#') &&
         !path.ends_with(',') && !path.ends_with(' ');
}

// Of a line that has an =. Only a `list` is split at its commas.
CLI::ConfigItem ReadItem(const std::string& line, bool list) {
  CLI::ConfigTOML reader;
  reader.comment('\0');
  if (!list) reader.arrayBounds('\n', '\n');
  std::istringstream stream(line);
  const std::vector<CLI::ConfigItem> items = reader.from_config(stream);
  return items.size() == 1 ? items[0] : CLI::ConfigItem();
}

ConfigEntry ReadEntry(const std::string& line,
                      const std::function<KeyKind(const std::string&)>& kind_of) {
  if (line.find('\0') != kNowhere) Refuse("the file is not UTF-8 text");
  const size_t equals = line.find('=');
  const std::string name = ReadItem(line, false).fullname();
  if (equals == kNowhere || name.empty())
    Refuse("expected key = value, not: " + line.substr(0, 80));
  const std::string key = boost::replace_all_copy(boost::to_lower_copy(name), "_", "-");
  const KeyKind kind = kind_of(key);
  if (kind == KeyKind::kUnknown) Refuse("unknown key " + name.substr(0, 80));

  const std::string text = WithoutComment(boost::trim_copy(line.substr(equals + 1)), kind);
  if (kind == KeyKind::kPath && !IsQuoted(text) && !IsPlainPath(text)) {
    Refuse("put this path in straight quotes if all of it is meant; ~ and $ are not expanded: " +
           text);
  }
  const bool list = text.starts_with('[') && text.ends_with(']');
  const std::string value = boost::join(ReadItem("key=" + text, list).inputs, ",");
  if (value.empty()) Refuse(key + " has no value");
  return {key, value};
}

}  // namespace

std::vector<ConfigEntry> ParseConfig(std::string text, const std::string& file,
                                     const std::function<KeyKind(const std::string&)>& kind_of) {
  boost::erase_all(text, "\ufeff");  // the byte order mark, of each file that was joined into this
  boost::replace_all(text, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  std::vector<ConfigEntry> entries;
  std::istringstream lines(text);
  int number = 0;
  for (std::string given; std::getline(lines, given);) {
    const std::string place = file + ", line " + std::to_string(++number);
    // Text pasted from a web page has no-break spaces.
    const std::string line = boost::trim_copy(boost::replace_all_copy(given, "\u00a0", " "));
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    try {
      ConfigEntry entry = ReadEntry(line, kind_of);
      if (std::ranges::find(entries, entry.key, &ConfigEntry::key) != entries.end()) {
        Refuse(entry.key + " is set twice");
      }
      if (kind_of(entry.key) == KeyKind::kPath && given.find(entry.value) == kNowhere) {
        Refuse("the path has a no-break space in it");
      }
      entry.place = place;
      entries.push_back(entry);
    } catch (const std::invalid_argument& error) {
      Refuse(place + ": " + error.what());
    }
  }
  return entries;
}

std::string QuoteIfNeeded(const std::string& value, KeyKind kind) {
  if (kind != KeyKind::kPath || IsPlainPath(value)) return value;
  const char quote = value.find('"') == kNowhere ? '"' : '\'';
  return quote + value + quote;
}

}  // namespace gcoffload::daemon
