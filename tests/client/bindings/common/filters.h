/* Seccomp filters of one rule, for C and C++. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kRules = 4 };

/* For all threads. It builds the rules in `storage`, and returns whether it could install them. */
static inline int InstallFilterFrom(struct sock_filter* storage, unsigned call, unsigned action) {
  const struct sock_filter rules[kRules] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  for (int i = 0; i < kRules; ++i) storage[i] = rules[i];
  const struct sock_fprog filter = {kRules, storage};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0;
}

static inline int InstallFilter(unsigned call, unsigned action) {
  struct sock_filter storage[kRules];
  return InstallFilterFrom(storage, call, action);
}
