// The entry point of libgcoffload-hotspot.so. It checks the JVM, and then installs every hook or
// none.
#include <list>

#include "client/bindings/common/sandbox.h"
#include "client/bindings/hotspot/fallback.h"
#include "client/bindings/hotspot/marking.h"

namespace gcoffload::hotspot {
namespace {

using binding::Need;

class Agent {
 public:
  Agent(const void* in_libjvm, const binding::Settings& settings)
      : settings_(settings), jvm_(in_libjvm) {
    for (std::unique_ptr<Collector>& collector : Collector::AllOf(jvm_)) {
      const Collector::Traits& traits = collector->traits();
      if (traits.concurrent()) {
        log_meter_.emplace(jvm_.libjvm(), traits.log, traits.log_size_flag);
        request_hook_.emplace(jvm_.libjvm(), traits.heap);
      }
      if (!traits.log_reader.empty()) log_hook_.emplace(jvm_.libjvm(), traits.log_reader);
      for (TaskHook& hook : markings_.emplace_back(common_, std::move(collector)).Hooks()) {
        task_hooks_.push_back(std::move(hook));
      }
    }
  }

  void Install() {
    if (std::getenv(binding::kCountersVariable) != nullptr) {
      TimePauses(jvm_.libjvm(), [](auto pause) { TheTally().CountPause(pause); });
    }
    for (TaskHook& hook : task_hooks_) hook.Install();
    if (settings_.disabled) return;
    if (log_meter_) log_meter_->Install();
    if (log_hook_) log_hook_->Install();
    if (request_hook_) request_hook_->Install();
    heap_.Install();
    jvm_.libjvm().Rest();
    steward_.Start();
  }

 private:
  const binding::Settings settings_;
  Jvm jvm_;
  JavaHeap heap_{jvm_};
  DescribedHeap described_{jvm_, heap_, settings_};
  Steward steward_{jvm_, heap_, described_};
  Common common_{jvm_, settings_, heap_, described_, steward_};
  std::list<Marking> markings_;
  std::vector<TaskHook> task_hooks_;
  std::optional<LogMeter> log_meter_;
  std::optional<LogHook> log_hook_;
  std::optional<RequestHook> request_hook_;
};

void Load(const void* in_libjvm) {
  const binding::Settings settings = binding::Settings::FromEnvironment(TheTally());
  const bool allowed = SandboxAllows(Need::kOffloading) && SandboxAllows(Need::kPeeking);
  bool is_serial = false;
  const Reason reason = Attempt([&] {
    Require(allowed, "a seccomp filter forbids a system call that offloading needs");
    try {
      // Never destroyed: GC threads go on while the process exits.
      (new Agent(in_libjvm, settings))->Install();
    } catch (const SerialUnserved&) {
      is_serial = true;
      throw;
    }
  });
  if (reason == kNoReason) return TheTally().CountProcess(true);
  TheTally().CountDeclinedProcess(is_serial);
  if (!settings.disabled) TellWhyNot(settings, !allowed);
}

}  // namespace
}  // namespace gcoffload::hotspot

// `vm` is the JavaVM, or any other address in libjvm. Any result but 0 stops the JVM.
extern "C" int Agent_OnLoad(const void* vm, const char* options, void* /*reserved*/) {
  if (options != nullptr && *options != '\0') {
    std::fprintf(stderr, "gcoffload: the agent takes no options, but was given \"%s\"\n", options);
    return 1;
  }
  // Both `gcoffload exec` and the command line may bring the agent.
  static bool loaded = false;
  if (!std::exchange(loaded, true)) gcoffload::hotspot::Load(vm);
  return 0;
}
