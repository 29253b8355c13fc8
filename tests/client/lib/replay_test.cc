#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "client/replay/replay_heap.h"
#include "client/replay/shape_workload.h"
#include "tests/support/process.h"

namespace gcoffload::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

std::string BigEndian(uint64_t value, int bytes = 4) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> 8 * bytes);
  return text;
}

// An instance that comes before its class, a live array, a dead one, and a dangling reference.
std::string SmallDump() {
  const auto id = [](uint64_t value) { return BigEndian(value); };
  const std::string records = "\x21" + id(0x20) + id(0) + id(0x10) + id(8) + id(7) + id(0x30) +  //
                              "\x20" + id(0x10) + std::string(4 * 8 + 4, '\0') + BigEndian(2, 2) +
                              id(1) + "\x0a" + id(2) + "\x02" +  //
                              "\x22" + id(0x30) + id(0) + id(2) + id(0x10) + id(0x20) +
                              id(0x99) +                                            //
                              "\x23" + id(0x40) + id(0) + id(3) + "\x08" + "abc" +  //
                              "\xff" + id(0x20);
  return std::string("JAVA PROFILE 1.0.2\0", 19) + id(4) + BigEndian(0, 8) +  //
         "\x1c" + id(0) + id(records.size()) + records + "\x2c" + id(0) + id(0);
}

class Replay : public testing::Test {
 protected:
  Outcome Run(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {Program("gcoffload"), "replay", "--verify", "--json"});
    return RunProgram(arguments, {daemon_->environment()});
  }

  json Succeed(const std::vector<std::string>& arguments, const char* engine = "cpu") {
    const Outcome outcome = Run(arguments);
    EXPECT_EQ(outcome.err, "");
    json result = json::parse(outcome.out);
    for (const json& cycle : result["cycles"]) EXPECT_EQ(cycle["engine"], engine) << cycle;
    EXPECT_EQ(result["cycles"][0]["live_objects"], result["live_objects"]);
    return result;
  }

  std::string Save(const std::string& bytes) {
    WriteFile(files_.path() / "dump", bytes);
    return files_.path() / "dump";
  }

  TempDir files_;
  std::optional<DaemonProcess> daemon_{std::in_place};
};

TEST_F(Replay, ReadsThePublicDumpsToTheirKnownFigures) {
  const std::string folder = GCOFFLOAD_SOURCE_DIR "/../shared/heaps/";
  if (!std::filesystem::exists(folder))
    GTEST_SKIP() << "Eclipse MAT's test dumps are not at " << folder;
  const std::tuple<std::string, int, int, int> dumps[] = {
      {"sun_jdk5_64bit.hprof", 3864, 2054, 2052},
      {"sun_jdk6_32bit.hprof", 16198, 12700, 11966},
      {"oracle_jdk7_21_hprofagent.hprof", 3632, 3516, 3514},
      {"openjdk_jdk11_04_x64.hprof.gz", 187949, 179209, 175278},
      {"java_pid1884.0001.hprof.gz", 11941, 11791, 11789}};
  for (const auto& [name, objects, live, weakly] : dumps) {
    const json result = Succeed({folder + name, "--cycles", "1"});
    EXPECT_EQ(result["objects"], objects) << name;
    EXPECT_EQ(result["live_objects"], live) << name;
    EXPECT_EQ(Succeed({folder + name, "--cycles", "1", "--weak-referents"})["live_objects"], weakly)
        << name;
  }
}

TEST_F(Replay, ReadsWhatThisJdkWrites) {
  const std::string dump = files_.path() / "javac heap.hprof.gz";
  const Outcome java =
      RunProgram({"java", GCOFFLOAD_SOURCE_DIR "/scripts/JavacHeap.java", dump, "java.sql"});
  ASSERT_EQ(java.status, 0) << java.err;
  EXPECT_GT(Succeed({dump, "--processes", "2"})["live_objects"], 50'000);
  const std::string whole = ReadFile(dump);
  EXPECT_THAT(Run({Save(whole.substr(0, whole.size() / 2))}).err,
              HasSubstr("truncated, at offset"));
}

TEST_F(Replay, NamesTheCauseAndOffsetOfABadFile) {
  const std::string dump = SmallDump();
  const json result = Succeed({Save(dump)});
  EXPECT_EQ(result["objects"], 4);
  EXPECT_EQ(result["live_objects"], 3);
  EXPECT_EQ(result["dangling_references"], 1);
  const std::pair<std::string, std::string> cases[] = {
      {"", "the file is empty, at offset 0"},
      {"PK\3\4", "not an HPROF heap dump, which begins with JAVA PROFILE, at offset 0"},
      {"JAVA PROFILE 1.0.3", "an Android dump; convert it with hprof-conv, at offset 17"},
      {dump.substr(0, 31), "the file ends without a heap dump, at offset 31"},
      {dump.substr(0, 60), "the file is truncated, at offset 60"},
      {dump.substr(0, 40) + "\x77" + dump.substr(41), "unknown heap record 119, at offset 40"}};
  for (const auto& [bytes, complaint] : cases) {
    const Outcome outcome = Run({Save(bytes)});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.err, "gcoffload: " + Save(bytes) + ": " + complaint + "\n");
  }
}

TEST_F(Replay, ReadsAPipeGzippedOrNot) {
  const auto through = [&](const std::string& filter) {
    return RunProgram({"sh", "-c", filter + " | \"$0\" replay - --json", Program("gcoffload")},
                      {daemon_->environment()}, SmallDump());
  };
  EXPECT_EQ(json::parse(through("cat").out)["live_objects"], 3);
  EXPECT_EQ(json::parse(through("gzip").out)["live_objects"], 3);
  EXPECT_EQ(through("head -c 60").err,
            "gcoffload: standard input: the file is truncated, at offset 60\n");
}

TEST_F(Replay, EveryTruncationIsAnErrorAndNoCorruptionIsACrash) {
  const std::string dump = SmallDump();
  const auto reads = [&](const std::string& bytes) {
    try {
      replay::DumpInput input(Save(bytes), nullptr);
      replay::JavaWorkload(replay::ReadHprof(input), true)->Survey();
      return true;
    } catch (const std::runtime_error& error) {
      EXPECT_THAT(error.what(), HasSubstr("at offset"));
      return false;
    }
  };
  for (size_t size = 0; size < dump.size(); ++size)
    EXPECT_FALSE(reads(dump.substr(0, size))) << size;
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string damaged = dump;
    damaged[random() % dump.size()] = static_cast<char>(random());
    reads(damaged);
  }
}

TEST_F(Replay, AHeapTooLargeToCompressGetsWideReferences) {
  const auto build = [&](uint64_t limit) {
    replay::DumpInput input(Save(SmallDump()), nullptr);
    return replay::JavaWorkload(replay::ReadHprof(input), false, limit);
  };
  const auto wide = build(1);
  EXPECT_GT(wide->bytes(), build(1 << 20)->bytes());
  replay::ReplayHeap heap(*wide, {.struct_size = sizeof(gco_heap_options),
                                  .flags = GCO_HEAP_ALWAYS_OFFLOAD,
                                  .socket_dir = daemon_->socket_dir().c_str(),
                                  .stall_ms = 20'000});
  const gco_report report = heap.Collect();
  EXPECT_EQ(report.engine, GCO_ENGINE_CPU);
  EXPECT_EQ(report.marked_objects, 3);
}

TEST_F(Replay, BuildsEveryShapeInBothKindsOfSpace) {
  for (const std::string& shape : replay::kShapeNames) {
    for (const char* space : {"typed", "blocks"}) {
      const json result = Succeed({"--shape", shape, "--objects", "65535", "--space", space});
      EXPECT_EQ(result["live_objects"], 65535);
      EXPECT_TRUE(shape == "graph" || result["depth"] == (shape[0] == 'l' ? 65535 : 16)) << result;
    }
  }
}

TEST_F(Replay, ClosuresOfDifferentProcessesShareABatch) {
  const json result = Succeed({"--shape", "graph", "--objects", "1000000", "--processes", "3"});
  ASSERT_EQ(result["cycles"].size(), 9);
  EXPECT_TRUE(std::ranges::any_of(result["cycles"],
                                  [](const json& cycle) { return cycle["batch_size"] > 1; }));
}

TEST_F(Replay, ADirtyHeapStaysOnTheEmulatedDevice) {
  daemon_.emplace(std::vector<std::string>{"--engine", "cuda"}, EmulatedDaemon());
  const json cycles =
      Succeed({"--shape", "tree", "--objects", "100000", "--dirty", "5"}, "cuda")["cycles"];
  EXPECT_LT(cycles[2]["uploaded_bytes"].get<int>(), cycles[0]["uploaded_bytes"].get<int>() / 10);
}

TEST_F(Replay, KillingTheDaemonChangesNoResult) {
  Process replay({Program("gcoffload"), "replay", "--shape", "graph", "--objects", "200000",
                  "--verify", "--cycles", "30", "--processes", "2"},
                 {daemon_->environment()});
  ASSERT_TRUE(Eventually([&] { return replay.out().find("Cycle 2") != std::string::npos; }));
  daemon_->Kill();
  const Outcome outcome = replay.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              testing::AllOf(HasSubstr("200000 live, engine cpu"),
                             HasSubstr("200000 live, engine local"), HasSubstr("bit for bit")));
}

}  // namespace
}  // namespace gcoffload::test
