// A heap between cycles: its spaces, its object model, and its way to the daemon.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/lib/memory/object_model.h"
#include "client/lib/memory/space.h"
#include "client/lib/session/session.h"

// The C API's handle.
struct gco_space : gcoffload::client::Space {
  gco_heap* heap = nullptr;
};

namespace gcoffload::client {

class Heap {
 public:
  // `options` has its defaults filled in.
  explicit Heap(const gco_heap_options& options);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  const gco_heap_options& options() const { return options_; }
  ObjectModel& model() { return model_; }
  const ObjectModel& model() const { return model_; }
  std::span<const std::unique_ptr<gco_space>> spaces() const { return spaces_; }
  const gco_space* FindSpace(VmAddress address) const;
  uint64_t committed_bytes() const;
  // Lasts until the heap changes.
  HeapImage Image();

  // Grows with every change to the image, but for bounds, which the VM writes by itself.
  uint64_t revision() const;
  bool ChangedSince(uint64_t revision) const;

  // Appends what cards and the kernel say was written since the last call. Unless the kernel is to
  // `watch` from now on, it is not asked, and all counts as written. False when out of memory.
  [[nodiscard]] bool TakeWrites(bool watch, PageVector<AddressRange>& written);
  void StopWatching();

  Status CreateSpace(const gco_space_desc& desc, gco_space*& created);
  void DestroySpace(gco_space* space);

  // Held to change the mappings, which a fork() in another thread does too.
  std::mutex& memory_mutex() { return memory_mutex_; }
  bool shared() const { return shared_.load(std::memory_order_acquire); }
  Status Unshare();
  Status Share();

  Status Maintain();
  gco_fallback absence() const {
    return session_ && !session_abandoned_ ? GCO_FALLBACK_NONE : absence_;
  }
  Account& account() { return account_; }
  Status TellAccount();

  // The session with all spaces attached; or null, with the reason in `fallback` and `why`.
  Session* ReadySession(gco_fallback& fallback, Status& why);
  // After a call of the session has failed. Abandons the session unless it is still good.
  gco_fallback NoteFailure(const Status& why);
  void AbandonSession(gco_fallback fallback, const Status& why);

 private:
  static void BeforeFork();
  static void AfterForkInParent();
  static void AfterForkInChild();

  Status UnshareLocked();
  Status Connect();
  Status AttachSpaces();
  void RecoverClosedDescriptors();
  void DropSession(gco_fallback fallback, const Status& why);

  std::atomic<Heap*> next_ = nullptr;  // of this process's heaps
  gco_heap_options options_;
  const std::string name_;
  const std::string socket_dir_;
  ObjectModel model_;
  std::vector<std::unique_ptr<gco_space>> spaces_;
  std::array<SpaceImage, format::kMaxSpaces> images_{};

  std::mutex memory_mutex_;
  std::atomic<bool> shared_ = true;

  Account account_;
  std::optional<Session> session_;
  // The session is abandoned, but a fork() in another thread kept it from being destroyed.
  bool session_abandoned_ = false;
  gco_fallback absence_ = GCO_FALLBACK_NO_DAEMON;
  Status why_absent_{Code::kUnavailable, "gco_heap_maintain has not been called"};
  Clock::time_point next_attempt_;
  Clock::duration back_off_{};
};

}  // namespace gcoffload::client
