// The config file, and --check.
#include <gmock/gmock.h>

#include <regex>
#include <sstream>

#include "tests/support/process.h"

namespace gcoffload::test {
namespace {

using testing::HasSubstr;

class Config : public testing::Test {
 protected:
  Outcome Check(const std::string& text, std::vector<std::string> flags = {}) {
    WriteFile(file_, text);
    flags.insert(flags.begin(), {Program("gcoffloadd"), "--config", file_, "--check"});
    return RunProgram(flags, {"GCOFFLOAD_SOCKET_DIR=" + dir_, "CUDA_VISIBLE_DEVICES="});
  }

  TempDir scratch_;
  const std::string dir_ = scratch_.path();
  const std::string file_ = dir_ + "/my.conf";
};

TEST_F(Config, ReadsAFileAsPeopleTypeIt) {
  const Outcome outcome = Check(
      "\xef\xbb\xbf# mine\r\n\r\n  threads=010  # ten\r\nengine = \"CPU\"\r\n; more\r\n"
      "max_heap = 512 MB\r\ndevice-memory\t= 1.5GiB\r\nbatch-delay = 2 ms");
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(outcome.out,
            "engine = cpu\nthreads = 10\ndevice-memory = 1610612736\nbatch-delay = 2000us\n"
            "max-heap = 512000000\n");
}

TEST_F(Config, ReadsEachValueRightlyAndPrintsWhatReadsBackTheSame) {
  const std::string dir = "socket-dir = " + dir_;
  const auto quoted = [&](const std::string& name) {
    return "socket-dir = \"" + dir_ + name + '"';
  };
  const std::pair<std::string, std::string> cases[] = {
      {"# c\rthreads = 1\r", "threads = 1"},
      {"Threads\u00a0=\u00a03", "threads = 3"},
      {"threads = 3#three", "threads = 3"},
      {"\"threads\" = [3]", "threads = 3"},
      {"max-roots = 2^28", "max-roots = 268435456"},
      {"max-heap = 1e9", "max-heap = 1000000000"},
      {"max-heap = 2Gi", "max-heap = 2147483648"},
      {"device-memory = 0.9", "device-memory = 0.9"},
      {"device-memory = 75 %", "device-memory = 0.75"},
      {"device-memory = 100%", "device-memory = 1.0"},
      {"device-memory = 1KiB", "device-memory = 1024B"},
      {"devices = [0, 2]", "devices = 0,2"},
      {"gpu-tuning = pin=0,long_steps=8", "gpu-tuning = pin=0,long_steps=8"},
      {"batch-delay = 0", "batch-delay = 0us"},
      {"metrics = OFF", "metrics = off"},
      {"metrics = localhost:0 # any port", "metrics = localhost:0"},
      {"metrics = 127.0.0.1: 0, localhost:0", "metrics = 127.0.0.1:0,localhost:0"},
      {"admin-group = none", "admin-group = none"},
      {dir + "/a#b", dir + "/a#b"},
      {dir + "/a#b #c", dir + "/a#b"},
      {dir + "/a b$c#d", dir + "/a b$c#d"},
      {dir + "/a,b  c", dir + "/a,b  c"},
      {"socket-dir = '" + dir_ + "/a # b' # c", quoted("/a # b")}};
  for (const auto& [text, printed] : cases) {
    EXPECT_EQ(Check(text).out, printed + "\n") << text;
    EXPECT_EQ(Check(printed).out, printed + "\n") << text;
  }
}

TEST_F(Config, ReadsTheShippedFileWithEveryExampleInIt) {
  std::string text = ReadFile(GCOFFLOAD_SOURCE_DIR "/deploy/gcoffloadd.conf");
  text = std::regex_replace(text, std::regex("# ([a-z-]+ = )"), "$1");
  // The group and the port are this host's business.
  const Outcome outcome = Check(text, {"--admin-group", "none", "--metrics", "off"});
  EXPECT_EQ(outcome.out,
            "admin-group = none\nengine = auto\nthreads = 8\nmetrics = off\n"
            "device-memory = 17179869184\n")
      << outcome.err;
}

TEST_F(Config, AcceptsEveryDefaultAsTheManualPrintsIt) {
  std::istringstream manual(ReadFile(GCOFFLOAD_SOURCE_DIR "/docs/configuration.md"));
  std::string defaults;
  for (std::string line; std::getline(manual, line);) {
    std::istringstream row(line);
    std::string cells[3];
    for (std::string& cell : cells) std::getline(row, cell, '|');
    if (line.starts_with("| `")) defaults += cells[1] + "=" + cells[2] + "\n";
  }
  std::erase(defaults, '`');
  const Outcome outcome = Check(defaults);
  EXPECT_EQ(outcome.err, "");
  std::istringstream help(RunProgram({Program("gcoffloadd"), "--help"}).out);
  for (std::string flag; help >> flag;) {
    if (!flag.starts_with("--") || flag == "--config" || flag == "--check" || flag == "--version")
      continue;
    EXPECT_THAT(outcome.out, HasSubstr(flag.substr(2) + " = ")) << "the manual lacks " << flag;
  }
}

TEST_F(Config, NamesTheFileAndLineOfWhatIsWrongOrAmbiguous) {
  const std::string quote_it = "put this path in straight quotes";
  const std::pair<std::string, std::string> cases[] = {
      {"treads = 3", "unknown key treads"},
      {"history = 3", "history is set twice"},
      {"threads: 2", "expected key = value"},
      {"[limits]", "expected key = value"},
      {"threads = # none", "threads has no value"},
      {"threads = 0", "threads: 0 is not a whole number from 1 to 256"},
      {"engine = gpu", "engine: gpu not in"},
      {"engine = \"cpu", "a quote is not closed"},
      {"engine = 'cpu' or 'auto'", "text follows a closing quote"},
      {"max-heap = 1,5 GiB", "max-heap: 1,5 GiB is not an amount"},
      {"max-heap = 0.5", "max-heap: 0.5 needs a unit"},
      {"device-memory = 16", "device-memory: 16 could be a share or a size"},
      {"device-memory = 120%", "device-memory: 120% is not"},
      {"devices = 1,1", "devices: 1,1 has a number twice"},
      {"batch-delay = 5", "batch-delay: 5 is not an amount"},
      {"metrics = ::1:9464", "metrics: ::1:9464 is not"},
      {"metrics = http://localhost:9464", "metrics: http://localhost:9464 is not"},
      {"metrics = 127.0.0.1:94640", "metrics: 127.0.0.1:94640 is not"},
      {"socket-dir", "expected key = value"},
      {"x", "expected key = value"},
      {"limits.threads = 3", "unknown key limits.threads"},
      {"socket-dir = /tmp/a\u00a0b", "the path has a no-break space"},
      {"threads = 3,", "threads: 3, is not"},
      {"threads = [1, 2]", "threads: 1,2 is not"},
      {"devices = [0,", "devices: [0, is not"},
      {"device-memory = nine tenths", "device-memory: nine tenths is not"},
      {"socket-dir = \"/tmp/a\\\"b\"", "text follows a closing quote"},
      {"socket-dir = ~/gco", quote_it + " if all of it is meant; ~ and $ are not expanded"},
      {"socket-dir = /run/$USER", quote_it},
      {"socket-dir = /tmp/a ; mine", quote_it},
      {"socket-dir = /tmp/a#my own", quote_it},
      {"socket-dir = /tmp/a# mine", quote_it},
      {"socket-dir = /tmp/a,", quote_it},
      {"socket-dir = [/tmp/a]", quote_it},
      {"socket-dir = \u201c/tmp/a\u201d", quote_it},
      {"thr\x1b[2Jeads = 1", "unknown key thr\\x1b[2Jeads"},
      {std::string("\xff\xfet\0h\0", 6), "the file is not UTF-8"}};
  for (const auto& [text, complaint] : cases) {
    const Outcome outcome = Check("history = 2\r\n" + text);
    EXPECT_EQ(outcome.status, 2) << text;
    EXPECT_THAT(outcome.err, HasSubstr(file_ + ", line 2: " + complaint));
  }
  EXPECT_THAT(RunProgram({Program("gcoffloadd"), "--config", dir_}).err,
              HasSubstr("Is a directory"));
}

TEST_F(Config, FlagsWin) {
  EXPECT_EQ(Check("threads = 2", {"--threads", "3"}).out, "threads = 3\n");
}

TEST_F(Config, TheCheckFailsWhereTheDaemonWouldNotStart) {
  const std::string taken = FreeAddress();
  const DaemonProcess other({"--engine", "cpu", "--metrics", taken});
  const std::pair<std::string, std::string> cases[] = {
      {"admin-group = no-such-group", "admin-group: there is no group"},
      {"socket-dir = " + file_ + "/run", "socket-dir: " + file_ + " is not a directory"},
      {"socket-dir = " + dir_ + "/" + std::string(100, 'a'),
       "socket-dir: a socket's path can have"},
      {"metrics = " + taken, "metrics: cannot listen on " + taken + ": Address already in use"},
      {"metrics = 203.0.113.1:9464", "metrics: cannot listen on 203.0.113.1:9464: Cannot assign"},
      {"engine = cuda", "engine: --engine cuda needs a GPU"}};
  for (const auto& [text, complaint] : cases) {
    const Outcome checked = Check(text);
    ASSERT_EQ(checked.status, 1) << text;
    EXPECT_THAT(checked.err, HasSubstr(file_ + ", line 1: " + complaint));
    EXPECT_EQ(RunProgram({Program("gcoffloadd"), "--config", file_},
                         {"GCOFFLOAD_SOCKET_DIR=" + dir_, "CUDA_VISIBLE_DEVICES="})
                  .status,
              1)
        << text;
  }
  // The daemon that is to be restarted may have the port.
  EXPECT_EQ(Check("metrics = " + taken, {"--socket-dir", other.socket_dir()}).status, 0);
}

TEST_F(Config, TheDaemonStartsWithTheDefaultsThatAreWords) {
  WriteFile(file_, "metrics = off\nadmin-group = none\nengine = cpu\n");
  EXPECT_TRUE(DaemonProcess({"--config", file_}).process().Running());
}

TEST_F(Config, ServesMetricsOnAnIpv6Address) {
  if (ReadFile("/proc/net/if_inet6").find(" lo\n") == std::string::npos) GTEST_SKIP() << "no IPv6";
  const std::string ipv4 = FreeAddress();
  const std::string address = "[::1]" + ipv4.substr(ipv4.find(':'));
  EXPECT_EQ(Check("metrics = " + address).out, "metrics = " + address + "\n");
  const DaemonProcess daemon({"--engine", "cpu", "--config", file_});
  EXPECT_THAT(HttpGet(address + "/metrics").out, HasSubstr("gcoffload_tenants 0"));
}

}  // namespace
}  // namespace gcoffload::test
