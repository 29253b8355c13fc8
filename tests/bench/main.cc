// mark_bench JAVAC_DUMP FOLDER [PART...]: measures every part, or those named.
// FOLDER gets results.json, results.md and chart.svg; parts that are not run keep their results.
#include <iostream>
#include <map>

#include "tests/bench/bench.h"

int main(int argc, char** argv) try {
  using namespace gcoffload;
  if (argc < 3) throw std::runtime_error("usage: mark_bench JAVAC_DUMP FOLDER [PART...]");
  const std::filesystem::path folder = argv[2];
  const std::string dump = argv[1];
  const std::map<std::string, std::function<bench::Json()>> measures = {
      {"shapes", [&] { return bench::MeasureShapes(dump); }},
      {"loops", [&] { return bench::MeasureLoops(dump); }},
      {"cores", [&] { return bench::MeasureCores(dump); }},
      {"costs", bench::MeasureCosts},
      {"service", bench::MeasureService}};
  std::vector<std::string> parts(argv + 3, argv + argc);
  for (const std::string& part : parts) {
    if (!measures.contains(part))
      throw std::runtime_error("the parts are shapes, loops, cores, costs and service, not " +
                               part);
  }
  if (parts.empty()) {
    for (const auto& [part, measure] : measures) parts.push_back(part);
  }
  const std::string earlier = test::ReadFile(folder / "results.json");
  bench::Json results = earlier.empty() ? bench::Json::object() : bench::Json::parse(earlier);
  for (const std::string& part : parts) {
    results[part] = measures.at(part)();
    if (part == "shapes") test::WriteFile(folder / "chart.svg", bench::Chart(results[part]));
    test::WriteFile(folder / "results.json", results.dump() + "\n");
  }
  test::WriteFile(folder / "results.md", bench::Page(results));
  std::cout << bench::Page(results) << bench::TuningTables(results);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "mark_bench: " << error.what() << '\n';
  return 1;
}
