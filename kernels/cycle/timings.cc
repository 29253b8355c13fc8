#include "kernels/cycle/timings.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>

namespace gcoffload {
namespace {

constexpr int kTitleColumns = 25;

class Text {
 public:
  explicit Text(std::span<char> buffer) : buffer_(buffer) {
    if (!buffer.empty()) buffer[0] = '\0';
  }

  [[gnu::format(printf, 2, 3)]] int Print(const char* format, ...) {
    const std::span<char> rest = buffer_.subspan(std::min(length_, buffer_.size()));
    va_list arguments;
    va_start(arguments, format);
    const int printed = std::vsnprintf(rest.data(), rest.size(), format, arguments);
    va_end(arguments);
    length_ += static_cast<size_t>(printed);
    return printed;
  }

  // One line on the workers that ran, if any did.
  template <typename Measure>
  void Summarize(int depth, const char* title, const char* unit,
                 std::span<const WorkerTiming> workers, Measure measure) {
    double min = 0;
    double max = 0;
    double sum = 0;
    int count = 0;
    for (const WorkerTiming& worker : workers) {
      if (!worker.ran) continue;
      const double value = measure(worker);
      min = count++ == 0 ? value : std::min(min, value);
      max = std::max(max, value);
      sum += value;
    }
    if (count == 0) return;
    const int columns = Print("%*s%s%s:", 2 * depth, "", title, unit);
    const int decimals = *unit == '\0' ? 0 : 1;
    Print("%*s Min: %4.*f, Avg: %4.1f, Max: %4.*f, Diff: %4.*f, Sum: %4.*f, Workers: %d\n",
          std::max(kTitleColumns - columns, 0), "", decimals, min, sum / count, decimals, max,
          decimals, max - min, decimals, sum, count);
  }

  size_t length() const { return length_; }

 private:
  std::span<char> buffer_;
  size_t length_ = 0;
};

const char* CountedIn(Phase phase) {
  if (phase == Phase::kScanRoots) return "Roots";
  return phase == Phase::kFindSlots ? "Slots" : "Objects";
}

}  // namespace

std::optional<Phase> PhaseNamed(std::string_view name) {
  for (const PhaseInfo& info : kPhases) {
    if (name == info.name) return info.phase;
  }
  return std::nullopt;
}

void PhaseTimings::Reset() { records_ = {}; }

void PhaseTimings::AddWall(Phase phase, Clock::duration time) {
  At(phase).wall = At(phase).wall.value_or(Clock::duration{}) + time;
  auto index = static_cast<size_t>(phase);
  for (uint32_t depth = kPhases[index].depth; depth > 0; --depth) {
    while (kPhases[index].depth >= depth) --index;
    if (!records_[index].wall) records_[index].wall.emplace();
  }
}

void PhaseTimings::ExpectWorkers(Phase phase, uint32_t workers) {
  for (uint32_t& count = At(phase).worker_count; count < std::min(workers, kMaxWorkers); ++count) {
    workers_[static_cast<size_t>(phase)][count] = {};
  }
}

void PhaseTimings::AddWorker(Phase phase, uint32_t worker, const WorkerTiming& part) {
  if (!part.ran || worker >= At(phase).worker_count) return;
  WorkerTiming& total = workers_[static_cast<size_t>(phase)][worker];
  total.ran = true;
  total.time += part.time;
  total.objects += part.objects;
  total.steals += part.steals;
}

size_t PhaseTimings::Format(std::span<char> buffer) const {
  Text text(buffer);
  const auto time = [](const WorkerTiming& worker) { return Milliseconds(worker.time); };
  for (size_t i = 0; i < records_.size(); ++i) {
    const PhaseInfo& info = kPhases[i];
    if (!records_[i].wall) continue;
    const auto depth = static_cast<int>(info.depth);
    const std::span<const WorkerTiming> parts = workers(info.phase);
    const bool has_children = i + 1 < records_.size() && kPhases[i + 1].depth > info.depth;
    if (has_children || std::ranges::none_of(parts, &WorkerTiming::ran)) {
      text.Print("%*s%s: %.1fms\n", 2 * depth, "", info.title, Milliseconds(*records_[i].wall));
      text.Summarize(depth + 1, "Worker Total", " (ms)", parts, time);
      continue;
    }
    text.Summarize(depth, info.title, " (ms)", parts, time);
    text.Summarize(depth + 1, CountedIn(info.phase), "", parts,
                   [](const WorkerTiming& worker) { return static_cast<double>(worker.objects); });
    if (std::ranges::any_of(parts, &WorkerTiming::steals)) {
      text.Summarize(depth + 1, "Steals", "", parts,
                     [](const WorkerTiming& worker) { return static_cast<double>(worker.steals); });
    }
  }
  return text.length();
}

}  // namespace gcoffload
