// One life as a tenant of the daemon: two connections, the tables and exchange segments, and the
// calls of a cycle. Destroying it abandons all of them, so nothing that the daemon does later can
// reach the VM. Only Open calls malloc.
#pragma once

#include <gcoffload.h>

#include <array>

#include "client/lib/cycle/cycle_input.h"
#include "client/lib/session/account.h"
#include "client/lib/session/grpc_connection.h"
#include "client/lib/session/session_timings.h"
#include "client/lib/session/tables_segment.h"
#include "gcoffload/v1/collector.pb-c.h"
#include "kernels/model/slot_search.h"
#include "shm/fallback_names.h"
#include "shm/hand_over.h"
#include "shm/heap_image.h"

namespace gcoffload::client {

inline constexpr uint32_t kFallbackCount = std::size(kFallbackNames);
using FallbackCounts = std::array<uint64_t, kFallbackCount>;

struct HeapSegment {
  uint32_t number;
  const Descriptor* descriptor;
};

// When a concurrent cycle must be over.
struct Due {
  Deadline at;
  uint32_t expected_ms;
};

class Session final : private GrpcConnection::Patience {
 public:
  explicit Session(Clock::duration stall) : stall_(stall) {}

  Status Open(const char* socket_dir, const char* name);
  bool Alive() const { return hand_over_.Alive() && connection_.Intact(); }

  bool Attached(uint32_t segment) const;
  // Attaches those that the daemon lacks, and detaches all others.
  Status SetSegments(std::span<const HeapSegment> segments);

  // Between cycles.
  Status Tell(Account& account);

  struct Start {
    const HeapImage& image;
    std::span<const AddressRange> writes;
    uint64_t epoch;
    uint64_t writes_since_epoch;
    Account& account;
    Clock::duration budget;
    std::optional<Due> due;
  };
  Status Prepare(const Start& start);
  // Whether the daemon has said that it can use the writes that Prepare names.
  bool keeps_copies() const { return keeps_copies_; }
  // For the next call that has input.
  Status Redescribe(const HeapImage& image);
  Status PreClosure(CycleInput& input);

  // These change neither the image's marks nor anything else that a fallback needs. Only
  // EndClosure waits.
  Status StartClosure(CycleInput& input, uint32_t strong, bool list_pending, bool in_background);
  bool IsAtWork();
  void Cancel() const { exchange_.SetCancel(true); }
  Status EndClosure(PageVector<format::Item>& list, uint64_t& marked_objects);
  // Readable when there is news of the closure.
  int socket() const { return connection_.socket(); }
  // Copies the last closure's marks into the image.
  void Commit(Gang& gang) const { exchange_.Commit(gang); }
  Status PostClosure(uint32_t strengths, PageVector<format::Item>& list);
  Status FindSlots(CycleInput& input, const SlotQuery& query, bool in_background,
                   PageVector<VmAddress>& list);
  // Cancels a closure that has not ended. Adds the daemon's phases to `timings`. The report lasts
  // until the next call.
  Status Release(PhaseTimings& timings, const Gcoffload__V1__CycleReport*& report);

  // Of the last failure: why the VM must mark for itself, and whether to keep this session.
  gco_fallback fallback() const { return fallback_; }
  bool usable() const { return usable_; }

 private:
  struct InputMessage;

  std::optional<Deadline> NextCheck() override;
  Status Fail(const Status& status, gco_fallback fallback);
  Status FailHandOver(const Status& status);
  Status FailToShare(const Status& status) { return Fail(status, GCO_FALLBACK_NO_SHARED_MEMORY); }
  Status PublishInput(CycleInput& input, InputMessage& message);

  Status Describe(const HeapImage& image);
  Status Publish(std::span<const AddressRange> ranges, Gcoffload__V1__Table& message);
  Status StopClosure();

  template <typename Request>
  void Send(const char* path, Request& request);
  template <typename Response>
  Status Receive(const ProtobufCMessageDescriptor& type, const Response*& response);
  template <typename Request, typename Response>
  Status Call(const char* path, Request& request, const ProtobufCMessageDescriptor& type,
              const Response*& response);
  // Takes the part of a list that `response` has, and asks for the rest with `request`.
  template <typename Request, typename Response, typename Entry>
  Status ReadList(const char* path, Request request, const Response* response,
                  PageVector<Entry>& list);

  const Clock::duration stall_;
  hand_over::Client hand_over_;
  GrpcConnection connection_;
  PageVector<uint32_t> attached_;
  gco_fallback fallback_ = GCO_FALLBACK_NONE;
  bool usable_ = true;
  bool keeps_copies_ = false;
  bool redescribed_ = false;
  bool in_closure_ = false;
  bool in_background_ = false;  // so the VM is not waiting

  TablesSegment tables_;
  ExchangeSegment exchange_;

  Clock::duration budget_left_{};  // only waiting for the daemon spends it
  Deadline budget_end_;
  Deadline due_;  // until then, a closure in the background spends none
  uint64_t progress_ = 0;
  Clock::time_point progress_seen_;
  VmPhaseMessages vm_phases_;
};

}  // namespace gcoffload::client
