// The values of settings, as people write them. Each function throws std::invalid_argument, with
// the text and what would have been right.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gcoffload::daemon {

// From 1 to `most`, in decimal or as 2^N.
uint64_t ParseCount(const std::string& text, uint64_t most);

// Different numbers, with commas between.
std::vector<uint32_t> ParseNumberList(const std::string& text);

uint64_t ParseSize(const std::string& text);

std::chrono::microseconds ParseTime(const std::string& text);

// A bare number up to this is more likely meant as a share, or in GiB, than in bytes.
inline constexpr int kFewBytes = 1024;

// Such as 0.9 or 90%. Nothing if the text is to be read as a size.
std::optional<double> ParseShare(const std::string& text);

// [HOST:]PORT, or several with commas between. Returns each as HOST:PORT.
std::vector<std::string> ParseListenAddresses(const std::string& text);

}  // namespace gcoffload::daemon
