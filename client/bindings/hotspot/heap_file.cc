#include "client/bindings/hotspot/heap_file.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "client/bindings/hotspot/fallback.h"
#include "shm/pages.h"

namespace gcoffload::hotspot {
namespace {

// No collector commits less at a time than 64 KiB.
constexpr uint32_t kUnitShift = 16;

uint32_t ReasonFor(int error) {
  if (error == EMFILE || error == ENFILE) return GCO_FALLBACK_DESCRIPTOR_LIMIT;
  return error == ENOMEM ? GCO_FALLBACK_NO_SHARED_MEMORY : GCO_FALLBACK_DENIED;
}

}  // namespace

void HeapFile::Create(Extent heap) {
  heap_ = heap;
  rlimit limit{};
  // Growing the file past the limit would raise SIGXFSZ.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < heap.size) {
    throw Fallback{GCO_FALLBACK_FILE_SIZE_LIMIT};
  }
  units_.resize((heap.size >> kUnitShift) + 1);
  Descriptor file = Descriptor::CopyOf(Descriptor(memfd_create("java-heap", MFD_CLOEXEC)).get());
  if (!file || ftruncate(file.get(), static_cast<off_t>(heap.size)) != 0) {
    throw Fallback{ReasonFor(errno)};
  }
  file_ = std::move(file);
  huge_pages_.emplace(heap, file_);
}

void HeapFile::Discard(Extent extent) const {
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(extent.start - heap_.start), static_cast<off_t>(extent.size));
}

// A `file` is the class data archive, whose objects are copied in.
bool HeapFile::Commit(Extent extent, int protection, int file, off_t offset) const {
  Discard(extent);
  if (!Pages::MapAt(&At(extent.start), extent.size, MAP_SHARED, file_.get(),
                    extent.start - heap_.start, protection | PROT_WRITE)) {
    return false;
  }
  for (uint64_t done = 0; file >= 0 && done < extent.size;) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(file, &At<char>(extent.start + done), extent.size - done,
                                 offset + static_cast<off_t>(done)));
    if (got <= 0) return got == 0;
    done += got;
  }
  return true;
}

void* HeapFile::Map(void* address, size_t size, int protection, int flags, int file,
                    off_t offset) noexcept {
  const Extent extent{reinterpret_cast<Address>(address), RoundUp(size, PageSize())};
  // Without MAP_FIXED an address in the heap is only a hint, given in a search for free space.
  if ((flags & MAP_FIXED) == 0 || !jvm_.reserved().Contains(extent.start)) {
    return mmap(address, size, protection, flags, file, offset);
  }
  const std::lock_guard lock(mutex_);
  if (heap_.size == 0) unshared_because_ = Attempt([&] { Create(jvm_.reserved()); });
  if ((flags & MAP_ANONYMOUS) != 0) file = -1;
  const bool usable = file_.Intact() && extent.end() <= heap_.end();
  const bool commits = protection != PROT_NONE;
  if (usable && commits && (flags & (MAP_SHARED | MAP_HUGETLB)) == 0 &&
      Commit(extent, protection, file, offset)) {
    std::ranges::fill(UnitsOf(extent), Unit::kRemapped);
    if (huge_pages_) huge_pages_->Forget(extent);
    return address;
  }

  void* const result = mmap(address, size, protection, flags, file, offset);
  if (result == MAP_FAILED) return result;
  if (usable) {
    Discard(extent);
    std::ranges::fill(UnitsOf(extent), Unit::kAbsent);
  }
  if (commits && unshared_because_ == GCO_FALLBACK_NONE) unshared_because_ = binding::kHeapRemapped;
  return result;
}

void HeapFile::MakePrivate() const {
  if (file_.Intact()) Pages::MapAt(&At(heap_.start), heap_.size, MAP_PRIVATE, file_.get());
}

int HeapFile::descriptor() const {
  if (const uint32_t reason = unshared_because_; reason != GCO_FALLBACK_NONE) {
    throw Fallback{reason};
  }
  if (!file_.Intact()) throw Fallback{GCO_FALLBACK_NOT_SHARED};
  return file_.get();
}

std::span<HeapFile::Unit> HeapFile::UnitsOf(Extent extent) {
  const size_t first = (extent.start - heap_.start) >> kUnitShift;
  const size_t last = (extent.end() - 1 - heap_.start) >> kUnitShift;
  return std::span(units_).subspan(first, last + 1 - first);
}

bool HeapFile::TakeRemapped(Extent extent) {
  const std::lock_guard lock(mutex_);
  bool remapped = false;
  for (Unit& unit : UnitsOf(extent)) {
    Require(unit != Unit::kAbsent, "a part of the heap was committed without the agent");
    remapped |= std::exchange(unit, Unit::kSteady) == Unit::kRemapped;
  }
  return remapped;
}

}  // namespace gcoffload::hotspot
