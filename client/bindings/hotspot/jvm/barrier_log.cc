#include "client/bindings/hotspot/jvm/barrier_log.h"

#include <algorithm>
#include <atomic>

#include "client/bindings/hotspot/jvm/scanning.h"

namespace gcoffload::hotspot {
namespace {

void (*read_entries)(Address reader, Address* entries, size_t count) = nullptr;

void HookedRead(Address reader, Address* entries, size_t count) {
  if (ScanListener* const listener = ScanListener::OfThisThread()) {
    count = listener->Withhold(reader, {entries, count});
  }
  read_entries(reader, entries, count);
}

void (*add_buffer)(Address log, Address buffer) = nullptr;
const size_t* entries_in_buffer = nullptr;
std::atomic<uint64_t> buffers_added = 0;  // only a count, so relaxed

void CountedAdd(Address log, Address buffer) {
  buffers_added.fetch_add(1, std::memory_order_relaxed);
  add_buffer(log, buffer);
}

}  // namespace

LogMeter::LogMeter(const Libjvm& libjvm, const std::string& log_class, const std::string& size_flag)
    : libjvm_(libjvm), size_flag_(libjvm.Get(size_flag).address) {
  const std::span<Address> slots = libjvm.Get("_ZTV" + log_class).slots();
  const Address add =
      libjvm.Get("_ZN16SATBMarkQueueSet24enqueue_completed_bufferEP10BufferNode").address;
  const auto slot = std::ranges::find(slots, add);
  Require(slot != slots.end(), "the barrier's log has an unknown vtable");
  slot_ = &*slot;
}

void LogMeter::Install() {
  entries_in_buffer = &At<size_t>(size_flag_);
  add_buffer = reinterpret_cast<decltype(add_buffer)>(*slot_);
  libjvm_.Patch(*slot_, reinterpret_cast<Address>(CountedAdd));
}

uint64_t LogMeter::Bytes() {
  const uint64_t buffers = buffers_added.load(std::memory_order_relaxed);
  return buffers == 0 ? 0 : buffers * *entries_in_buffer * kWordBytes;
}

LogHook::LogHook(const Libjvm& libjvm, const std::string& reader_class)
    : libjvm_(libjvm), slot_(&libjvm.Slot(reader_class, "9do_bufferEPPvm")) {}

void LogHook::Install() {
  read_entries = reinterpret_cast<decltype(read_entries)>(*slot_);
  libjvm_.Patch(*slot_, reinterpret_cast<Address>(HookedRead));
}

LogReader::LogReader(Address original) {
  std::copy_n(&At(original), words_.size(), words_.begin());
}

void LogReader::Read(std::span<Address> entries) {
  read_entries(reinterpret_cast<Address>(words_.data()), entries.data(), entries.size());
}

}  // namespace gcoffload::hotspot
