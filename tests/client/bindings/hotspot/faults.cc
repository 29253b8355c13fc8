// Preloaded into a JVM, this comes between the agent and libgcoffload. FAULT chooses what it does:
//
//   lose           hides the references of Churn's nodes from the daemon
//   lose-arrays    hides those of all arrays
//   lose-weak      lists no Reference whose referent is unmarked
//   lose-slots     lists half of the slots
//   miscount       gives Churn's nodes another size
//   signal N PID   stops the daemon before its third cycle's first closure, and sends it signal N
//                  while that call waits
//   signal-search N PID   the same in its second search for slots
//   slow           makes each cycle take eight seconds longer
//   tell-due       prints a line for each cycle that brings a deadline
//   hold FOLDER    creates FOLDER/held when the first concurrent closure is done, and keeps it
//                  pending until FOLDER/go exists
#include <dlfcn.h>
#include <gcoffload.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

// The JVM loads the library privately, where RTLD_NEXT does not look.
#define REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libgcoffload.so.0", RTLD_LAZY), #function))

namespace {

bool has_released = false;

std::optional<std::istringstream> Fault(const std::string& name) {
  const char* const text = std::getenv("FAULT");
  std::istringstream words(text != nullptr ? text : "");
  std::string first;
  if (words >> first && first == name) return words;
  return std::nullopt;
}

void StopAndSignal(std::istringstream& fault) {
  int number = 0;
  pid_t daemon = 0;
  fault >> number >> daemon;
  kill(daemon, SIGSTOP);
  std::thread([=] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    kill(daemon, number);
  }).detach();
}

}  // namespace

gco_status gco_row_add(gco_heap* heap, const gco_row_desc* desc, uint32_t* row) {
  static const bool loses = Fault("lose").has_value();
  static const bool loses_arrays = Fault("lose-arrays").has_value();
  static const bool miscounts = Fault("miscount").has_value();
  static const auto real = REAL(gco_row_add);
  gco_row_desc changed = *desc;
  const bool is_node =
      desc->size_base == 24 && desc->run_count == 1 && desc->runs[0].count.addend == 3;
  if ((loses && is_node) || (loses_arrays && desc->size_scale != 0)) changed.run_count = 0;
  if (miscounts && is_node) changed.size_base = 16;
  return real(heap, &changed, row);
}

gco_status gco_cycle_due(gco_heap* heap, uint32_t within_ms, uint32_t expected_ms) {
  if (Fault("tell-due")) std::fputs("due\n", stderr);
  return REAL(gco_cycle_due)(heap, within_ms, expected_ms);
}

gco_status gco_pre_closure(gco_heap* heap) {
  static int cycles = 0;
  const gco_status status = REAL(gco_pre_closure)(heap);
  // The policy halves a first cycle's time, and HotSpot may take over a second on a busy machine.
  if (Fault("slow")) std::this_thread::sleep_for(std::chrono::seconds(8));
  if (auto fault = Fault("signal"); fault && ++cycles == 3) StopAndSignal(*fault);
  return status;
}

gco_status gco_post_closure(gco_heap* heap, uint32_t strengths, gco_list* dead) {
  const gco_status status = REAL(gco_post_closure)(heap, strengths, dead);
  if (Fault("lose-weak")) dead->count = 0;
  return status;
}

gco_status gco_find_slots(gco_heap* heap, const gco_slot_query* query, gco_slots* found) {
  static int searches = 0;
  if (auto fault = Fault("signal-search"); fault && ++searches == 2) StopAndSignal(*fault);
  const gco_status status = REAL(gco_find_slots)(heap, query, found);
  if (Fault("lose-slots")) found->slot_count /= 2;
  return status;
}

gco_status gco_release(gco_heap* heap) {
  has_released = true;
  return REAL(gco_release)(heap);
}

gco_status gco_closure_poll(gco_heap* heap, gco_list* deferred) {
  static std::optional<gco_list> held;
  std::filesystem::path folder;
  if (auto fault = Fault("hold")) *fault >> folder;
  if (folder.empty() || has_released || (!held && exists(folder / "go"))) {
    return REAL(gco_closure_poll)(heap, deferred);
  }
  if (!held) {
    if (const gco_status status = REAL(gco_closure_poll)(heap, deferred); status != GCO_OK) {
      return status;
    }
    held = *deferred;
    std::ofstream(folder / "held").flush();
  }
  if (!exists(folder / "go")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return GCO_PENDING;
  }
  *deferred = *held;
  held.reset();
  return GCO_OK;
}
