#include <sstream>

#include "tests/bench/bench.h"
#include "tests/support/markdown.h"

namespace gcoffload::bench {
namespace {

using cli::Fixed;
using cli::Row;
using test::Markdown;

constexpr const char* kPeers[] = {"libgc", "Serial", "Parallel", "G1"};

std::string Cell(const Json& row, const std::string& key) {
  if (!row.contains(key)) return "";
  const Samples samples = row[key];
  const int decimals = Median(samples) < 20 ? 2 : 0;
  const auto [least, most] = std::ranges::minmax(samples);
  const std::string spread = " (" + Fixed(least, decimals) + "–" + Fixed(most, decimals) + ")";
  return Fixed(Median(samples), decimals) + (samples.size() > 1 ? spread : "");
}

// A variant of a shape, named after a comma, has that shape's peers.
const Json& PeersOf(const Json& rows, const std::string& name) {
  return rows[name.substr(0, name.find(','))];
}

double Ratio(const Json& rows, const std::string& name, const char* space) {
  double fastest = 1e300;
  const Json& peers = PeersOf(rows, name);
  for (const char* peer : kPeers) {
    if (peers.contains(peer)) fastest = std::min(fastest, Median(peers[peer]));
  }
  return fastest / Median(rows[name][space]);
}

std::string ShapeTables(const Json& shapes) {
  std::string text;
  for (const auto& [threads, rows] : shapes["threads"].items()) {
    std::vector<Row> table = {{"Heap", "Typed space", "Block space", "libgc", "Serial", "Parallel",
                               "G1", "Fastest peer over typed", "over blocks"}};
    for (const auto& [name, row] : rows.items()) {
      Row& cells = table.emplace_back(Row{name, Cell(row, "typed"), Cell(row, "blocks")});
      for (const char* peer : kPeers) cells.push_back(Cell(PeersOf(rows, name), peer));
      cells.push_back(Fixed(Ratio(rows, name, "typed"), 2, "x"));
      cells.push_back(row.contains("blocks") ? Fixed(Ratio(rows, name, "blocks"), 2, "x") : "");
    }
    text += "\n## Marking with " + threads + (threads == "1" ? " thread\n" : " threads\n") +
            Markdown(table);
  }
  return text + "\nThe javac heap has " + shapes["javac_objects"].dump() +
         " live objects. With no dependencies, one thread reads a shape's nodes in " +
         Cell(shapes, "random_read") + " ms at random and " + Cell(shapes, "sequential_read") +
         " ms in order.\n";
}

// The last columns divide the first one by each of the others.
std::string RatioTable(const std::string& title, const Json& rows) {
  Row columns;
  for (const auto& [column, samples] : rows.front().items()) columns.push_back(column);
  const std::span<const std::string> others = std::span(columns).subspan(1);
  std::vector<Row> table = {{"Heap"}};
  for (const std::string& column : columns) table[0].push_back(column);
  for (const std::string& column : others) table[0].push_back("Gain, " + column);
  for (const auto& [name, row] : rows.items()) {
    Row& cells = table.emplace_back(Row{name});
    for (const std::string& column : columns) cells.push_back(Cell(row, column));
    for (const std::string& column : others) {
      cells.push_back(Fixed(Median(row[columns[0]]) / Median(row[column]), 2, "x"));
    }
  }
  return "\n## " + title + "\n" + Markdown(table);
}

std::string ListTable(const std::string& title, const Json& rows) {
  std::vector<Row> table = {{"Measure", "Result"}};
  for (const auto& [name, samples] : rows.items()) table.push_back({name, Cell(rows, name)});
  return "\n## " + title + "\n" + Markdown(table);
}

}  // namespace

double Median(Samples samples) {
  std::ranges::sort(samples);
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

std::string Page(const Json& results) {
  std::string text = "# The engine's results\n\nWritten by `./run bench shapes service` on " +
                     test::DescribeProcessor() +
                     ".\nTimes are medians in milliseconds, with ranges, by [this "
                     "method](benchmarks.md#the-engines-method).\n";
  if (results.contains("shapes")) text += ShapeTables(results["shapes"]);
  if (results.contains("service")) text += ListTable("The daemon as a service", results["service"]);
  return text;
}

std::string TuningTables(const Json& results) {
  std::string text;
  if (results.contains("loops")) text += RatioTable("Each loop, at one thread", results["loops"]);
  if (results.contains("cores")) text += RatioTable("A second core", results["cores"]);
  if (results.contains("costs")) text += ListTable("Layouts, rounds and rows", results["costs"]);
  return text;
}

std::string Chart(const Json& shapes) {
  constexpr double kLeft = 200;
  constexpr double kWidth = 400;
  const Json& rows = shapes["threads"]["1"];
  double most = 1;
  for (const auto& [name, row] : rows.items()) most = std::max(most, Ratio(rows, name, "typed"));
  const size_t height = 40 + 24 * rows.size();
  std::ostringstream out;
  out << "<svg xmlns='http://www.w3.org/2000/svg' width='660' height='" << height
      << "' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' "
         "fill='white'/>\n"
         "<text x='10' y='20' font-weight='bold'>Times as fast as the better of libgc and HotSpot, "
         "at one thread</text>\n";
  int y = 32;
  for (const auto& [name, row] : rows.items()) {
    const double ratio = Ratio(rows, name, "typed");
    out << "<text x='" << kLeft - 8 << "' y='" << y + 13 << "' text-anchor='end'>" << name
        << "</text>"
        << "<rect x='" << kLeft << "' y='" << y << "' width='" << kWidth * ratio / most
        << "' height='18' fill='#3b7dbb'/>"
        << "<text x='" << kLeft + kWidth * ratio / most + 6 << "' y='" << y + 13 << "'>"
        << Fixed(ratio, 1, "x") << "</text>\n";
    y += 24;
  }
  out << "<path d='M" << kLeft + kWidth / most << " 28V" << height - 6
      << "' stroke='black' stroke-dasharray='3'/>\n</svg>\n";
  return out.str();
}

}  // namespace gcoffload::bench
