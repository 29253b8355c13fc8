// Learns from the kernel which pages of one space were written: userfaultfd's asynchronous write
// protection, read and armed again in one step by PAGEMAP_SCAN. It needs no thread, no signal and
// no malloc. A page that it cannot vouch for counts as written.
#pragma once

#include <sys/types.h>

#include "shm/descriptor.h"
#include "shm/page_vector.h"

namespace gcoffload::client {

class WriteTracker {
 public:
  // Why the kernel does not serve this process, if it does not.
  static Status Check();

  // Appends the pages that were written since the last call for them, and arms them. Only `parts`
  // of the pages are looked at, so that writes to the others cost nothing. False when out of
  // memory.
  [[nodiscard]] bool Take(AddressRange pages, std::span<const AddressRange> parts,
                          PageVector<AddressRange>& written);
  void Stop(AddressRange pages);

  // For pages that are new, so that they do not make the next Take doubt their neighbours.
  Status Watch(AddressRange pages);

 private:
  bool IsOpen() const;
  Status Open();
  Status Scan(AddressRange pages, PageVector<AddressRange>& written) const;

  pid_t owner_ = 0;  // both descriptors stand for its memory, even in a child
  Descriptor faults_;
  Descriptor pagemap_;
};

}  // namespace gcoffload::client
