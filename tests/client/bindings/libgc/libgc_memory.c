/* Does to libgc's heap what would tell shared memory from private memory. At the end it prints its
 * peak memory in KiB on standard error. */
#define _GNU_SOURCE
#define GC_NO_THREAD_REDIRECTS
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/bindings/common/filters.h"
#include "tests/client/bindings/libgc/scenarios.h"

static Node* volatile kept;

static long StatusKib(const char* field) {
  char text[4096] = "";
  const int file = open("/proc/self/status", O_RDONLY);
  Must(read(file, text, sizeof text - 1) > 0);
  close(file);
  return strtol(strstr(text, field) + strlen(field), NULL, 10);
}

/* What memfds hold that is not resident here. */
static long HiddenKib(void) {
  long held = -StatusKib("RssShmem:");
  struct stat file;
  for (int number = 3; number < 1024; ++number) {
    if (fcntl(number, F_GET_SEALS) >= 0 && (fcntl(number, F_GETFL) & O_ACCMODE) == O_RDWR &&
        fstat(number, &file) == 0) {
      held += file.st_blocks / 2;
    }
  }
  return held > 0 ? held : 0;
}

static long peak_kib;
static void NoteMemory(void) {
  const long now = StatusKib("VmRSS:") + HiddenKib();
  const long highest = StatusKib("VmHWM:");
  if (now > peak_kib) peak_kib = now;
  if (highest > peak_kib) peak_kib = highest;
}

static int ChangeTree(void* unused) {
  (void)unused;
  kept->value = 2;
  kept->left = NULL;
  return 0;
}

static void RawForks(void) {
  static char stack[1 << 16];
  kept = Tree(kDepth, 1);
  Churn();
  if (_Fork() == 0) _exit(ChangeTree(NULL));
  wait(NULL);
  printf("after _Fork: %zu\n", Sum(kept));
  Churn();
  Must(clone(ChangeTree, stack + sizeof stack, SIGCHLD, NULL) > 0);
  wait(NULL);
  Churn();
  printf("after clone: %zu\n", Sum(kept));
}

static void PrintProtection(const char* when, const char* page) {
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[512]; fgets(line, sizeof line, maps);) {
    char* rest = NULL;
    const uintptr_t begin = strtoul(line, &rest, 16);
    const uintptr_t end = strtoul(rest + 1, &rest, 16);
    if ((uintptr_t)page - begin < end - begin) printf("%s:%.4s\n", when, rest);
  }
  fclose(maps);
}

static void Protections(void) {
  static const int kProtections[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE | PROT_EXEC};
  char* pages = memset(NewPages(4), 7, 4 * kPage);
  for (int i = 0; i < 3; ++i) Must(mprotect(pages + i * kPage, kPage, kProtections[i]) == 0);
  Churn();
  ForkAndWait();
  for (int i = 0; i < 4; ++i) PrintProtection("after the fork", pages + i * kPage);
  Churn();
  for (int i = 0; i < 4; ++i) PrintProtection("later", pages + i * kPage);
  Must(mprotect(pages, kPage, PROT_READ) == 0);
  printf("under the guard: %d\n", pages[0]);
}

static void Discards(void) {
  char* pages = memset(NewPages(3), 7, 3 * kPage);
  Churn();
  Must(madvise(pages, kPage, MADV_DONTNEED) == 0);
  printf("%d %d, freeing: %d\n", pages[0], pages[kPage], madvise(pages, kPage, MADV_FREE));
  ForkAndWait();
  Must(madvise(pages + kPage, kPage, MADV_DONTNEED) == 0);
  Churn();
  printf("%d %d %d\n", pages[0], pages[kPage], pages[2 * kPage]);
}

/* The daemon would not see what is stored in a page that has replaced one of the heap's. */
static void Remaps(void) {
  char* volatile object = GC_MALLOC(3 * kPage);
  Node** page = (Node**)(object + kPage);
  Churn();
  Must(mmap(page, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
       page);
  *page = Tree(kDepth, 1);
  Churn();
  printf("%zu\n", Sum(*(Node**)(object + kPage)));
}

static void GrowUnder(int resource, rlim_t bytes) {
  Churn();
  const struct rlimit limit = {bytes, bytes};
  Must(setrlimit(resource, &limit) == 0);
  kept = Tree(kDepth + 2, 1);
  Churn();
  void* more = malloc(10 * kMib);
  printf("%zu, malloc: %d\n", Sum(kept), more != NULL);
  free(more);
}

static void AmpleAddressLimit(void) { GrowUnder(RLIMIT_AS, 1000 * kMib); }
static void TightAddressLimit(void) {
  GrowUnder(RLIMIT_AS, (StatusKib("VmSize:") << 10) + 100 * kMib);
}

static void FileSizeLimit(void) {
  ForkAndWait();
  const struct rlimit limit = {kMib, kMib};
  Must(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  Churn();
  puts("no SIGXFSZ");
}

static void KillingFilter(void) {
  Must(InstallFilter(SYS_socket, SECCOMP_RET_KILL_PROCESS));
  Churn();
  puts("no SIGSYS");
}

static void Sparse(void) {
  enum { kSize = 1500 * kMib + 100 };
  /* Its only reference points at its last byte. */
  static char* volatile* holder;
  holder = GC_MALLOC(sizeof *holder);
  *holder = (char*)GC_MALLOC_ATOMIC(kSize) + kSize - 1;
  **holder = 1;
  GC_expand_hp(500 * kMib);
  Churn();
  ForkAndWait();
  Churn();
  printf("%d, still allocated: %d\n", **holder, GC_base(*holder) != NULL);
}

static void ManyForks(void) {
  for (int i = 0; i < 3; ++i) {
    kept = NULL;
    GC_gcollect();
    kept = Tree(kDepth + 4, i);
    NoteMemory();
    ForkAndWait();
    for (Node* node = kept; node; node = node->left) ++node->value;
    NoteMemory();
  }
  printf("%zu\n", Sum(kept));
}

static void ManyRoots(void) {
  enum { kWords = 8 << 20, kDistinct = 200000 };
  Node** roots = calloc(kWords, sizeof(Node*));
  GC_add_roots(roots, roots + kWords);
  for (int i = 0; i < kWords; ++i) roots[i] = i < kDistinct ? Tree(0, i) : roots[i % 7];
  Churn();
  uintptr_t sum = 0;
  for (int i = 0; i < kDistinct; ++i) sum += Sum(roots[i]);
  printf("%zu\n", sum);
}

/* Threads that libgc does not know write to the heap while it moves back and forth. */
enum { kCells = 1024, kSpacing = kPage / sizeof(long) };
static volatile long* cells;
static atomic_int done;
static int pipe_ends[2];

static void* CountInHeap(void* lost) {
  for (long round = 0; !done; ++round) {
    for (int i = 0; i < kCells; ++i) *(long*)lost += cells[i * kSpacing]++ != round;
  }
  return NULL;
}

static void* ReadIntoHeap(void* lost) {
  for (long round = 1; !done; ++round) {
    volatile long* cell = &cells[round % kCells * kSpacing + 1];
    Must(write(pipe_ends[1], &round, sizeof round) == sizeof round);
    *(long*)lost += read(pipe_ends[0], (void*)cell, sizeof round) != sizeof round || *cell != round;
  }
  return NULL;
}

static void* WaitInPoll(void* interrupted) {
  struct pollfd end = {*(int*)interrupted, POLLIN, 0};
  *(long*)interrupted = poll(&end, 1, -1) != 1;
  return NULL;
}

static void OnAlarm(int number) { (void)number; }

static void* AwaitAlarm(void* unused) {
  printf("interrupted: %d\n", poll(NULL, 0, 20000) < 0);
  return unused;
}

static void SignalInMove(void) {
  cells = memset(NewPages(1 << 14), 1, (size_t)kPage << 14);
  GC_gcollect();
  signal(SIGALRM, OnAlarm);
  pthread_t thread;
  pthread_create(&thread, NULL, AwaitAlarm, NULL);
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &alarm, NULL);
  usleep(500000);
  ualarm(3000, 0);
  ForkAndWait();
  pthread_join(thread, NULL);
  Churn();
}

static void UnknownThreads(void) {
  cells = memset(NewPages(kCells), 0, (size_t)kCells * kPage);
  int lifeline[2];
  Must(pipe(pipe_ends) == 0 && pipe(lifeline) == 0);
  void* (*const bodies[])(void*) = {CountInHeap, ReadIntoHeap, WaitInPoll};
  long faults[] = {0, 0, lifeline[0]};
  pthread_t threads[3];
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &usual);
  for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, bodies[i], &faults[i]);
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  usleep(200000);
  for (int i = 0; i < 10; ++i) {
    ForkAndWait();
    GC_gcollect();
  }
  close(lifeline[1]);
  pthread_join(threads[2], NULL);
  Must(setgid(getgid()) == 0); /* glibc signals every thread for this */
  done = 1;
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  printf("lost %ld stores and %ld reads; interrupted: %ld\n", faults[0], faults[1], faults[2]);
}

static void ForkFromHeapStack(void) {
  char* page = memset(NewPages(1), 7, kPage);
  kept = Tree(kDepth, 1);
  Churn();
  RunOnHeapStack(ForkAndWait);
  Must(madvise(page, kPage, MADV_DONTNEED) == 0);
  Churn();
  printf("%zu %d\n", Sum(kept), page[0]);
}

static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int forking;
static void LockHeap(void) {
  forking = 1;
  pthread_mutex_lock(&heap_lock);
}
static void UnlockHeap(void) { pthread_mutex_unlock(&heap_lock); }

static void* DiscardUnderLock(void* page) {
  pthread_mutex_lock(&heap_lock);
  done = 1;
  while (!forking) sched_yield();
  madvise(page, kPage, MADV_DONTNEED);
  UnlockHeap();
  return NULL;
}

static void ForkHandler(void) {
  Churn();
  pthread_t thread;
  pthread_create(&thread, NULL, DiscardUnderLock, NewPages(1));
  while (!done) sched_yield();
  ForkAndWait();
  pthread_join(thread, NULL);
  Churn();
  puts("no deadlock");
}

/* All that a core dump could have, with a heap of a few megabytes. */
static void CoreSize(void) {
  Churn();
  ForkAndWait();
  const long after_fork = StatusKib("VmSize:");
  Churn();
  printf("small: %d %d\n", after_fork < 512 << 10, StatusKib("VmSize:") < 512 << 10);
}

int main(int argc, char** argv) {
  static const Scenario kScenarios[] = {{"raw-forks", RawForks},
                                        {"protections", Protections},
                                        {"discards", Discards},
                                        {"remaps", Remaps},
                                        {"ample-address-limit", AmpleAddressLimit},
                                        {"tight-address-limit", TightAddressLimit},
                                        {"file-size-limit", FileSizeLimit},
                                        {"killing-filter", KillingFilter},
                                        {"sparse", Sparse},
                                        {"many-forks", ManyForks},
                                        {"many-roots", ManyRoots},
                                        {"unknown-threads", UnknownThreads},
                                        {"signal-in-move", SignalInMove},
                                        {"fork-from-heap-stack", ForkFromHeapStack},
                                        {"fork-handler", ForkHandler},
                                        {"core-size", CoreSize},
                                        {NULL, NULL}};
  pthread_atfork(LockHeap, UnlockHeap, UnlockHeap); /* before any other */
  const int status = RunScenario(kScenarios, argc == 2 ? argv[1] : NULL);
  NoteMemory();
  fprintf(stderr, "%ld\n", peak_kib);
  return status;
}
