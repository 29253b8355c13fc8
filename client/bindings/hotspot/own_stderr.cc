// Debian compiles libnghttp2.a for programs, so it expects `stderr` in the file that it is part of.
// The linker sends all of the agent's uses here.
#include <cstdio>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
extern FILE* __real_stderr;
FILE* __wrap_stderr = __real_stderr;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
