// gcoffload compare
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gcoffload::cli {

struct CompareOptions {
  std::vector<std::string> command;
  uint32_t runs = 5;
  uint32_t duration_s = 0;  // of each run; 0 for a program that exits by itself
  std::string load;
  bool json = false;
  std::string socket_dir;
  std::vector<std::string> private_flags;

  bool is_server() const { return duration_s != 0; }
};

int RunCompare(const CompareOptions& options);

}  // namespace gcoffload::cli
