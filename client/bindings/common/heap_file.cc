#include "client/bindings/common/heap_file.h"

#include <linux/futex.h>

#include <climits>

#include "client/bindings/common/system_calls.h"
#include "client/bindings/common/this_process.h"

namespace gcoffload::binding {

Pages AliasOf(void* address, uint64_t size) {
  Pages alias = Pages::Own(kernel::Remap(address, 0, size, MREMAP_MAYMOVE), size);
  if (!alias || kernel::Protect(alias.get(), size, PROT_READ | PROT_WRITE) != 0) return {};
  return alias;
}

bool HeapFile::Create(const char* name, uint64_t size) {
  HeapFile file;
  file.descriptor_ = OutOfTheWay(memfd_create(name, MFD_CLOEXEC));
  struct stat status {};
  if (!file.descriptor_ || fstat(file.descriptor_.get(), &status) != 0 || !file.Resize(size)) {
    return false;
  }
  const auto map_page = [&](int sharing) {
    return Pages::Own(kernel::Map(nullptr, PageSize(), PROT_NONE, sharing | MAP_NORESERVE,
                                  file.descriptor_.get()),
                      PageSize());
  };
  file.inode_ = status.st_ino;
  file.shared_page_ = map_page(MAP_SHARED);
  file.private_page_ = map_page(MAP_PRIVATE);
  if (!file.shared_page_ || !file.private_page_) return false;
  *this = std::move(file);
  return true;
}

bool HeapFile::Resize(uint64_t size) {
  const Status status = gcoffload::Resize(descriptor_.get(), size);
  if (status.ok()) size_ = size;
  errno = status.cause();
  return status.ok();
}

Pages HeapFile::Map(uint64_t offset, uint64_t size) const {
  Pages pages = Pages::Map(size, MAP_SHARED, descriptor_.get(), offset);
  if (!pages || kernel::Advise(pages.get(), size, MADV_DONTFORK) != 0) return {};
  return pages;
}

std::byte* HeapFile::TakePrivateView(uint64_t offset, uint64_t size) {
  if (!private_page_ || offset < private_offset_) return nullptr;
  const uint64_t lead = offset - private_offset_;
  void* const stretched =
      kernel::Remap(private_page_.get(), PageSize(), lead + size + PageSize(), MREMAP_MAYMOVE);
  if (stretched == MAP_FAILED) return nullptr;
  if (lead != 0) kernel::Unmap(stretched, lead);
  std::byte* const view = static_cast<std::byte*>(stretched) + lead;
  private_page_.Release();
  private_page_ = Pages::Own(view + size, PageSize());
  private_offset_ = offset + size;
  return view;
}

bool HeapFile::Discard(uint64_t offset, uint64_t size) const {
  if (descriptor_.Intact()) {
    return fallocate(descriptor_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(offset), static_cast<off_t>(size)) == 0;
  }
  const Pages alias = AliasOf(shared_page_.get(), offset + size);
  return alias && kernel::Advise(alias.get() + offset, size, MADV_REMOVE) == 0;
}

bool HeapFile::IsLocked() const {
  return kernel::Advise(shared_page_.get(), PageSize(), MADV_DONTNEED) != 0;
}

void HeapFile::Wake(uint64_t offset) const {
  const Pages alias = AliasOf(shared_page_.get(), RoundUp(offset + 1, PageSize()));
  if (alias) kernel::Call(SYS_futex, kernel::Word(alias.get() + offset), FUTEX_WAKE, INT_MAX);
}

std::optional<uint64_t> HeapFile::ResidentBytes() const {
  struct stat status {};
  if (!descriptor_.Intact() || fstat(descriptor_.get(), &status) != 0) return std::nullopt;
  return status.st_blocks * 512;
}

}  // namespace gcoffload::binding
