// Runs Java programs under `gcoffload exec`. GCOFFLOAD_JDK names the JDK; the default is Debian's.
#pragma once

#include "tests/client/bindings/common/exec_fixture.h"

namespace gcoffload::test {

struct Kind {
  const char* name;  // as in the report
  Command flags;
  Command verifiers;  // HotSpot's own
};

// In each, System.gc() runs one cycle of that kind.
inline const Kind kG1Full{
    "g1_full", {"-XX:+UseG1GC"}, {"-XX:+VerifyAfterGC", "-XX:VerifyGCType=full"}};
// It marks only old objects.
inline const Kind kG1Concurrent{
    "g1_concurrent",
    {"-XX:+UseG1GC", "-XX:+ExplicitGCInvokesConcurrent", "-XX:+AlwaysTenure"},
    {"-XX:+VerifyAfterGC", "-XX:VerifyGCType=remark", "-XX:VerifyGCType=cleanup"}};
// Its verifier checks each region's live bytes too.
inline const Kind kShenandoah{
    "shenandoah_concurrent", {"-XX:+UseShenandoahGC"}, {"-XX:+ShenandoahVerify"}};
inline const Kind kParallel{"parallel_full", {"-XX:+UseParallelGC"}, {"-XX:+VerifyAfterGC"}};

inline constexpr char kAgent[] = "-agentpath:" GCOFFLOAD_BINARY_DIR "/lib/libgcoffload-hotspot.so";

inline std::filesystem::path JdkHome() {
  const char* const home = std::getenv("GCOFFLOAD_JDK");
  const std::filesystem::path java =
      home != nullptr ? home + std::string("/bin/java") : GCOFFLOAD_JAVA;
  return canonical(java).parent_path().parent_path();
}

inline int JdkFeature() {
  const std::string release = ReadFile(JdkHome() / "release");
  return std::stoi(release.substr(release.find("JAVA_VERSION=\"") + strlen("JAVA_VERSION=\"")));
}

inline Command Java(const Command& arguments) {
  return Command{JdkHome() / "bin/java",
                 "-XX:+UnlockDiagnosticVMOptions",
                 "-Xmx512m",
                 "-Xlog:disable",  // warnings have a time stamp, and would go to standard output
                 "-Xlog:all=warning:stderr",
                 std::string("-XX:ErrorFile=") + GCOFFLOAD_BINARY_DIR "/tests/hs_err_%p.log",
                 "-cp",
                 GCOFFLOAD_CLASS_PATH} +
         arguments;
}

// The environment for one of those in faults.cc.
inline Command WithFault(const std::string& fault) {
  return {"LD_PRELOAD=" + TestProgram("libhotspot_faults.so"), "FAULT=" + fault};
}

inline int Offloaded(const json& report, const Kind& kind) {
  return report.value(json::json_pointer("/cycles/" + std::string(kind.name) + "/offloaded"), 0);
}

// A concurrent cycle may be given up, or have nothing old to mark. No other escapes the daemon.
inline void ExpectServed(const json& report, const Kind& kind, int at_least) {
  EXPECT_GE(Offloaded(report, kind), at_least) << report;
  EXPECT_EQ(report["collections"].get<int>() - report["fallbacks"].value("interrupted", 0) -
                report["fallbacks"].value("small_heap", 0),
            report["offloaded"])
      << report;
  if (report.contains("lost_marks")) {
    EXPECT_GE(report["verified"], at_least) << report;
    EXPECT_EQ(report["lost_marks"], 0);
    EXPECT_EQ(report["wrong_counts"], 0) << report;
    EXPECT_EQ(report.value("missed_slots", 0), 0) << report;
  }
}

}  // namespace gcoffload::test
