// Gets between HotSpot's marking loop and the log that the mutators' barrier keeps.
//
// HotSpot scans a long array by itself, in a way that ScanTable cannot divert, and marks each of
// its elements. So the agent must have such an array before HotSpot does. One that a running method
// is working through arrives by the log.
#pragma once

#include <array>
#include <span>

#include "client/bindings/hotspot/jvm/libjvm.h"

namespace gcoffload::hotspot {

// Elements. HotSpot marks this many in about the time of a round with the daemon.
inline constexpr uint32_t kLongArray = 32768;

// Offers each batch of the log to its thread's ScanListener. A JVM has one at most.
class LogHook {
 public:
  LogHook(const Libjvm& libjvm, const std::string& reader_class);
  void Install();

 private:
  const Libjvm& libjvm_;
  Address* slot_;
};

// Counts what the mutators add to the log, which nobody reads while the daemon works.
class LogMeter {
 public:
  // The log's class, and the flag that gives the entries in each of its buffers.
  LogMeter(const Libjvm& libjvm, const std::string& log_class, const std::string& size_flag);
  void Install();

  // Since the JVM started.
  static uint64_t Bytes();

 private:
  const Libjvm& libjvm_;
  Address* slot_;
  Address size_flag_;
};

// A copy of the closure with which one worker reads the log.
class LogReader {
 public:
  explicit LogReader(Address original);

  // Marks the entries, and puts them on the worker's queue.
  void Read(std::span<Address> entries);

 private:
  std::array<Address, 16> words_;  // twice the largest
};

}  // namespace gcoffload::hotspot
