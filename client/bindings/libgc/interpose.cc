// The functions of libgc that this library takes over when it is preloaded.
//
// libgc is recognised by its first mmap, which GC_init makes before it takes any lock. That works
// whatever the library is called, and when the program reaches it through dlopen and dlsym. It may
// happen before this library's constructors have run, so all here is initialised statically.
#include "client/bindings/libgc/interpose.h"

#include <pthread.h>

using namespace gcoffload;
using namespace gcoffload::libgc;

namespace {

// Sequentially consistent: each is written about once.
constinit std::atomic<GC_on_collection_event_proc> programs_on_event = nullptr;
constinit std::atomic<GC_start_callback_proc> programs_on_start = nullptr;
constinit std::atomic<bool> has_stop_function = false;
// With any other model, a thread's first access calls malloc.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool in_try_to_collect = false;

// Most system calls are cancellation points.
class Undisturbed {
 public:
  Undisturbed() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  ~Undisturbed() { pthread_setcancelstate(cancel_state_, nullptr); }

 private:
  KeepErrno keep_;
  int cancel_state_ = 0;
};

bool IsPauseHidden() {
  const Rounds* const rounds = adapter.load()->rounds();
  return rounds != nullptr && rounds->is_hidden();
}

// The program's callback runs outside the adapter's part, so that it times all of the mark.
void OnEvent(GC_EventType event) {
  const GC_on_collection_event_proc chained = IsPauseHidden() ? nullptr : programs_on_event.load();
  const bool begins = event == GC_EVENT_MARK_START || event == GC_EVENT_PRE_STOP_WORLD;
  if (begins && chained != nullptr) chained(event);
  {
    const Undisturbed undisturbed;
    adapter.load()->OnEvent(event, in_try_to_collect || has_stop_function);
  }
  if (!begins && chained != nullptr && !IsPauseHidden()) chained(event);
}

void OnStart() {
  const GC_start_callback_proc chained = programs_on_start;
  if (chained != nullptr && !IsPauseHidden()) chained();
}

void PushRoots() {
  const KeepErrno keep;
  adapter.load()->PushRoots();
}

GC_ms_entry* Rewind(GC_word*, GC_ms_entry*, GC_ms_entry*, GC_word) {
  return reinterpret_cast<GC_ms_entry*>(adapter.load()->Rewind());
}

int ShouldStop() { return adapter.load()->rounds()->ShouldStop() ? 1 : 0; }

void AtSafepoint(Rounds& rounds) {
  if (!rounds.IsStepDue()) return;
  Rounds::Next next;
  do {
    {
      const Undisturbed undisturbed;
      next = rounds.Step(has_stop_function, next.step);
    }
    const KeepErrno keep;
    if (next.pause) rounds.Pause();
  } while (next.step);
}

template <typename Function>
bool IsServed(Function* function) {
  const Adapter* const started = adapter;
  return started != nullptr && started->libgc().library.Contains(reinterpret_cast<void*>(function));
}

template <typename Function>
Rounds* RoundsOf(Function* function) {
  return IsServed(function) ? adapter.load()->rounds() : nullptr;
}

// Null unless the call comes from the libgc that is served.
Adapter* AdapterOfCaller(const void* caller) {
  Adapter* const started = adapter;
  return started != nullptr && started->libgc().library.Contains(caller) ? started : nullptr;
}

// As NextDefinition, for functions that are called too often to search each time.
template <auto kMember>
auto CachedNext(const char* name, const void* caller) {
  using Function = decltype(+(adapter.load()->libgc().*kMember));
  static constinit std::atomic<void*> in_search_order = nullptr;
  if (const Adapter* const own = AdapterOfCaller(caller)) return own->libgc().*kMember;
  void* const next = NextInOrder(in_search_order, name);
  return reinterpret_cast<Function>(next != nullptr ? next : NextDefinition(name, caller));
}

template <typename Function>
bool DisturbsMark(Function* function, const void* caller) {
  Rounds* const rounds = RoundsOf(function);
  return rounds != nullptr && AdapterOfCaller(caller) == nullptr && rounds->NoteUseOfMarks();
}

// So that `gcoffload exec` can tell a program without libgc from one that it could not serve.
[[gnu::destructor]] void OnExit() {
  if (adapter != nullptr || std::getenv(binding::kCountersVariable) == nullptr) return;
  if (AnyLibgc()) binding::Tally().CountProcess(false);
}

}  // namespace

Adapter* gcoffload::libgc::AdapterFor(const void* caller) {
  if (Adapter* const started = adapter) {
    return started->libgc().library.Contains(caller) ? started : nullptr;
  }
  static constinit std::atomic_flag taken;
  const Library library = LibgcAt(caller);
  if (!library || taken.test_and_set()) return nullptr;
  WatchForks();
  auto* const created = new (std::nothrow) Adapter(library, {PushRoots, Rewind, ShouldStop});
  if (created == nullptr) return nullptr;
  // The program may have set these before GC_init.
  if (Rounds* const rounds = created->rounds()) {
    const Libgc& libgc = created->libgc();
    if (libgc.is_automatic_disabled() != 0) rounds->postponement().SetByProgram(true);
    programs_on_start = libgc.get_on_start();
    libgc.set_on_start(OnStart);
  }
  adapter = created;
  if (const Libgc& libgc = created->libgc(); libgc.set_on_event != nullptr) {
    programs_on_event = libgc.get_on_event();
    libgc.set_on_event(OnEvent);
  }
  return created;
}

#define GCO_NEXT(name) \
  reinterpret_cast<decltype(&(name))>(NextDefinition(#name, __builtin_return_address(0)))

GCO_INTERPOSE void GC_set_on_collection_event(GC_on_collection_event_proc callback) {
  const auto next = GCO_NEXT(GC_set_on_collection_event);
  if (!IsServed(next)) return next(callback);
  programs_on_event = callback;
}

GCO_INTERPOSE GC_on_collection_event_proc GC_get_on_collection_event() {
  const auto next = GCO_NEXT(GC_get_on_collection_event);
  return IsServed(next) ? programs_on_event.load() : next();
}

GCO_INTERPOSE void GC_set_start_callback(GC_start_callback_proc callback) {
  const auto next = GCO_NEXT(GC_set_start_callback);
  if (RoundsOf(next) == nullptr) return next(callback);
  programs_on_start = callback;
}

GCO_INTERPOSE GC_start_callback_proc GC_get_start_callback() {
  const auto next = GCO_NEXT(GC_get_start_callback);
  return RoundsOf(next) != nullptr ? programs_on_start.load() : next();
}

GCO_INTERPOSE int GC_try_to_collect(GC_stop_func stop) {
  const bool outer = std::exchange(in_try_to_collect, true);
  const int finished = GCO_NEXT(GC_try_to_collect)(stop);
  in_try_to_collect = outer;
  return finished;
}

GCO_INTERPOSE void GC_set_stop_func(GC_stop_func stop) {
  static const GC_stop_func never = GCO_NEXT(GC_get_stop_func)();
  has_stop_function = stop != never;
  GCO_NEXT(GC_set_stop_func)(stop);
}

GCO_INTERPOSE void GC_set_disable_automatic_collection(int disabled) {
  const auto next = GCO_NEXT(GC_set_disable_automatic_collection);
  Rounds* const rounds = RoundsOf(next);
  rounds != nullptr ? rounds->postponement().SetByProgram(disabled != 0) : next(disabled);
}

GCO_INTERPOSE int GC_get_disable_automatic_collection() {
  const auto next = GCO_NEXT(GC_get_disable_automatic_collection);
  Rounds* const rounds = RoundsOf(next);
  return rounds != nullptr ? int{rounds->postponement().set_by_program()} : next();
}

GCO_INTERPOSE int GC_expand_hp(size_t bytes) {
  const auto next = GCO_NEXT(GC_expand_hp);
  const int expanded = next(bytes);
  if (Rounds* const rounds = RoundsOf(next); rounds && expanded) rounds->NoteExpansion(bytes);
  return expanded;
}

// libgc calls this for every few kilobytes that it allocates.
GCO_INTERPOSE int GC_should_invoke_finalizers() {
  const void* const caller = __builtin_return_address(0);
  if (Adapter* const own = AdapterOfCaller(caller)) {
    if (own->IsTendingDue()) {
      const Undisturbed undisturbed;
      own->TendMemory();
    }
    if (own->rounds() != nullptr) AtSafepoint(*own->rounds());
  }
  return CachedNext<&Libgc::should_finalize>(__func__, caller)();
}

// All that was dead has been swept by the time that a mark starts.
GCO_INTERPOSE int GC_is_marked(const void* object) {
  const auto next = CachedNext<&Libgc::is_marked>(__func__, __builtin_return_address(0));
  return DisturbsMark(next, __builtin_return_address(0)) ? 1 : next(object);
}

GCO_INTERPOSE void GC_set_mark_bit(const void* object) {
  const auto next = CachedNext<&Libgc::set_mark>(__func__, __builtin_return_address(0));
  DisturbsMark(next, __builtin_return_address(0));
  next(object);
}

GCO_INTERPOSE void GC_clear_mark_bit(const void* object) {
  const auto next = CachedNext<&Libgc::clear_mark>(__func__, __builtin_return_address(0));
  DisturbsMark(next, __builtin_return_address(0));
  next(object);
}
