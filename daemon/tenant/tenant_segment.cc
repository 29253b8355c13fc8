#include "daemon/tenant/tenant_segment.h"

#include <array>
#include <cinttypes>
#include <csignal>
#include <mutex>

#include "shm/pages.h"

namespace gcoffload::daemon {

// A thread can fault only in a segment that it co-owns, so the guard that matches cannot change
// under the handler. Others can; `sequence` is odd meanwhile, as in a seqlock.
struct Guard {
  std::atomic<uint64_t> sequence;
  std::atomic<std::byte*> begin;
  std::atomic<uint64_t> size;
  std::atomic<Alarm*> alarm;
  std::atomic<std::byte*> spare;  // null for a read-only segment

  void Set(std::byte* new_begin, uint64_t new_size, Alarm* new_alarm, std::byte* new_spare) {
    ++sequence;
    begin = new_begin;
    size = new_size;
    alarm = new_alarm;
    spare = new_spare;
    ++sequence;
  }
};

namespace {

// A heap may have one page in sixteen of its chunks, and any heap of this size is let through.
constexpr uint64_t kSparseFactor = 16;
constexpr uint64_t kSparseAllowance = 128 << 20;

std::mutex guards_mutex;
std::array<Guard, 1 << 15> guards;

bool ReplaceWithZeros(std::byte* begin, uint64_t size, std::byte* spare) {
  if (spare == nullptr) return Pages::MapAt(begin, size, MAP_PRIVATE, -1, 0, PROT_READ);
  // An old size of 0 maps the same file again, so no descriptor need be kept.
  return mremap(spare, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, begin) != MAP_FAILED;
}

void OnBusError(int, siginfo_t* info, void*) {
  const int error = errno;
  for (const Guard& guard : guards) {
    const uint64_t sequence = guard.sequence;
    std::byte* const begin = guard.begin;
    const uint64_t size = guard.size;
    const auto offset =
        reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(begin);
    if (offset >= size || sequence % 2 != 0 || sequence != guard.sequence) continue;
    // Before the zeros, which other threads may read at once.
    guard.alarm.load()->bus_error = true;
    guard.alarm.load()->stop = true;
    if (!ReplaceWithZeros(begin, size, guard.spare)) break;
    errno = error;
    return;
  }
  signal(SIGBUS, SIG_DFL);
  raise(SIGBUS);
}

Guard* NewGuard(std::byte* begin, uint64_t size, Alarm& alarm, std::byte* spare) {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action {};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGBUS, &action, nullptr);
  }();
  const std::lock_guard lock(guards_mutex);
  for (Guard& guard : guards) {
    if (guard.size != 0) continue;
    guard.Set(begin, size, &alarm, spare);
    return &guard;
  }
  return nullptr;
}

}  // namespace

TenantSegment::~TenantSegment() {
  *mapped_ -= mapping_.bytes().size();
  if (guard_ == nullptr) return;
  const std::lock_guard lock(guards_mutex);
  guard_->Set(nullptr, 0, nullptr, nullptr);
}

Status TenantSegment::MapSpare(uint64_t size) {
  const Descriptor file(memfd_create("gcoffload-spare", MFD_CLOEXEC));
  if (!file) return Status::FromErrno("cannot create a memfd");
  GCO_RETURN_IF_ERROR(Resize(file.get(), size));
  return Mapping::Create(file.get(), PageSize(), Mapping::Access::kWritable, spare_);
}

Status TenantSegment::Map(Mapping::Access access, uint64_t mapped_limit) {
  uint64_t size = 0;
  GCO_RETURN_IF_ERROR(CheckIsMemory(descriptor_.get(), size));
  const bool writable = access == Mapping::Access::kWritable;
  if ((fcntl(descriptor_.get(), F_GETFL) & O_ACCMODE) != (writable ? O_RDWR : O_RDONLY)) {
    return {Code::kInvalidArgument, "the descriptor must be open for %s",
            writable ? "reading and writing" : "reading only"};
  }
  if (size > mapped_limit - std::min<uint64_t>(*mapped_, mapped_limit)) {
    return Status(Code::kResourceExhausted,
                  "a segment of %" PRIu64 " bytes puts this user over max-mapped, %" PRIu64, size,
                  mapped_limit)
        .For(Refusal::kMaxMapped);
  }
  if (writable) GCO_RETURN_IF_ERROR(MapSpare(size));
  GCO_RETURN_IF_ERROR(Mapping::Create(descriptor_.get(), size, access, mapping_));
  *mapped_ += size;
  guard_ = NewGuard(mapping_.address(), size, *alarm_, spare_.address());
  if (guard_ != nullptr) return {};
  return {Code::kResourceExhausted, "the daemon can map %zu segments at most", guards.size()};
}

Status TenantSegment::CheckBacked(const char* what, uint64_t bytes) const {
  struct stat file {};
  if (bytes <= kSparseAllowance || fstat(descriptor_.get(), &file) != 0) return {};
  const auto backed = static_cast<uint64_t>(file.st_blocks) * 512;
  if (bytes <= kSparseAllowance + kSparseFactor * backed) return {};
  return {Code::kResourceExhausted,
          "%s take %" PRIu64 " bytes of a segment that has only %" PRIu64
          " allocated, which is over the limit on sparseness",
          what, bytes, backed};
}

}  // namespace gcoffload::daemon
