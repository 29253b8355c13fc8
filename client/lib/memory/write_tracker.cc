#include "client/lib/memory/write_tracker.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "client/lib/api/errors.h"
#include "shm/pages.h"

namespace gcoffload::client {
namespace {

// Linux 6.7's interface, which older headers lack.
constexpr uint64_t kProtectsSharedMemory = 1 << 12;  // UFFD_FEATURE_WP_HUGETLBFS_SHMEM
constexpr uint64_t kProtectsHoles = 1 << 13;         // UFFD_FEATURE_WP_UNPOPULATED
constexpr uint64_t kResolvesFaults = 1 << 15;        // UFFD_FEATURE_WP_ASYNC
constexpr uint64_t kArmWhatMatches = 1 << 0;         // PM_SCAN_WP_MATCHING
constexpr uint64_t kFailIfUnwatched = 1 << 1;        // PM_SCAN_CHECK_WPASYNC
constexpr uint64_t kWritten = 1 << 1;                // PAGE_IS_WRITTEN
constexpr uint64_t kPresent = 1 << 3;                // PAGE_IS_PRESENT
constexpr uint64_t kSwapped = 1 << 4;                // PAGE_IS_SWAPPED, which an armed hole is too

struct PageRegion {
  uint64_t start;
  uint64_t end;
  uint64_t categories;
};

struct ScanRequest {
  uint64_t size = sizeof(ScanRequest);
  uint64_t flags = kArmWhatMatches | kFailIfUnwatched;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walk_end = 0;
  PageRegion* regions = nullptr;
  uint64_t capacity = 0;
  uint64_t max_pages = 0;
  // Reclaim can take a written huge page's entry away, and leave no trace of the write. Linux
  // before 6.12.103 does not call such a gap written, so all that is not present is asked for too.
  uint64_t inverted = kPresent;
  uint64_t all_of = 0;
  uint64_t any_of = kWritten | kPresent;
  uint64_t returned = kWritten | kSwapped;
};

constexpr unsigned long kPagemapScan = _IOWR('f', 16, ScanRequest);

// Never a standard stream's number.
Descriptor Own(long number) {
  return Descriptor::CopyOf(Descriptor(static_cast<int>(number)).get());
}

}  // namespace

Status WriteTracker::Check() {
  const Pages page = Pages::Map(PageSize(), MAP_SHARED);
  if (!page) return Status::FromErrno("cannot map a page");
  const AddressRange range{AddressOf(page.get()), page.size()};
  WriteTracker tracker;
  PageVector<AddressRange> written;
  GCO_RETURN_IF_ERROR(tracker.Watch(range));
  GCO_RETURN_IF_ERROR(tracker.Scan(range, written));
  written.Clear();
  *page.get<volatile char>() = 1;
  GCO_RETURN_IF_ERROR(tracker.Scan(range, written));
  return written.empty() ? Status(Code::kInternal, "the kernel's tracking missed a write")
                         : Status();
}

bool WriteTracker::IsOpen() const {
  return owner_ == getpid() && faults_.Intact() && pagemap_.Intact();
}

Status WriteTracker::Open() {
  *this = {};
  faults_ = Own(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  if (!faults_) {
    return Status::FromErrno(errno == EPERM || errno == EACCES || errno == ENOSYS
                                 ? "the kernel lacks userfaultfd, or a seccomp profile forbids it"
                                 : "cannot open a userfaultfd");
  }
  uffdio_api api{.api = UFFD_API,
                 .features = kProtectsSharedMemory | kProtectsHoles | kResolvesFaults};
  if (ioctl(faults_.get(), UFFDIO_API, &api) != 0) {
    return Status::FromErrno("userfaultfd lacks the asynchronous write protection of Linux 6.7");
  }
  pagemap_ = Own(open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
  if (!pagemap_) return Status::FromErrno("cannot open /proc/thread-self/pagemap");
  owner_ = getpid();
  return {};
}

Status WriteTracker::Watch(AddressRange pages) {
  if (!IsOpen()) GCO_RETURN_IF_ERROR(Open());
  uffdio_register request{.range = {Raw(pages.begin), pages.size}, .mode = UFFDIO_REGISTER_MODE_WP};
  if (ioctl(faults_.get(), UFFDIO_REGISTER, &request) == 0) return {};
  return Status::FromErrno("userfaultfd cannot watch shared memory");
}

Status WriteTracker::Scan(AddressRange pages, PageVector<AddressRange>& written) const {
  std::array<PageRegion, 128> regions{};  // a pause may run on a small stack
  ScanRequest scan{.start = Raw(pages.begin),
                   .end = Raw(pages.begin) + pages.size,
                   .regions = regions.data(),
                   .capacity = regions.size()};
  for (; scan.start < scan.end; scan.start = scan.walk_end) {
    const int count = ioctl(pagemap_.get(), kPagemapScan, &scan);
    if (count < 0) return Status::FromErrno("the kernel refuses PAGEMAP_SCAN");
    for (const PageRegion& region : std::span(regions).first(count)) {
      if (region.categories == kSwapped) continue;  // still armed
      if (!written.Push({VmAddress{region.start}, region.end - region.start})) {
        return OutOfMemory("the pages written");
      }
    }
  }
  return {};
}

// A scan fails at a mapping that is not watched, such as one that has replaced another. What was
// written through the earlier mapping is then unknown.
bool WriteTracker::Take(AddressRange pages, std::span<const AddressRange> parts,
                        PageVector<AddressRange>& written) {
  const auto scan_all = [&] {
    return std::ranges::all_of(parts, [&](AddressRange part) { return Scan(part, written).ok(); });
  };
  const size_t before = written.size();
  if (IsOpen() && scan_all()) return true;
  if (Watch(pages).ok() && !scan_all()) Stop(pages);
  written.SetSize(before);
  return written.Append(parts);
}

void WriteTracker::Stop(AddressRange pages) {
  uffdio_range range{Raw(pages.begin), pages.size};
  if (IsOpen()) ioctl(faults_.get(), UFFDIO_UNREGISTER, &range);
}

}  // namespace gcoffload::client
