// Anything that can collect a test heap, and a way to play the heap's script on it and compare what
// two of them made of it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "shm/status.h"
#include "tests/support/test_heap.h"

namespace gcoffload::test {

// Calls come in a VM's order: Load, then for each cycle Prepare, closures and Release. When a step
// arrives, its writes have been made to the test heap's own bytes.
class Collector {
 public:
  virtual ~Collector() = default;

  // `heap` stays valid until Unload. An invalid description fails here or in Prepare.
  virtual Status Load(const TestHeap& heap) = 0;
  virtual Status Prepare(const Step& step) = 0;
  virtual Status Closure(const Step& step, std::vector<format::Item>& deferred) = 0;
  virtual Status PostClosure(uint32_t strengths, std::vector<format::Item>& dead) = 0;
  // Objects have format::kWholeObject.
  virtual Status FindSlots(const Step& step, std::vector<VmAddress>& found) = 0;
  // A bitmap for each space.
  virtual std::vector<const uint64_t*> Marks() = 0;
  // Counts the objects that the cycle's closures marked. Fails if the wrong engine ran them.
  virtual Status Release(uint64_t& marked_objects) = 0;
  virtual void Unload() = 0;
};

std::unique_ptr<Collector> MakeReferenceCollector();

struct StepResult {
  std::vector<VmAddress> marked;    // in order
  std::vector<format::Item> items;  // sorted; a near miss's `value` is checked, then zeroed
  std::vector<VmAddress> slots;
};

struct Trace {
  Status status;                         // of the step that failed, which ends the trace
  std::vector<StepResult> steps;         // one for each step of the script
  std::vector<uint64_t> marked_objects;  // one for each cycle
};

// Leaves the heap's bytes as it found them.
Trace Play(TestHeap& heap, Collector& collector);

// Empty if they agree, else the first difference in words.
std::string Difference(const StepResult& expected, const StepResult& actual);
std::string Difference(const Trace& expected, const Trace& actual);

std::string Hex(VmAddress address);

}  // namespace gcoffload::test
