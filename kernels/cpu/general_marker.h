// The model's visitor on a CPU worker: it handles every kind of object, one at a time.
#pragma once

#include "kernels/cpu/worker_state.h"
#include "kernels/cycle/engine.h"
#include "kernels/model/scan.h"

namespace gcoffload {

// Elements of a range that are scanned in one go.
inline constexpr uint64_t kRangePiece = 256;

class GeneralMarker {
 public:
  GeneralMarker(const Job& job, WorkerState& state)
      : heap_(job.model.view()), changes_(job.changes), strong_(job.strong), state_(state) {}

  const HeapView& heap() const { return heap_; }
  WorkerState& state() const { return state_; }

  // Slots scanned since the last call.
  uint64_t TakeEffort() { return std::exchange(effort_, 0); }

  // Halves the newest range until a piece is left, so that thieves find large parts.
  SlotRange TakeRangePiece();

  // Out of line, to keep the fast loops that fall back on them small.
  void Scan(VmAddress object);
  void ScanOutsideWindows(VmAddress object);  // and count it
  void ScanBlockClass(VmAddress object, uint32_t block_code);
  // For an object whose key's place in the worker's row cache holds no plain row of that key.
  void ScanRow(VmAddress object, uint64_t key, int32_t key_offset, CachedRow& cached);
  void Scan(const format::Root& root);
  void Scan(const SlotRange& range);
  void Count(const SpaceView& space, VmAddress object);
  void Follow(VmAddress address, bool conservative);

  void PutOff(const WeakSlot& slot) {
    if ((strong_ >> slot.strength & 1) != 0 || !state_.put_off.Push(slot)) Scan(slot);
  }
  // Those that have been put off, up to this many. That adds no work.
  void SettleWeak(size_t most);

  // The visitor of kernels/model/scan.h.
  void Slots(const SlotRange& range);
  void Claim(const Target& target, Origin origin);
  void Note(const format::Item& item);
  void Fail(const Fault& fault, Origin origin);

 private:
  void Scan(const WeakSlot& slot);
  void Cache(uint64_t key, int32_t key_offset, CachedRow& cached);

  const HeapView& heap_;
  MarkChanges& changes_;
  const uint32_t strong_;
  WorkerState& state_;
  uint64_t effort_ = 0;
};

}  // namespace gcoffload
