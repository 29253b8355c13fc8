// How the agent is loaded, and when it stands aside.
#include <sys/stat.h>

#include "shm/descriptor.h"
#include "shm/pages.h"
#include "tests/client/bindings/hotspot/java_fixture.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

Command SmallMap(const Command& flags = kG1Full.flags) {
  return Java(flags + Command{"Heaps", "map", "4", "3"});
}

// On a copy of the JDK, whose $libjvm the shell command has changed.
Command SmallMapWithChangedLibjvm(const TempDir& folder, const std::string& change) {
  const std::string copy = folder.path() / "jdk";
  const std::string script = R"(
    rm -rf "$1"; mkdir "$1"; cp -rs "$0/bin" "$0/lib" "$0/conf" "$1"; cd "$1"
    libjvm=lib/server/libjvm.so
    for file in bin/java lib/libjli.so $libjvm; do cp --remove-destination "$0/$file" $file; done
  )";
  const Outcome outcome = RunProgram({"sh", "-ec", script + change, JdkHome(), copy}, {"LC_ALL=C"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  Command command = SmallMap();
  command[0] = copy + "/bin/java";
  return command;
}

class JavaAgent : public Exec {
 protected:
  void ExpectDeclined(const Command& command, const std::string& why) {
    Running run = Start(command);
    const Outcome outcome = run.process->Wait();
    EXPECT_EQ(outcome.out, "built\n");
    EXPECT_THAT(outcome.err,
                testing::StartsWith("gcoffload: HotSpot marks by itself: " + why + "\n"));
    EXPECT_EQ(run.report()["declined_jvms"], 1);
    EXPECT_EQ(run.report()["collections"], 0);
  }

  // The folder in /proc of `Breathing hold`, once that sleeps.
  static std::filesystem::path Await(Running& run) {
    EXPECT_TRUE(Eventually([&] { return run.process->err().ends_with('\n'); }));
    return "/proc/" + std::to_string(std::stoi(run.process->err()));
  }
};

TEST_F(JavaAgent, LoadsFromJavaToolOptions) {
  const Outcome outcome =
      RunProgram(SmallMap(), {std::string("JAVA_TOOL_OPTIONS=") + kAgent, "GCOFFLOAD_ALWAYS=1",
                              kPatient, daemon_->environment()});
  EXPECT_EQ(outcome.out, "built\n") << outcome.err;
  const Outcome history =
      RunProgram({Program("gcoffload"), "history", "--json"}, {daemon_->environment()});
  EXPECT_THAT(history.out, HasSubstr("\"java\""));
}

TEST_F(JavaAgent, ReachesAToolThatAScriptStartsAndSaysNothing) {
  Running run = Start({"sh", "-c", "\"$0\" -J-XX:+UseG1GC -J-XX:MetaspaceSize=1m -cp \"$1\" Heaps",
                       JdkHome() / "bin/javap", GCOFFLOAD_CLASS_PATH});
  const Outcome outcome = run.process->Wait();
  EXPECT_THAT(outcome.out, HasSubstr("public final class Heaps"));
  EXPECT_EQ(outcome.err, "");
  EXPECT_GT(run.report()["collections"], 0) << run.report();
}

TEST_F(JavaAgent, IsLoadedOnceThoughNamedTwice) {
  Running run = Start(SmallMap(kG1Full.flags + Command{kAgent}));
  const json report = run.ExpectNativeOutput();
  EXPECT_EQ(report["cycles"], (json{{"g1_full", {{"collections", 3}, {"offloaded", 3}}}}));
  EXPECT_GT(report["mark_ms"], 0);
  EXPECT_GT(report["pause_ms"], report["mark_ms"]);
}

TEST_F(JavaAgent, RefusesOptions) {
  const Outcome outcome = RunProgram(SmallMap({kAgent + std::string("=verbose")}));
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("the agent takes no options, but was given \"verbose\""));
}

TEST_F(JavaAgent, DeclinesOtherCollectorsAndFlags) {
  const std::string served = " is not served; G1, Shenandoah and Parallel are";
  ExpectDeclined(SmallMap({"-XX:+UseZGC"}), "ZGC" + served);
  ExpectDeclined(SmallMap({"-XX:+UseSerialGC"}), "the Serial collector" + served);
  ExpectDeclined(SmallMap({"-XX:+UseShenandoahGC", "-XX:ShenandoahGCMode=passive"}),
                 "-XX:ShenandoahGCMode=passive is not served");
  const TempDir folder;
  ExpectDeclined(SmallMap({"-XX:+UseG1GC", "-XX:AllocateHeapAt=" + folder.path().string()}),
                 "-XX:AllocateHeapAt is not served");
}

TEST_F(JavaAgent, LetsAJvmWriteAClassDataArchiveHoweverThatIsAskedFor) {
  const TempDir folder;
  const std::string flag = "-XX:ArchiveClassesAtExit=" + (folder.path() / "archive").string();
  const std::string options = folder.path() / "options";
  WriteFile(options, flag);
  const Command java = {JdkHome() / "bin/java", "-XX:+UseG1GC"};
  for (const Command& command :
       {java + Command{flag, "-version"},
        java + Command{"-XX:VMOptionsFile=" + options, "-version"},
        Command{"env", "JAVA_TOOL_OPTIONS=" + flag} + java + Command{"-version"}}) {
    const Outcome outcome = Start(command).process->Wait();
    EXPECT_EQ(outcome.status, 0) << outcome.out;
    EXPECT_THAT(outcome.err, testing::Not(HasSubstr("gcoffload: ")));
    EXPECT_TRUE(remove(folder.path() / "archive"));
  }
}

TEST_F(JavaAgent, TakesNoArgumentOfTheProgramsForAnOption) {
  ExpectServed(Start(SmallMap() + Command{"--note=-Xshare:dump"}).ExpectNativeOutput(), kG1Full, 3);
}

TEST_F(JavaAgent, DeclinesWorkersThatCannotHoldSafepointsOff) {
  if (JdkFeature() != 17) GTEST_SKIP() << "only JDK 17 has the flag";
  ExpectDeclined(SmallMap({"-XX:+UseShenandoahGC", "-XX:+UnlockExperimentalVMOptions",
                           "-XX:-ShenandoahSuspendibleWorkers"}),
                 "-XX:-ShenandoahSuspendibleWorkers is not served");
}

TEST_F(JavaAgent, FailsDoctorIfItsTrialIsMarkedWrongly) {
  const Outcome outcome =
      RunProgram({Program("gcoffload"), "doctor"},
                 WithFault("lose-arrays") + Command{daemon_->environment(), kPatient});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("was marked wrongly in a trial"));
}

TEST_F(JavaAgent, DeclinesAnUnknownRelease) {
  const TempDir folder;
  ExpectDeclined(SmallMapWithChangedLibjvm(folder, R"sh(
    at=$(nm $libjvm | sed -n 's/ . _ZN19Abstract_VM_Version17_vm_major_versionE$//p')
    offset=$(objdump -DF --start-address=0x$at --stop-address=$((0x$at + 1)) $libjvm |
             sed -n 's/.*File Offset: \(0x[0-9a-f]*\).*/\1/p' | head -1)
    printf '\143' | dd of=$libjvm bs=1 seek=$((offset)) conv=notrunc)sh"),
                 "JDK 99 is not one of those served: 17 21 25");
}

TEST_F(JavaAgent, DeclinesAJvmThatLacksSymbols) {
  const TempDir folder;
  ExpectDeclined(SmallMapWithChangedLibjvm(folder, "objcopy --strip-all $libjvm"),
                 "libjvm.so has been stripped of its symbol table");

  // This one is missed only in the first cycle, with the roots already set aside.
  const std::string symbol = "_ZN22G1RegionMarkStatsCache9evict_allEv";
  Running run =
      Start(SmallMapWithChangedLibjvm(folder, "objcopy --strip-symbol=" + symbol + " $libjvm"));
  const Outcome outcome = run.process->Wait();
  EXPECT_EQ(outcome.out, "built\n");
  EXPECT_EQ(outcome.err,
            "gcoffload: HotSpot marks by itself: libjvm.so lacks the symbol " + symbol + "\n");
  EXPECT_EQ(run.report()["fallbacks"], (json{{"unknown_layout", 3}}));
}

TEST_F(JavaAgent, SetsOffNoCheckThatHotSpotMakesWhileItMarks) {
  const json report = Start(SmallMap({"-XX:+UseG1GC", "-XX:+VerifyDuringGC"})).ExpectNativeOutput();
  EXPECT_EQ(report["offloaded"], JdkFeature() == 17 ? 0 : 3);
}

TEST_F(JavaAgent, LeavesSmallHeapsToHotSpot) {
  EXPECT_EQ(Start(SmallMap(), false, {kByDefault}).ExpectNativeOutput()["fallbacks"],
            (json{{"small_heap", 3}}));
}

TEST_F(JavaAgent, TimesHotSpotBeforeItOffloads) {
  const Command command = Java(kG1Full.flags + Command{"-Xms256m", "Heaps", "map", "30", "1"});
  EXPECT_EQ(Start(command, false, {kByDefault}).ExpectNativeOutput()["fallbacks"],
            (json{{"backed_off", 1}}));
}

TEST_F(JavaAgent, BacksOffFromADaemonThatIsSlower) {
  const Command command = Java(kG1Full.flags + Command{"-Xms512m", "Heaps", "graph", "60", "7"});
  Running run = Start(command, false, WithFault("slow") + Command{kByDefault});
  EXPECT_EQ(run.process->Wait().status, 0);
  EXPECT_EQ(run.report()["offloaded"], 1) << run.report();
  EXPECT_EQ(run.report()["fallbacks"], (json{{"backed_off", 7}}));
}

TEST_F(JavaAgent, NeedsNoDaemon) {
  daemon_->Kill();
  EXPECT_EQ(Start(SmallMap()).ExpectNativeOutput()["fallbacks"], (json{{"no_daemon", 3}}));
}

TEST_F(JavaAgent, RespectsALimitOnFileSize) {
  const Command limited = Command{"sh", "-c", "ulimit -f 10000; exec \"$@\"", "sh"} + SmallMap();
  EXPECT_EQ(Start(limited).ExpectNativeOutput()["fallbacks"], (json{{"file_size_limit", 3}}));
}

TEST_F(JavaAgent, TouchesNoneOfALargeInitialHeap) {
  const auto resident = [&](const std::string& setting) {
    Running run = Start(Java({"-XX:+UseG1GC", "-Xms2g", "-Xmx2g", "-version"}), false, {setting});
    EXPECT_EQ(run.process->Wait().status, 0);
    return run.report()["peak_resident_bytes"].get<int64_t>();
  };
  EXPECT_LT(resident(kByDefault), resident("GCOFFLOAD_DISABLE=1") + (20 << 20));
}

// That would add a quarter to the run time of `java -version`.
TEST_F(JavaAgent, DoesNotGrowTheTableOfDescriptors) {
  const auto table_size = [&](const std::string& setting) {
    Running run = Start(Java(kG1Full.flags + Command{"Breathing", "hold"}), false, {setting});
    const std::string status = ReadFile(Await(run) / "status");
    return std::stoi(status.substr(status.find("FDSize:") + strlen("FDSize:")));
  };
  EXPECT_EQ(table_size(kByDefault), table_size("GCOFFLOAD_DISABLE=1"));
}

TEST_F(JavaAgent, GivesBackTheMemoryOfAHeapThatShrinks) {
  Running run = Start(Java(kG1Full.flags + Command{"-Xms16m", "Breathing", "hold"}));
  std::filesystem::path heap;
  for (const auto& file : std::filesystem::directory_iterator(Await(run) / "fd")) {
    std::error_code closed;
    if (read_symlink(file, closed).string().starts_with("/memfd:java-heap")) heap = file;
  }
  EXPECT_TRUE(Eventually([&] {
    struct stat status {};
    return stat(heap.c_str(), &status) == 0 && status.st_blocks * 512 < 48 << 20;
  }));
}

TEST_F(JavaAgent, GivesHugePagesToWhatIsResident) {
  const Descriptor file(memfd_create("probe", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), 2 << 20), 0);
  if (!MakeHugePage(Pages::Map(2 << 20, MAP_SHARED, file.get()).get())) {
    GTEST_SKIP() << "this host has no huge pages for shared memory";
  }
  Running run = Start(Java(kG1Full.flags + Command{"-Xms512m", "Breathing", "hold"}));
  const std::filesystem::path memory = Await(run) / "smaps_rollup";
  EXPECT_TRUE(Eventually([&] {
    const std::string text = ReadFile(memory);
    return std::stoi(text.substr(text.find(':', text.find("ShmemPmdMapped")) + 1)) > 64 << 10;
  }));
}

TEST_F(JavaAgent, CanBeCompared) {
  const Outcome outcome = RunProgram(
      Command{Program("gcoffload"), "compare", "--json", "--runs", "1", "--"} + SmallMap(),
      {daemon_->environment(), "GCOFFLOAD_ALWAYS=1", kPatient});
  const json result = json::parse(outcome.out);
  EXPECT_EQ(result["same_output"], true);
  EXPECT_EQ(result["native"]["collections"], 3);
  EXPECT_EQ(result["native"]["offloaded"], 0);
  EXPECT_GT(result["native"]["mark_ms"], 0);
  EXPECT_EQ(result["offloaded"]["offloaded"], 3);
}

}  // namespace
}  // namespace gcoffload::test
