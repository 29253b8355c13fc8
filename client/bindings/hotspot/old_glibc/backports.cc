// What the agent and its C++ runtime use of glibc that 2.28 lacks. These serve on every glibc, so
// that all tests run them, and nothing outside the agent sees them.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <span>

#include "client/bindings/common/system_calls.h"

namespace {

namespace kernel = gcoffload::kernel;

// Copied at load time, as strerror may allocate.
const auto kErrorTexts = [] {
  std::array<std::array<char, 64>, EHWPOISON + 1> texts{};
  for (int error = 0; auto& text : texts) {
    std::snprintf(text.data(), text.size(), "%s", std::strerror(error++));
  }
  return texts;
}();

// Setting the date meanwhile changes the length of one wait.
timespec ByWallClock(clockid_t clock, const timespec& deadline) {
  constexpr int64_t kSecond = 1'000'000'000;
  timespec now{};
  timespec wall{};
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  const int64_t nanoseconds = wall.tv_nsec + deadline.tv_nsec - now.tv_nsec + kSecond;
  return {wall.tv_sec + deadline.tv_sec - now.tv_sec - 1 + nanoseconds / kSecond,
          nanoseconds % kSecond};
}

struct Search {
  const char* address;
  dl_find_object* result;
};

int DescribeIfItHolds(dl_phdr_info* object, size_t /*size*/, void* argument) {
  const Search& search = *static_cast<Search*>(argument);
  char* first = nullptr;
  char* end = nullptr;
  char* frames = nullptr;
  bool holds = false;
  for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    char* const start = reinterpret_cast<char*>(object->dlpi_addr + segment.p_vaddr);
    if (segment.p_type == PT_GNU_EH_FRAME) frames = start;
    if (segment.p_type != PT_LOAD) continue;
    if (first == nullptr) first = start;  // they are in ascending order
    end = start + segment.p_memsz;
    // The gap between an old loader's segments is 2 MiB, and the agent may be mapped into it.
    holds |= search.address >= start && search.address < end;
  }
  if (!holds) return 0;
  // Getting the real one takes a lock that a thread stopped at a safepoint may hold.
  thread_local link_map map;
  map = {.l_addr = object->dlpi_addr, .l_name = const_cast<char*>(object->dlpi_name)};
  *search.result = {
      .dlfo_map_start = first, .dlfo_map_end = end, .dlfo_link_map = &map, .dlfo_eh_frame = frames};
  return 1;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

char __libc_single_threaded = 0;

int _dl_find_object(void* address, dl_find_object* result) noexcept {
  Search search{static_cast<const char*>(address), result};
  return dl_iterate_phdr(DescribeIfItHolds, &search) != 0 ? 0 : -1;
}

int fstat(int file, struct stat* status) noexcept {
  return static_cast<int>(
      kernel::Call(SYS_newfstatat, file, kernel::Word(""), kernel::Word(status), AT_EMPTY_PATH));
}

ssize_t getdents64(int folder, void* entries, size_t size) noexcept {
  return kernel::Call(SYS_getdents64, folder, kernel::Word(entries), size);
}

pid_t gettid() noexcept { return static_cast<pid_t>(kernel::Call(SYS_gettid)); }

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* deadline) {
  const timespec until = ByWallClock(clock, *deadline);
  return pthread_cond_timedwait(condition, mutex, &until);
}

int pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock,
                            const timespec* deadline) noexcept {
  const timespec until = ByWallClock(clock, *deadline);
  return pthread_mutex_timedlock(mutex, &until);
}

const char* strerrordesc_np(int error) noexcept {
  return static_cast<size_t>(error) < kErrorTexts.size() ? kErrorTexts[error].data() : nullptr;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
