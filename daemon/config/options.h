// The daemon's configuration. docs/configuration.md describes each key.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/cuda/cuda_options.h"

namespace gcoffload::daemon {

struct Limits {
  uint32_t tenants_per_uid = 1024;
  uint32_t connections_per_uid = 2048;  // on each socket
  uint32_t segments = 128;
  uint64_t mapped_bytes_per_uid = uint64_t{48} << 40;
  uint64_t heap_bytes = uint64_t{1} << 40;
  uint64_t table_bytes = uint64_t{4} << 30;
  uint64_t roots = uint64_t{1} << 28;
  uint64_t items = uint64_t{1} << 26;
  uint32_t open_cycles = 256;
  std::chrono::microseconds cycle_time = std::chrono::minutes(10);
};

struct Options {
  std::string socket_dir;
  std::string admin_group;
  std::string engine = "auto";
  uint32_t threads = 1;
  std::string cpu_loop = "auto";
  cuda::CudaOptions cuda;
  std::chrono::microseconds restart_delay = std::chrono::seconds(30);
  Limits limits;
  uint32_t history = 1024;
  std::vector<std::string> metrics;  // each HOST:PORT to serve HTTP on
  std::string log_level = "info";
  std::string log_target = "stderr";

  // For each key that was given: "FILE, line N: KEY", or its flag.
  std::map<std::string, std::string> origins;
  // With --check: those keys and their values, as a config file.
  std::optional<std::string> to_check;

  // An error that says where the key was set.
  std::runtime_error Fault(const std::string& key, const std::string& why) const {
    return std::runtime_error((origins.contains(key) ? origins.at(key) : key) + ": " + why);
  }
};

// Reads the flags and any config file. Returns an exit code if the program is to end at once.
std::optional<int> ParseFlags(int argc, char** argv, Options& options);

}  // namespace gcoffload::daemon
