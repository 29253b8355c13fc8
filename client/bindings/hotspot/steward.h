// The agent's one thread. It does what no collection should wait for: sharing the heap again after
// a fork, copying it into huge pages, and telling the daemon of the cycles that HotSpot marked.
#pragma once

#include "client/bindings/common/policy.h"
#include "client/bindings/hotspot/described_heap.h"

namespace gcoffload::hotspot {

// Never destroyed: its thread goes on while the process exits.
class Steward {
 public:
  Steward(const Jvm& jvm, JavaHeap& heap, DescribedHeap& described);
  void Start();

  // The daemon has read the heap. Part of what that gained may be spent on huge pages.
  void NoteOffload(binding::Seconds gain);
  void AskForSharing() { sharing_asked_ = true; }

 private:
  void Work();
  bool CopyIntoHugePage();

  JavaHeap& heap_;
  DescribedHeap& described_;
  const bool has_huge_pages_natively_;
  std::atomic<bool> offloads_ = false;
  std::atomic<double> seconds_to_spend_ = 0;
  std::atomic<bool> sharing_asked_ = false;
};

// For a JVM that is not served: a thread that only shows that, and keeps the daemon told why.
void TellWhyNot(const binding::Settings& settings, bool is_sandboxed);

}  // namespace gcoffload::hotspot
