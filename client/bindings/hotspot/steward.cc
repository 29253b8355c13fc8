#include "client/bindings/hotspot/steward.h"

#include <linux/futex.h>
#include <pthread.h>

#include <thread>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/common/system_calls.h"
#include "client/bindings/hotspot/fallback.h"

namespace gcoffload::hotspot {
namespace {

using namespace std::chrono_literals;

// So a JVM that ends sooner pays for none of this.
constexpr Clock::duration kBetweenLooks = 1s;
// One look in this many tries the daemon though there is nothing to tell it.
constexpr int kLooksPerTry = 5;
// All other threads wait this long while a part of the heap is shared.
constexpr Clock::duration kSharingStep = 4ms;
// Long work rests this many times as long as it ran, which leaves a CPU quota to the program.
constexpr int kRestFactor = 3;
// Of what offloading gains. On some virtual machines the copying takes 4 ms a MiB, which a JVM
// with few whole-heap cycles would never get back.
constexpr double kShareForHugePages = 0.5;

// Anyone on the host can read a thread's name, with no daemon and nothing set up beforehand.
void NameThread(const char* why_unserved) {
  char name[16] = "gcoffload";
  if (why_unserved != nullptr) std::snprintf(name, sizeof name, "gco:%.11s", why_unserved);
  pthread_setname_np(pthread_self(), name);
}

void StartThread(std::function<void()> body) {
  sigset_t all;
  sigset_t former;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  const auto run = [](void* function) -> void* {
    pthread_detach(pthread_self());
    NameThread(nullptr);
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  // The JVM is served without it too.
  pthread_create(&thread, nullptr, run, new std::function<void()>(std::move(body)));
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

// To an absolute time, so that HeldThreads may interrupt it. On a futex, as every JVM waits on
// those, while a filter may kill for clock_nanosleep.
void Sleep(Clock::duration time) {
  const uint64_t end = Nanoseconds((Clock::now() + time).time_since_epoch());
  const timespec until{static_cast<time_t>(end / 1'000'000'000),
                       static_cast<long>(end % 1'000'000'000)};
  const uint32_t never_woken = 0;
  do {
    kernel::Call(SYS_futex, kernel::Word(&never_woken), FUTEX_WAIT_BITSET_PRIVATE, 0,
                 kernel::Word(&until), 0, FUTEX_BITSET_MATCH_ANY);
  } while (Nanoseconds(Clock::now().time_since_epoch()) < end);
}

// Calls `step` until it returns true.
template <typename Step>
void Gently(Step step) {
  for (Clock::time_point start = Clock::now(); !step(); start = Clock::now()) {
    Sleep(kRestFactor * (Clock::now() - start));
  }
}

bool HostGivesHugePagesUnasked() {
  char setting[64] = "";
  const Descriptor file(open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY | O_CLOEXEC));
  return read(file.get(), setting, sizeof setting - 1) > 0 &&
         std::string_view(setting).starts_with("[always]");
}

}  // namespace

Steward::Steward(const Jvm& jvm, JavaHeap& heap, DescribedHeap& described)
    : heap_(heap),
      described_(described),
      has_huge_pages_natively_(jvm.Flag("UseTransparentHugePages") || HostGivesHugePagesUnasked()) {
}

void Steward::Start() {
  StartThread([this] { Work(); });
}

void Steward::Work() {
  Reason shown = kNoReason;
  uint64_t looks = 0;
  for (Sleep(kBetweenLooks); binding::SandboxAllows(binding::Need::kOffloading);
       Sleep(kBetweenLooks)) {
    if (++looks % kLooksPerTry == 0 || TheTally().HasNews()) {
      const Reason absence = described_.GiveAccount().value_or(shown);
      if (std::exchange(shown, absence) != absence) {
        NameThread(absence == kNoReason ? nullptr : NameOf(absence));
      }
    }
    heap_.Tidy();
    if (sharing_asked_.exchange(false)) {
      Gently([&] { return heap_.Share(Clock::now() + kSharingStep) != kNotShared; });
    }
    if (offloads_.exchange(false) || has_huge_pages_natively_) {
      Gently([&] { return CopyIntoHugePage(); });
    }
  }
}

void Steward::NoteOffload(binding::Seconds gain) {
  seconds_to_spend_ += kShareForHugePages * std::max(gain.count(), 0.0);
  offloads_ = true;
}

// True if there is no more to do for now.
bool Steward::CopyIntoHugePage() {
  if (seconds_to_spend_ <= 0 && !has_huge_pages_natively_) return true;
  const Clock::duration before = CpuTime();
  const bool is_done = heap_.UseHugePages(Clock::now());
  const binding::Seconds spent = CpuTime() - before;
  seconds_to_spend_ -= spent.count();
  TheTally().AddSavedCpu(-spent);
  return is_done;
}

void TellWhyNot(const binding::Settings& settings, bool is_sandboxed) {
  StartThread([settings, is_sandboxed] {
    NameThread(is_sandboxed ? NameOf(kSeccomp) : "declined");
    Sleep(kBetweenLooks);
    std::optional<binding::Member> member;
    for (; binding::SandboxAllows(binding::Need::kOffloading); Sleep(10 * kBetweenLooks)) {
      if (!member) member.emplace(settings, TheTally(), GCO_POLICY_ERROR);
      member->GiveAccount();
    }
    Sleep(Clock::duration::max() / 2);  // leaving would make calls too
  });
}

}  // namespace gcoffload::hotspot
