#include "client/bindings/hotspot/jvm/probe.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace gcoffload::hotspot {

std::vector<Address> Peek(Address address, size_t words) {
  std::vector<Address> copy(words);
  if (address == 0 || address % kWordBytes != 0) return copy;
  const iovec to{copy.data(), words * kWordBytes};
  const iovec from{reinterpret_cast<void*>(address), words * kWordBytes};
  Require(process_vm_readv(getpid(), &to, 1, &from, 1, 0) >= 0 || errno == EFAULT,
          "a sandbox forbids process_vm_readv");
  return copy;
}

}  // namespace gcoffload::hotspot
