// Whether this host and user can honour the settings. The daemon starts with the same checks.
#pragma once

#include <sys/types.h>

#include "daemon/config/options.h"

namespace gcoffload::daemon {

// In the socket directory.
inline constexpr char kLockFile[] = "gcoffloadd.lock";

// Throws unless the group exists and this user may give it a socket.
std::optional<gid_t> AdminGroup(const Options& options);

// Throws unless the sockets' paths fit. With `writable`, this user must be able to make them.
void CheckSocketDir(const Options& options, bool writable);

// Listens for a moment, and throws if it cannot.
void CheckMetricsAddress(const Options& options);

}  // namespace gcoffload::daemon
