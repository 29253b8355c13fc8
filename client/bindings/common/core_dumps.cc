// The kernel skips the untouched pages of anonymous memory when it dumps core, but fills every hole
// of a file's mapping. Which pages are holes is known only at the end. So where a signal would dump
// core, a handler first excludes them, and then lets the same signal take its course.
#include <sys/resource.h>

#include "client/bindings/common/shared_heap.h"
#include "client/bindings/common/system_calls.h"
#include "shm/touched_pages.h"

namespace gcoffload::binding {
namespace {

using format::kChunkSize;

// A smaller heap is not worth a handler that the program could notice.
constexpr uint64_t kLeastGuarded = 32 << 20;
// Each exclusion splits a mapping, of which a process may have 65,530.
constexpr uint64_t kLeastExcluded = 64 << 10;

constinit SharedHeap* guarded = nullptr;

}  // namespace

void SharedHeap::GuardCoreDumps() {
  rlimit limit{};
  if (guards_core_dumps_ || size_ < kLeastGuarded || !runs_.Has(Backing::kShared) ||
      getrlimit(RLIMIT_CORE, &limit) != 0 || limit.rlim_cur == 0) {
    return;
  }
  guards_core_dumps_ = true;
  guarded = this;
  struct sigaction ours {};
  ours.sa_sigaction = OnFatalSignal;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigfillset(&ours.sa_mask);
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
    struct sigaction former {};
    if (sigaction(number, nullptr, &former) == 0 && former.sa_handler == SIG_DFL) {
      sigaction(number, &ours, nullptr);
    }
  }
}

void SharedHeap::OnFatalSignal(int number, siginfo_t* info, void*) {
  // A signal that was only sent does not end a container's first process, nor a program whose own
  // handler has passed it on to this one.
  struct sigaction installed {};
  sigaction(number, nullptr, &installed);
  const bool was_sent = info == nullptr || info->si_code <= 0;
  if (was_sent && (installed.sa_sigaction != OnFatalSignal || getpid() == 1)) return;

  SharedHeap& heap = *guarded;
  // Kept, so that nothing is committed or moved any more.
  if (heap.mutex_.try_lock()) {
    heap.runs_.ForEach(0, heap.size_, [&](const PageRun& run) {
      if (run.backing != Backing::kShared && run.backing != Backing::kViewed) return true;
      if ((run.protection & PROT_READ) == 0) return true;
      const bool shared = run.backing == Backing::kShared;
      TouchedPages touched =
          shared ? TouchedPages(heap.file_.descriptor(), heap.base_) : TouchedPages();
      uint64_t hole = run.begin;
      const auto exclude_until = [&](uint64_t end) {
        if (end - hole >= kLeastExcluded) kernel::Advise(heap.At(hole), end - hole, MADV_DONTDUMP);
      };
      for (uint64_t chunk = run.begin; chunk < run.end; chunk += kChunkSize) {
        const auto pages = touched.Find(heap.At(chunk), std::min(kChunkSize, run.end - chunk));
        for (size_t page = 0; page < pages.size(); ++page) {
          if (!pages[page]) continue;
          exclude_until(chunk + page * PageSize());
          hole = chunk + (page + 1) * PageSize();
        }
      }
      exclude_until(run.end);
      return true;
    });
  }
  signal(number, SIG_DFL);
  // With the same details, so that the core names the original cause.
  kernel::Call(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, kernel::Word(info));
}

}  // namespace gcoffload::binding
