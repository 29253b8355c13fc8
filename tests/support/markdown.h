// For the pages that benchmarks write.
#pragma once

#include "client/cli/table.h"

namespace gcoffload::test {

// The first row is the heading.
inline std::string Markdown(std::vector<cli::Row> rows) {
  rows.insert(rows.begin() + 1, cli::Row(rows[0].size(), "---"));
  std::string text = "\n";
  for (const cli::Row& row : rows) {
    for (const std::string& cell : row) text += "|" + cell;
    text += "|\n";
  }
  return text;
}

}  // namespace gcoffload::test
