// The names under which a VM counts the cycles that it marked by itself. They become labels of
// metrics, so their form and their number are bounded.
#pragma once

#include <cstddef>
#include <string_view>

namespace gcoffload {

inline constexpr size_t kLongestReason = 31;
inline constexpr size_t kLongestDetail = 255;
// Of one VM. Any more count as kOtherReason.
inline constexpr size_t kMostReasons = 64;
inline constexpr char kOtherReason[] = "other";

constexpr bool IsReasonName(std::string_view name) {
  return !name.empty() && name.size() <= kLongestReason && name[0] >= 'a' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

}  // namespace gcoffload
