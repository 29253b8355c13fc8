#include "daemon/config/setting_values.h"

#include <arpa/inet.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <map>
#include <sstream>

namespace gcoffload::daemon {
namespace {

using Units = std::map<std::string, double>;

[[noreturn]] void Refuse(const std::string& text, const std::string& why) {
  throw std::invalid_argument(text + " " + why);
}

std::optional<uint64_t> Decimal(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<uint64_t> Whole(std::string_view text) {
  if (!text.starts_with("2^")) return Decimal(text);
  const std::optional<uint64_t> power = Decimal(text.substr(2));
  return power && *power < 52 ? std::optional(uint64_t{1} << *power) : std::nullopt;
}

struct Amount {
  explicit Amount(const std::string& text) {
    const char* const end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
    unit = boost::to_lower_copy(boost::trim_copy(std::string(end)));
    has_point = std::string_view(text.data(), end).find_first_of("eE") == std::string_view::npos &&
                text.find('.') != std::string::npos;
  }

  // In the smallest unit, below the size from which a double skips whole numbers.
  std::optional<uint64_t> In(const Units& units) const {
    const auto found = units.find(unit);
    if (found == units.end() || !(number >= 0 && number * found->second < 0x1p52)) return {};
    return std::llround(number * found->second);
  }

  double number = -1;
  std::string unit;
  bool has_point;
};

Units SizeUnits() {
  Units units{{"", 1}, {"b", 1}};
  double binary = 1;
  double decimal = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "i"] = units[prefix + "ib"] = binary *= 1024;
    units[prefix + "b"] = decimal *= 1000;
  }
  return units;
}

bool IsHost(const std::string& host) {
  in6_addr ignored{};
  if (host.starts_with('[') && host.ends_with(']')) {
    return inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &ignored) == 1;
  }
  if (host.find_first_not_of("0123456789.") == std::string::npos) {
    return inet_pton(AF_INET, host.c_str(), &ignored) == 1;
  }
  return boost::all(host, boost::is_alnum() || boost::is_any_of(".-_"));
}

std::optional<std::string> ListenAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  const bool has_colon = colon != std::string::npos;
  const std::string host = has_colon && colon != 0 ? text.substr(0, colon) : "0.0.0.0";
  const std::optional<uint64_t> port = Decimal(
      boost::trim_left_copy_if(text.substr(has_colon ? colon + 1 : 0), boost::is_any_of(" +")));
  if (!port || *port > UINT16_MAX || !IsHost(host)) return {};
  return host + ":" + std::to_string(*port);
}

}  // namespace

uint64_t ParseCount(const std::string& text, uint64_t most) {
  const std::optional<uint64_t> count = Whole(text);
  if (!count || *count == 0 || *count > most) {
    Refuse(text, "is not a whole number from 1 to " + std::to_string(most));
  }
  return *count;
}

std::vector<uint32_t> ParseNumberList(const std::string& text) {
  std::vector<uint32_t> numbers;
  std::istringstream parts(text);
  for (std::string part; std::getline(parts, part, ',');) {
    const std::optional<uint64_t> number = Decimal(boost::trim_copy(part));
    if (!number || *number > INT32_MAX) Refuse(text, "is not all, or a list such as 0,2");
    if (std::ranges::count(numbers, *number) != 0) Refuse(text, "has a number twice");
    numbers.push_back(static_cast<uint32_t>(*number));
  }
  return numbers;
}

uint64_t ParseSize(const std::string& text) {
  const Amount amount(text);
  const std::optional<uint64_t> bytes =
      text.starts_with("2^") ? Whole(text) : amount.In(SizeUnits());
  if (!bytes) Refuse(text, "is not an amount such as 512MB or 1.5GiB");
  const bool part_of_a_byte = amount.number != std::floor(amount.number);
  if (amount.unit.empty() && (part_of_a_byte || (amount.has_point && amount.number <= kFewBytes))) {
    Refuse(text, "needs a unit, such as MiB or GiB");
  }
  return *bytes;
}

std::chrono::microseconds ParseTime(const std::string& text) {
  if (text == "0") return {};
  const std::optional<uint64_t> time = Amount(text).In(
      {{"us", 1}, {"\u00b5s", 1}, {"ms", 1e3}, {"s", 1e6}, {"min", 60e6}, {"h", 3600e6}});
  if (!time) Refuse(text, "is not an amount such as 200us, 5ms, 1.5s or 10min");
  return std::chrono::microseconds(*time);
}

std::optional<double> ParseShare(const std::string& text) {
  const Amount amount(text);
  if (amount.unit == "%") {
    if (!(amount.number > 0 && amount.number <= 100))
      Refuse(text, "is not above 0% and up to 100%");
    return amount.number / 100;
  }
  if (!amount.unit.empty() || !(amount.number > 0 && amount.number <= kFewBytes)) return {};
  if (amount.number < 1 || (amount.number == 1 && amount.has_point)) return amount.number;
  Refuse(text, "could be a share or a size; add % or a unit such as GiB");
}

std::vector<std::string> ParseListenAddresses(const std::string& text) {
  std::vector<std::string> addresses;
  std::istringstream parts(text);
  for (std::string part; std::getline(parts, part, ',');) {
    const std::optional<std::string> address = ListenAddress(boost::trim_copy(part));
    if (!address) Refuse(text, "is not off, or a HOST:PORT such as 127.0.0.1:9464 or [::1]:9464");
    addresses.push_back(*address);
  }
  return addresses;
}

}  // namespace gcoffload::daemon
