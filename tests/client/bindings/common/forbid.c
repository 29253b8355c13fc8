/* forbid NUMBER PROGRAM...: runs a program with one system call made fatal. */
#define _GNU_SOURCE
#include <stdlib.h>

#include "tests/client/bindings/common/filters.h"

int main(int argc, char** argv) {
  if (argc < 3 || !InstallFilter((unsigned)strtoul(argv[1], NULL, 10), SECCOMP_RET_KILL_PROCESS)) {
    return 125;
  }
  execvp(argv[2], &argv[2]);
  return 127;
}
