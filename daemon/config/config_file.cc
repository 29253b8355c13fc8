#include "daemon/config/config_file.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <sstream>

namespace gcoffload::daemon {
namespace {

constexpr std::string_view kQuotes = "\"'`";
// With the no-break space of text pasted from a web page, and the byte order mark.
constexpr std::string_view kBlanks[] = {" ", "\t", "\v", "\f", "\u00a0", "\ufeff"};

[[noreturn]] void Refuse(const std::string& why) { throw std::invalid_argument(why); }

std::string_view Trim(std::string_view text) {
  for (size_t before = SIZE_MAX; text.size() != before;) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

bool IsQuoted(std::string_view text) {
  return !text.empty() && kQuotes.find(text[0]) != std::string_view::npos;
}

// A backslash is itself, except before a quote that is not the last.
std::string Unquote(std::string_view text) {
  const char quote = text[0];
  std::string inside;
  size_t at = 1;
  for (; at < text.size() && text[at] != quote; ++at) {
    if (text[at] == '\\' && at + 1 < text.rfind(quote) && text[at + 1] == quote) ++at;
    inside += text[at];
  }
  if (at == text.size()) Refuse("a quote is not closed");
  const std::string_view rest = text.substr(at + 1);
  const std::string_view extra = Trim(rest.substr(0, rest.find('#')));
  if (!extra.empty() && extra != ",") Refuse("text follows a closing quote: " + std::string(extra));
  return inside;
}

// A # begins a comment unless it is in the middle of a path.
std::string_view WithoutComment(std::string_view text, KeyKind kind) {
  for (size_t at = 0; (at = text.find('#', at)) != std::string_view::npos; ++at) {
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + 1);
    const bool blank_before = before.empty() || Trim(before) != before;
    if (kind != KeyKind::kPath || blank_before || Trim(after) != after) return Trim(before);
  }
  return text;
}

void CheckBarePath(std::string_view path) {
  const auto has = [&](std::string_view part) { return path.find(part) != std::string_view::npos; };
  if (path.starts_with('~') || path.starts_with('$') || has("/$") || has("${")) {
    Refuse("~ and $ are not expanded; write the whole path, or quote it if they are meant");
  }
  if (has("\u201c") || has("\u201d") || path.starts_with("\u2018")) {
    Refuse("use straight quotes round a path");
  }
  if (path.ends_with('#') || path.find(' ', path.find('#')) != std::string_view::npos ||
      has(" ;") || has("\t;") || has(" //")) {
    Refuse("is part of this a comment? Put a space and # before one, or quote the path: " +
           std::string(path));
  }
}

std::string ReadValue(std::string_view text, KeyKind kind) {
  if (IsQuoted(text)) return Unquote(text);
  text = WithoutComment(text, kind);
  // Habits from JSON and TOML: a comma after the value, and a list of one.
  if (text.ends_with(',')) text = Trim(text.substr(0, text.size() - 1));
  if (text.starts_with('[') && text.ends_with(']')) text = Trim(text.substr(1, text.size() - 2));
  if (IsQuoted(text)) return Unquote(text);
  if (kind == KeyKind::kPath) CheckBarePath(text);
  return std::string(text);
}

ConfigEntry ReadEntry(std::string_view line,
                      const std::function<KeyKind(const std::string&)>& kind_of) {
  if (line.find('\0') != std::string_view::npos) Refuse("the file is not UTF-8 text");
  const size_t equals = line.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    Refuse("expected key = value, not: " + std::string(line.substr(0, 80)));
  }
  const std::string_view name = Trim(line.substr(0, equals));
  std::string key = IsQuoted(name) ? Unquote(name) : std::string(name);
  boost::to_lower(key);
  std::ranges::replace(key, '_', '-');
  const KeyKind kind = kind_of(key);
  if (kind == KeyKind::kUnknown) Refuse("unknown key " + std::string(name.substr(0, 80)));
  const std::string value = ReadValue(Trim(line.substr(equals + 1)), kind);
  if (value.empty()) Refuse(key + " has no value");
  return {key, value};
}

}  // namespace

std::vector<ConfigEntry> ParseConfig(std::string text, const std::string& file,
                                     const std::function<KeyKind(const std::string&)>& kind_of) {
  boost::replace_all(text, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  std::vector<ConfigEntry> entries;
  std::istringstream lines(text);
  int number = 0;
  for (std::string untrimmed; std::getline(lines, untrimmed);) {
    const std::string place = file + ", line " + std::to_string(++number);
    const std::string_view line = Trim(untrimmed);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    try {
      ConfigEntry entry = ReadEntry(line, kind_of);
      if (std::ranges::find(entries, entry.key, &ConfigEntry::key) != entries.end()) {
        Refuse(entry.key + " is set twice");
      }
      entry.place = place;
      entries.push_back(entry);
    } catch (const std::invalid_argument& error) {
      Refuse(place + ": " + error.what());
    }
  }
  return entries;
}

std::string QuoteIfNeeded(const std::string& value) {
  try {
    if (Trim(value) == value && ReadValue(value, KeyKind::kPath) == value) return value;
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): quotes mend that
  }
  return '"' + boost::replace_all_copy(value, "\"", "\\\"") + '"';
}

}  // namespace gcoffload::daemon
