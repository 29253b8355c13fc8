/* Does what goes past a binding's wrappers, or what a move of the heap would disturb. Each scenario
 * holds a graph that is worth offloading at the default settings. */
#define _GNU_SOURCE
#define GC_NO_THREAD_REDIRECTS
#include <dlfcn.h>
#include <errno.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "tests/client/bindings/common/filters.h"
#include "tests/client/bindings/libgc/scenarios.h"

static Node* volatile graph;
static atomic_int done;

static void Warm(void) {
  enum { kNodes = 600000 };
  Node** nodes = GC_MALLOC(kNodes * sizeof(Node*));
  uint64_t random = 1;
  for (int i = 0; i < kNodes; ++i) nodes[i] = Tree(0, i);
  for (int i = 0; i < kNodes; ++i) {
    nodes[i]->left = nodes[NextRandom(&random) % kNodes];
    nodes[i]->right = nodes[NextRandom(&random) % kNodes];
  }
  graph = nodes[0];
  GC_FREE((void*)nodes);
  Churn();
}

/* libc's own, which no preloaded library stands in for. */
static long (*Unseen(void))(long, ...) {
  long (*call)(long, ...) = NULL;
  *(void**)&call = dlsym(dlopen("libc.so.6", RTLD_NOW), "syscall");
  return call;
}

static int StatusOfChild(pid_t child) {
  int status = 0;
  Must(waitpid(child, &status, 0) == child);
  return status;
}

static void ForksByNumber(void) {
  volatile long* balance = GC_MALLOC_ATOMIC(sizeof *balance);
  Warm();
  *balance = 100;
  for (int seen = 0; seen < 2; ++seen) {
    const pid_t child = (pid_t)(seen ? syscall : Unseen())(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) _exit((int)(*balance -= 93));
    const int status = StatusOfChild(child);
    printf("the parent reads %ld\n", *balance);
    if (seen) printf("the child's status is %d\n", WEXITSTATUS(status));
  }
}

static void UnseenMapping(void) {
  char* volatile object = GC_MALLOC(3 * kPage);
  Node** page = (Node**)(object + kPage);
  Warm();
  Unseen()(SYS_mmap, page, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
           -1, 0);
  *page = Tree(kDepth, 1);
  Churn();
  ForkAndWait();
  printf("%zu\n", Sum(*(Node**)(object + kPage)));
}

/* An io_uring with one registered buffer. */
static struct {
  int file;
  struct io_uring_params layout;
  char* queues;
  struct io_uring_sqe* request;
} ring;

static void Register(void* buffer, size_t size) {
  ring.file = (int)syscall(SYS_io_uring_setup, 1, &ring.layout);
  Must(ring.file >= 0);
  ring.queues = mmap(NULL, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, ring.file, 0);
  ring.request = mmap(NULL, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, ring.file, IORING_OFF_SQES);
  Must(syscall(SYS_io_uring_register, ring.file, IORING_REGISTER_BUFFERS,
               &(struct iovec){buffer, size}, 1) == 0);
}

static void Transfer(uint8_t operation, int file, void* bytes, unsigned size) {
  *ring.request =
      (struct io_uring_sqe){.opcode = operation, .fd = file, .addr = (uintptr_t)bytes, .len = size};
  ++*(atomic_uint*)(ring.queues + ring.layout.sq_off.tail);
  Must(TEMP_FAILURE_RETRY(
           syscall(SYS_io_uring_enter, ring.file, 1, 1, IORING_ENTER_GETEVENTS, 0, 0)) == 1);
  ++*(atomic_uint*)(ring.queues + ring.layout.cq_off.head);
}

static void PrintWhatTheKernelReads(char* buffer, const char* text) {
  int ends[2];
  char copy[16] = "";
  snprintf(buffer, sizeof copy, "%s", text);
  Must(pipe(ends) == 0);
  Transfer(IORING_OP_WRITE_FIXED, ends[1], buffer, sizeof copy);
  Must(read(ends[0], copy, sizeof copy) == sizeof copy);
  puts(copy);
}

static void PinnedBuffer(void) {
  char* buffer = memset(NewPages(1), 0, kPage);
  Register(buffer, kPage);
  Warm();
  PrintWhatTheKernelReads(buffer, "first");
  int lifeline[2];
  Must(pipe(lifeline) == 0);
  const pid_t child = fork();
  if (child == 0) _exit(read(lifeline[0], &buffer[100], 1) == 1 ? buffer[0] : 0);
  PrintWhatTheKernelReads(buffer, "second");
  Must(write(lifeline[1], "x", 1) == 1);
  printf("the child saw %c\n", WEXITSTATUS(StatusOfChild(child)));
  Churn();
  PrintWhatTheKernelReads(buffer, "third");
}

static void BufferPinnedAfterAFork(void) {
  ForkAndWait();
  PinnedBuffer();
}

static void PinnedPointers(void) {
  enum { kSlots = 4096 };
  static Node** volatile table;
  table = GC_MALLOC(kSlots * sizeof(Node*));
  Warm();
  Register((void*)table, kSlots * sizeof(Node*));
  int ends[2];
  Must(pipe(ends) == 0);
  int lost = 0;
  for (uintptr_t i = 0; i < 4 * kSlots; ++i) {
    lost += i >= kSlots && table[i % kSlots]->value != i - kSlots + 1000;
    Node* volatile node = Tree(0, i + 1000);
    Must(write(ends[1], (void*)&node, sizeof(Node*)) > 0);
    Transfer(IORING_OP_READ_FIXED, ends[0], (void*)&table[i % kSlots], sizeof(Node*));
    Tree(7, 0);
  }
  printf("lost %d\n", lost);
}

static int (*volatile answer)(void);

static void* RunCode(void* unused) {
  while (!done) Must(answer() == 42);
  return unused;
}

static void ForkAndRunCode(void) {
  const pid_t child = fork();
  if (child == 0) _exit(answer());
  printf("%d\n", WEXITSTATUS(StatusOfChild(child)));
}

/* A thread runs x86-64 code in the heap, while another forks on a stack in the heap. */
static void CodeInHeap(void) {
  static const unsigned char kReturn42[] = {0xb8, 42, 0, 0, 0, 0xc3};
  char* code = memcpy(NewPages(1), kReturn42, sizeof kReturn42);
  Must(mprotect(code, kPage, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  *(void* volatile*)&answer = code;
  Warm();
  pthread_t thread;
  pthread_create(&thread, NULL, RunCode, NULL);
  for (int i = 0; i < 3; ++i) {
    RunOnHeapStack(ForkAndRunCode);
    GC_gcollect();
  }
  done = 1;
  pthread_join(thread, NULL);
}

static void* Idle(void* unused) {
  pause();
  return unused;
}

/* Only root loses /proc. */
static void Daemonizes(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, Idle, NULL);
  Node* volatile tree = Tree(kDepth, 1);
  Warm();
  closefrom(3);
  Must(chroot("/usr/share") == 0 || errno == EPERM);
  const pid_t child = fork();
  Churn();
  if (child == 0) _exit(Sum(tree) == 0);
  printf("%d %zu\n", StatusOfChild(child), Sum(tree));
}

static void* WaitForATime(void* how) {
  enum { kMs = 1000 };
  const struct timespec time = {kMs / 1000, 0};
  struct epoll_event event;
  int* result = how;
  if (*result == 0) {
    *result = nanosleep(&time, NULL);
  } else {
    *result = *result == 1 ? poll(NULL, 0, kMs) : epoll_wait(epoll_create(1), &event, 1, kMs);
  }
  ++done;
  return NULL;
}

/* A wait that each fork made begin again would never end. */
static void TimedWaits(void) {
  int results[] = {0, 1, 2};
  pthread_t threads[3];
  Warm();
  for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, WaitForATime, &results[i]);
  while (done < 3) {
    ForkAndWait();
    GC_gcollect();
  }
  for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);
  printf("%d %d %d\n", results[0], results[1], results[2]);
}

static void TimedWaitsAfterSetuid(void) {
  Must(prctl(PR_SET_DUMPABLE, 0) == 0); /* as setuid leaves a process */
  Must(getuid() != 0 || setuid(65534) == 0);
  TimedWaits();
}

/* Each of these is counted up after the one before. */
static atomic_long* volatile counters[3];

static void* Count(void* unused) {
  while (!done) {
    for (int i = 0; i < 3; ++i) ++*counters[i];
  }
  return unused;
}

static void ForksBesideAWriter(void) {
  static atomic_long outside;
  counters[0] = memset(NewPages(1), 0, kPage);
  Warm();
  counters[1] = memset(NewPages(1), 0, kPage);
  counters[2] = &outside;
  pthread_t thread;
  pthread_create(&thread, NULL, Count, NULL);
  int torn = 0;
  for (int i = 0; i < 5; ++i) {
    for (const long before = outside; outside == before;) sched_yield();
    const pid_t child = fork();
    if (child == 0)
      _exit(labs(*counters[0] - *counters[1]) > 1 || labs(*counters[0] - outside) > 1);
    torn += StatusOfChild(child) != 0;
    GC_gcollect();
  }
  done = 1;
  pthread_join(thread, NULL);
  printf("torn snapshots: %d\n", torn);
}

static void LockedBesideAWriter(void) {
  enum { kCounters = 512, kSpacing = kPage / sizeof(long) };
  counters[0] = memset(NewPages(kCounters), 0, (size_t)kCounters * kPage);
  counters[1] = counters[0] + (kCounters - 1) * kSpacing;
  counters[2] = calloc(1, sizeof(atomic_long));
  pthread_t thread;
  pthread_create(&thread, NULL, Count, NULL);
  Unseen()(SYS_mlockall, MCL_CURRENT); /* only root may lock so much */
  for (int i = 0; i < 3; ++i) ForkAndWait();
  done = 1;
  pthread_join(thread, NULL);
  printf("lost %ld and %ld\n", *counters[2] - *counters[0], *counters[2] - *counters[1]);
}

static void* AwaitPost(void* semaphore) {
  const struct timespec limit = {time(NULL) + 20, 0};
  printf("woken: %d\n", sem_timedwait(semaphore, &limit) == 0 && time(NULL) < limit.tv_sec);
  return NULL;
}

static void SharedSemaphore(void) {
  sem_t* semaphore = (sem_t*)NewPages(1);
  sem_init(semaphore, 1, 0);
  pthread_t thread;
  pthread_create(&thread, NULL, AwaitPost, semaphore);
  usleep(200000);
  ForkAndWait();
  sem_post(semaphore);
  pthread_join(thread, NULL);
}

static void FilterInHeap(void) {
  Warm();
  struct sock_filter* rules = (struct sock_filter*)NewPages(1);
  Must(InstallFilterFrom(rules, SYS_mremap, SECCOMP_RET_KILL_PROCESS));
  ForkAndWait();
  Churn();
  puts("no SIGSYS");
}

static struct sigaction former_action;

static void PassOn(int number, siginfo_t* info, void* context) {
  if (former_action.sa_handler != SIG_DFL) former_action.sa_sigaction(number, info, context);
}

static void ChainsHandlers(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_CORE, &limit);
  Must(GC_expand_hp(64 * kMib));
  const struct sigaction action = {.sa_sigaction = PassOn, .sa_flags = SA_SIGINFO};
  sigaction(SIGTRAP, &action, &former_action);
  raise(SIGTRAP);
  puts("alive");
}

static void HarmlessFilter(void) {
  Must(InstallFilter(SYS_execve, SECCOMP_RET_ERRNO | EACCES));
  Warm();
  puts("done");
}

static void FilterAgainstMoves(void) {
  Warm();
  Must(InstallFilter(SYS_mremap, SECCOMP_RET_KILL_PROCESS));
  ForkAndWait();
  Churn();
  puts("no SIGSYS");
}

static void Crashes(void) {
  Must(GC_expand_hp(500 * kMib));
  Warm();
  *(volatile int*)dlsym(RTLD_DEFAULT, "there is none") = 1;
}

int main(int argc, char** argv) {
  static const Scenario kScenarios[] = {{"forks-by-number", ForksByNumber},
                                        {"unseen-mapping", UnseenMapping},
                                        {"pinned-buffer", PinnedBuffer},
                                        {"buffer-pinned-after-a-fork", BufferPinnedAfterAFork},
                                        {"pinned-pointers", PinnedPointers},
                                        {"code-in-heap", CodeInHeap},
                                        {"daemonizes", Daemonizes},
                                        {"timed-waits", TimedWaits},
                                        {"timed-waits-after-setuid", TimedWaitsAfterSetuid},
                                        {"forks-beside-a-writer", ForksBesideAWriter},
                                        {"locked-beside-a-writer", LockedBesideAWriter},
                                        {"shared-semaphore", SharedSemaphore},
                                        {"filter-in-heap", FilterInHeap},
                                        {"chains-handlers", ChainsHandlers},
                                        {"harmless-filter", HarmlessFilter},
                                        {"filter-against-moves", FilterAgainstMoves},
                                        {"crashes", Crashes},
                                        {NULL, NULL}};
  return RunScenario(kScenarios, argc == 2 ? argv[1] : NULL);
}
