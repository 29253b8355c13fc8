#include "daemon/telemetry/plain_text.h"

#include <boost/locale/utf.hpp>
#include <cstdio>

namespace gcoffload::daemon {
namespace {

// Controls, line separators, and what changes the direction of the text after it.
bool ActsOnDisplay(uint32_t point) {
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || point == 0x200e || point == 0x200f ||
         (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

}  // namespace

std::string PlainText(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  std::string text;
  for (auto at = bytes.begin(); at != bytes.end();) {
    auto next = at;
    const utf::code_point point = utf::utf_traits<char>::decode(next, bytes.end());
    if (utf::is_valid_codepoint(point) && !ActsOnDisplay(point)) {
      text.append(at, next);
      at = next;
    } else {
      char escape[5];
      std::snprintf(escape, sizeof escape, "\\x%02x", static_cast<uint8_t>(*at++));
      text += escape;
    }
  }
  return text;
}

}  // namespace gcoffload::daemon
