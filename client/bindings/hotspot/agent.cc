// The entry point of libgcoffload-hotspot.so. It checks the JVM, and then installs every hook or
// none.
#include <pthread.h>

#include <list>

#include "client/bindings/common/process_limits.h"
#include "client/bindings/hotspot/decline.h"
#include "client/bindings/hotspot/fallback.h"
#include "client/bindings/hotspot/marking.h"

namespace gcoffload::hotspot {
namespace {

class Agent {
 public:
  Agent(const void* vm, binding::Tally& tally)
      : jvm_(vm), common_{jvm_, settings_, tally, tenant_} {
    for (std::unique_ptr<Collector>& collector : Collector::AllOf(jvm_)) {
      const Collector::Traits& traits = collector->traits();
      if (traits.concurrent()) log_meter_.emplace(jvm_.libjvm(), traits.log, traits.log_size_flag);
      if (!traits.log_reader.empty()) log_hook_.emplace(jvm_.libjvm(), traits.log_reader);
      for (TaskHook& hook : markings_.emplace_back(common_, std::move(collector)).Hooks()) {
        task_hooks_.push_back(std::move(hook));
      }
    }
  }

  void Install() {
    the_agent = this;
    if (std::getenv(binding::kCountersVariable) != nullptr) {
      TimePauses(jvm_.libjvm(), [this](auto pause) { common_.tally.CountPause(pause); });
    }
    for (TaskHook& hook : task_hooks_) hook.Install();
    if (settings_.disabled) return;
    if (log_meter_) log_meter_->Install();
    if (log_hook_) log_hook_->Install();
    pthread_atfork(nullptr, nullptr, [] { the_agent->file_.MakePrivate(); });
    mmap_hook_.Install();
  }

 private:
  static void* Map(void* address, size_t size, int protection, int flags, int file, off_t offset) {
    return the_agent->file_.Map(address, size, protection, flags, file, offset);
  }

  static inline Agent* the_agent = nullptr;

  const binding::Settings settings_ = binding::Settings::FromEnvironment();
  Jvm jvm_;
  HeapFile file_{jvm_};
  Tenant tenant_{jvm_, file_, settings_.stall_ms};
  Common common_;
  std::list<Marking> markings_;
  std::vector<TaskHook> task_hooks_;
  std::optional<LogMeter> log_meter_;
  std::optional<LogHook> log_hook_;
  MmapHook mmap_hook_{jvm_.libjvm(), Map};
};

}  // namespace
}  // namespace gcoffload::hotspot

extern "C" DeclineJvm gcoffload_decline_jvm;
void gcoffload_decline_jvm(const char* why) {
  gcoffload::hotspot::SayDeclined(why);
  gcoffload::binding::Tally().CountDeclinedProcess();
}

// `vm` is the JavaVM, a static of libjvm's. Any result but 0 stops the JVM.
extern "C" int Agent_OnLoad(const void* vm, const char* options, void* /*reserved*/) {
  using namespace gcoffload;
  // Both `gcoffload exec` and the command line may name the agent.
  static bool loaded = false;
  if (std::exchange(loaded, true)) return 0;
  if (options != nullptr && *options != '\0') {
    std::fprintf(stderr, "gcoffload: the agent takes no options, but was given \"%s\"\n", options);
    return 1;
  }
  binding::RememberSeccompFilters();
  // Neither is ever destroyed: GC threads go on while the process exits.
  static auto* const tally = new binding::Tally;
  if (hotspot::Attempt([&] { (new hotspot::Agent(vm, *tally))->Install(); }) == GCO_FALLBACK_NONE) {
    tally->CountProcess(true);
  } else {
    tally->CountDeclinedProcess();
  }
  return 0;
}
