// Reading a JVM's memory, and refusing a JVM that is not as expected.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace gcoffload::hotspot {

using Address = uintptr_t;
inline constexpr uint64_t kWordBytes = sizeof(Address);

// A check has failed. The message completes "HotSpot marks by itself: ".
class Unserved : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void Require(bool holds, const char* otherwise) {
  if (!holds) throw Unserved(otherwise);
}

// For an address that has been checked.
template <typename T = Address>
T& At(Address address) {
  return *reinterpret_cast<T*>(address);
}

// For a value that one of HotSpot's threads may be publishing.
template <typename T = Address>
T Acquire(Address address) {
  return __atomic_load_n(&At<T>(address), __ATOMIC_ACQUIRE);
}

// For an address that is only a guess: what cannot be read comes back as zero.
std::vector<Address> Peek(Address address, size_t words);

// The index that `matches` accepts, of those with `pattern_words` from there on. With a second, the
// pattern has shown nothing, unless both have the same words.
template <typename Matches>
size_t Search(const std::vector<Address>& words, size_t pattern_words, const char* what,
              Matches matches) {
  const Address* found = nullptr;
  for (size_t i = 0; i + pattern_words <= words.size(); ++i) {
    if (!matches(&words[i])) continue;
    if (found == nullptr) found = &words[i];
    if (!std::equal(found, found + pattern_words, &words[i])) {
      throw Unserved(std::string("more than one place could be ") + what);
    }
  }
  if (found == nullptr) throw Unserved(std::string("cannot find ") + what);
  return found - words.data();
}

}  // namespace gcoffload::hotspot
