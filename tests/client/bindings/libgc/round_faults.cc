// Preloaded before the adapter, this plants faults in concurrent marks.
//
//   SIGNAL_DAEMON="PID SIGNAL N"  signals the daemon just before a mark's Nth call to it
//   SLOW_DAEMON=1                 no closure ends until the adapter has waited 20 ms on end
//   SHOW_UPLOADS=1                prints the bytes that each cycle uploaded
//   MissWritesTo(page)            takes the kernel's record of that page before the library can
#include <dlfcn.h>
#include <fcntl.h>
#include <gcoffload.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

uint64_t hidden_page = 0;  // complemented, as this library's data is a root
bool waited = false;       // since the last poll
int waits_on_end = 0;
long calls = 0;

bool IsHeldBack() { return std::getenv("SLOW_DAEMON") != nullptr && waits_on_end < 20; }

void BeforeCall() {
  char* text = std::getenv("SIGNAL_DAEMON");
  if (text == nullptr) return;
  const long daemon = std::strtol(text, &text, 10);
  const long number = std::strtol(text, &text, 10);
  if (++calls == std::strtol(text, &text, 10)) {
    kill(static_cast<pid_t>(daemon), static_cast<int>(number));
  }
}

// PAGEMAP_SCAN, to arm again what was written.
void ForgetWrites(uint64_t page) {
  std::array<uint64_t, 12> request = {sizeof request, 1, page, page + 4096};
  const int pagemap = open("/proc/self/pagemap", O_RDONLY);
  if (ioctl(pagemap, _IOWR('f', 16, decltype(request)), &request) < 0) std::abort();
  close(pagemap);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void MissWritesTo(void* page) {
  hidden_page = ~reinterpret_cast<uint64_t>(page);
}

gco_status gco_prepare(gco_heap* heap, uint32_t flags) {
  if ((flags & GCO_CYCLE_CONCURRENT) != 0) BeforeCall();
  return REAL(gco_prepare)(heap, flags);
}

gco_status gco_rescan(gco_heap* heap, gco_written* written) {
  if (hidden_page != 0) ForgetWrites(~hidden_page);
  return REAL(gco_rescan)(heap, written);
}

gco_status gco_closure_start(gco_heap* heap, uint32_t strong) {
  BeforeCall();
  waits_on_end = 0;
  return REAL(gco_closure_start)(heap, strong);
}

void gco_closure_wait(const gco_heap* heap, uint32_t timeout_ms) {
  waited = true;
  if (!IsHeldBack()) return REAL(gco_closure_wait)(heap, timeout_ms);
  usleep(1000);
  ++waits_on_end;
}

gco_status gco_closure_poll(gco_heap* heap, gco_list* deferred) {
  if (!std::exchange(waited, false)) waits_on_end = 0;
  return IsHeldBack() ? GCO_PENDING : REAL(gco_closure_poll)(heap, deferred);
}

gco_status gco_release(gco_heap* heap) {
  if (calls != 0) BeforeCall();
  const gco_status status = REAL(gco_release)(heap);
  gco_report report{sizeof report};
  if (std::getenv("SHOW_UPLOADS") != nullptr && gco_report_get(heap, &report) == GCO_OK) {
    dprintf(STDERR_FILENO, "%" PRIu64 "\n", report.uploaded_bytes);
  }
  return status;
}
