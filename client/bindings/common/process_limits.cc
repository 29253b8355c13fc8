#include "client/bindings/common/process_limits.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <cstdlib>
#include <cstring>
#include <optional>

#include "shm/descriptor.h"

namespace gcoffload::binding {
namespace {

std::optional<uint64_t> StatusField(const char* name) {
  char text[4096] = "";
  const Descriptor file(open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC));
  if (read(file.get(), text, sizeof text - 1) < 0) return std::nullopt;
  const char* const field = std::strstr(text, name);
  if (field == nullptr) return std::nullopt;
  return std::strtoull(field + std::strlen(name), nullptr, 10);
}

uint64_t SeccompFilters() {
  return prctl(PR_GET_SECCOMP) <= 0 ? 0 : StatusField("Seccomp_filters:").value_or(1);
}

uint64_t FirstSeccompFilters() {
  static const uint64_t count = SeccompFilters();
  return count;
}

}  // namespace

void RememberSeccompFilters() { FirstSeccompFilters(); }

bool HasNewSeccompFilter() { return SeccompFilters() > FirstSeccompFilters(); }

bool HasAddressSpaceFor(uint64_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return true;
  const std::optional<uint64_t> used_kib = StatusField("VmSize:");
  return used_kib && *used_kib * 1024 + bytes <= limit.rlim_cur;
}

}  // namespace gcoffload::binding
