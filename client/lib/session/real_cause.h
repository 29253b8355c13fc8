#pragma once

#include <gcoffload.h>
#include <sys/resource.h>

#include <cerrno>

#include "shm/status.h"

namespace gcoffload::client {

// A limit of this process is the reason, whichever step ran into it.
inline gco_fallback RealCause(gco_fallback fallback, const Status& why) {
  rlimit limit{};
  const bool out_of_memory = why.cause() == 0 && why.code() == Code::kResourceExhausted &&
                             fallback != GCO_FALLBACK_REFUSED;
  switch (out_of_memory ? ENOMEM : why.cause()) {
    case EMFILE:
    case ENFILE:
      return GCO_FALLBACK_DESCRIPTOR_LIMIT;
    case EACCES:
    case EPERM:
      return GCO_FALLBACK_DENIED;
    case EFBIG:
      return GCO_FALLBACK_FILE_SIZE_LIMIT;
    case ENOMEM:
      return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY
                 ? GCO_FALLBACK_ADDRESS_SPACE_LIMIT
                 : fallback;
    default:
      return fallback;
  }
}

}  // namespace gcoffload::client
