#include "client/bindings/common/this_process.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "client/bindings/common/reason.h"

namespace gcoffload::binding {
namespace {

// Above what shells and most programs name, and within the usual limit.
constexpr uint64_t kFirstSpareDescriptor = 512;
constexpr uint64_t kSpareDescriptors = 16;
// The kernel formats only what is asked for, and a reader often stops early.
constexpr size_t kMapBytesAtOnce = 2048;

std::optional<uint64_t> AddressSpaceLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

// Growing a table of descriptors that threads share waits out an RCU grace period, of 10 ms or
// more.
int FirstSpareDescriptor() {
  const uint64_t table = StatusField("Threads:") > 1 ? StatusField("FDSize:").value_or(0) : 0;
  return static_cast<int>(table == 0 ? kFirstSpareDescriptor
                                     : std::min(kFirstSpareDescriptor, table - kSpareDescriptors));
}

}  // namespace

Reason ReasonForError(int error) {
  if (error == EMFILE || error == ENFILE) return kDescriptorLimit;
  if (error == EACCES || error == EPERM) return kDenied;
  if (error == EFBIG) return kFileSizeLimit;
  return error == ENOMEM && AddressSpaceLimit() ? kAddressSpaceLimit : kNoSharedMemory;
}

std::optional<uint64_t> StatusField(const char* name) {
  char text[4096] = "";
  const Descriptor file(open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC));
  if (read(file.get(), text, sizeof text - 1) < 0) return std::nullopt;
  const char* const field = std::strstr(text, name);
  if (field == nullptr) return std::nullopt;
  return std::strtoull(field + std::strlen(name), nullptr, 10);
}

bool HasAddressSpaceFor(uint64_t bytes) {
  const std::optional<uint64_t> limit = AddressSpaceLimit();
  if (!limit) return true;
  const std::optional<uint64_t> used_kib = StatusField("VmSize:");
  return used_kib && *used_kib * 1024 + bytes <= *limit;
}

Descriptor OutOfTheWay(int number) {
  const Descriptor original(number);
  if (!original) return {};
  Descriptor high(fcntl(number, F_DUPFD_CLOEXEC, FirstSpareDescriptor()));
  return high ? std::move(high) : Descriptor::CopyOf(number);
}

NumberedEntries::NumberedEntries(const char* folder)
    : folder_(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

std::optional<int> NumberedEntries::Next() {
  for (;;) {
    if (at_ >= size_) {
      at_ = 0;
      size_ = getdents64(folder_.get(), entries_.data(), entries_.size());
      if (size_ <= 0) return std::nullopt;
    }
    const auto& entry = *reinterpret_cast<const dirent64*>(&entries_[at_]);
    at_ += entry.d_reclen;
    if (entry.d_name[0] != '.') return static_cast<int>(std::strtol(entry.d_name, nullptr, 10));
  }
}

bool MemoryMap::Rewind() {
  unread_ = {text_.data(), 0};
  // The file is a thread's, as the process's own is empty once its first thread has exited.
  char first = 0;
  if (owner_ != getpid() || !file_.Intact() || pread(file_.get(), &first, 1, 0) != 1) {
    owner_ = getpid();
    file_ = OutOfTheWay(open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC));
  }
  return lseek(file_.get(), 0, SEEK_SET) == 0;
}

std::optional<std::string_view> MemoryMap::NextLine() {
  size_t end = 0;
  while ((end = unread_.find('\n')) == std::string_view::npos) {
    const size_t kept = unread_.size();
    std::memmove(text_.data(), unread_.data(), kept);
    const ssize_t got =
        read(file_.get(), text_.data() + kept, std::min(text_.size() - kept, kMapBytesAtOnce));
    if (got <= 0) return std::nullopt;
    unread_ = {text_.data(), kept + got};
  }
  const std::string_view line = unread_.substr(0, end);
  unread_.remove_prefix(end + 1);
  return line;
}

// A line is: begin-end rwxp offset major:minor inode name
std::optional<MemoryMap::Entry> MemoryMap::Next() {
  const std::optional<std::string_view> line = NextLine();
  if (!line) return std::nullopt;
  Entry entry{};
  char* at = nullptr;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a dash ends the number.
  entry.begin = std::strtoull(line->data(), &at, 16);
  entry.end = std::strtoull(at + 1, &at, 16);
  entry.protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
                     (at[3] == 'x' ? PROT_EXEC : 0);
  entry.shared = at[4] == 's';
  entry.offset = std::strtoull(at + 5, &at, 16);
  entry.inode = std::strtoull(std::strchr(at + 1, ' '), &at, 10);
  entry.name = line->substr(at - line->data());
  return entry;
}

bool MayHaveAsynchronousIo(MemoryMap& map) {
  // That counts registered buffers, but not the pages of a request in flight.
  if (StatusField("VmPin:").value_or(1) != 0 || !map.Rewind()) return true;
  while (const std::optional<MemoryMap::Entry> entry = map.Next()) {
    if (entry->name.ends_with("[io_uring]") || entry->name.ends_with("/[aio] (deleted)")) {
      return true;
    }
  }
  return false;
}

bool MayHaveDirectIo() {
  NumberedEntries descriptors("/proc/thread-self/fd");
  while (const std::optional<int> number = descriptors.Next()) {
    const int flags = fcntl(*number, F_GETFL);
    if (flags >= 0 && (flags & O_DIRECT) != 0) return true;
  }
  return descriptors.failed();
}

}  // namespace gcoffload::binding
