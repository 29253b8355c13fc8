// What the tests of concurrent cycles share.
#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <span>

#include "tests/client/lib/churning_vm.h"
#include "tests/support/process.h"

#define ASSERT_GCO_OK(call) ASSERT_EQ(call, GCO_OK) << gco_last_error()

namespace gcoffload::test {

inline gco_heap_options PatientOptions(const std::string& socket_dir) {
  return {.struct_size = sizeof(gco_heap_options),
          .flags = GCO_HEAP_ALWAYS_OFFLOAD | GCO_HEAP_VERIFIABLE,
          .socket_dir = socket_dir.c_str(),
          .stall_ms = 20'000,
          .budget_ms = 200'000};
}

inline void Freeze(DaemonProcess& daemon) {
  daemon.process().Signal(SIGSTOP);
  siginfo_t stopped{};
  waitid(P_PID, daemon.process().pid(), &stopped, WSTOPPED | WNOWAIT);
}

inline void Thaw(DaemonProcess& daemon) { daemon.process().Signal(SIGCONT); }

inline gco_status AwaitClosure(gco_heap* heap, gco_list& deferred) {
  for (;; gco_closure_wait(heap, UINT32_MAX)) {
    const gco_status status = gco_closure_poll(heap, &deferred);
    if (status != GCO_PENDING) return status;
  }
}

inline gco_report ReportOf(const gco_heap* heap) {
  gco_report report{sizeof report};
  EXPECT_EQ(gco_report_get(heap, &report), GCO_OK);
  return report;
}

// Also shows that no mark, card or copy of an earlier cycle is out of date.
inline void ExpectExactStoppedCycle(ChurningVm& vm) {
  vm.FinishBuilding();
  ASSERT_GCO_OK(gco_prepare(vm.heap(), 0));
  vm.AddRoots();
  ASSERT_GCO_OK(gco_pre_closure(vm.heap()));
  ASSERT_GCO_OK(gco_closure(vm.heap(), 0, nullptr));
  ASSERT_GCO_OK(gco_release(vm.heap()));
  const ChurningVm::Objects live = vm.Reachable();
  EXPECT_EQ(vm.CountUnmarked(live), 0);
  EXPECT_EQ(ReportOf(vm.heap()).marked_objects, live.size());
}

}  // namespace gcoffload::test
