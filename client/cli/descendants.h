// Finds the processes that a program has left behind, by a variable that they have inherited.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace gcoffload::cli {

// Of those that this user may look at.
inline bool AnyProcessHas(const std::string& variable, const std::string& value) {
  const std::string wanted = variable + '=' + value;
  std::error_code absent;
  for (const auto& process : std::filesystem::directory_iterator("/proc", absent)) {
    std::ifstream environment(process.path() / "environ");
    for (std::string entry; std::getline(environment, entry, '\0');) {
      if (entry == wanted) return true;
    }
  }
  return false;
}

}  // namespace gcoffload::cli
