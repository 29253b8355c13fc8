#include "client/bindings/hotspot/jvm/probe.h"

#include <fcntl.h>
#include <unistd.h>

#include "client/bindings/hotspot/fallback.h"
#include "shm/descriptor.h"

namespace gcoffload::hotspot {

// Through a pipe, as Docker 20.10's default seccomp profile forbids process_vm_readv. A write that
// faults passes nothing on, so none crosses a page.
std::vector<Address> Peek(Address address, size_t words) {
  std::vector<Address> copy(words);
  if (address == 0 || address % kWordBytes != 0) return copy;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw Fallback{kDescriptorLimit};
  const Descriptor out(ends[0]);
  const Descriptor in(ends[1]);
  const size_t page = getpagesize();
  for (size_t done = 0; done < words;) {
    const Address from = address + done * kWordBytes;
    const size_t bytes = std::min((words - done) * kWordBytes, page - from % page);
    if (write(in.get(), &At(from), bytes) < 0 || read(out.get(), &copy[done], bytes) < 0) break;
    done += bytes / kWordBytes;
  }
  return copy;
}

}  // namespace gcoffload::hotspot
