/* Uses the features of libgc that an adapter could break, and prints what it observes. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/bindings/libgc/scenarios.h"

/* These need GC_THREADS. */
#include <gc/gc_disclaim.h>
#include <gc/gc_mark.h>
#include <gc/gc_typed.h>

enum { kMany = 1000, kThreads = 3 };

static void* Mutate(void* sum) {
  Node* volatile tree = Tree(kDepth, 1);
  Churn();
  *(uintptr_t*)sum = Sum(tree);
  return NULL;
}

static void Threads(void) {
  pthread_t threads[kThreads];
  uintptr_t sums[kThreads];
  for (int i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, Mutate, &sums[i]);
  for (int i = 0; i < kThreads; ++i) {
    pthread_join(threads[i], NULL);
    printf("thread %d: %zu\n", i, sums[i]);
  }
}

static int finalized[2];
static void Finalize(void* object, void* unused) {
  (void)unused;
  ++finalized[((Node*)object)->value % 2];
}

static void Weakness(void) {
  static Node* volatile kept[kMany];
  void** links = calloc(kMany, sizeof *links);
  for (int i = 0; i < kMany; ++i) {
    Node* node = Tree(0, i);
    if (i % 2 == 0) kept[i] = node;
    GC_REGISTER_FINALIZER(node, Finalize, NULL, NULL, NULL);
    links[i] = node;
    GC_GENERAL_REGISTER_DISAPPEARING_LINK(&links[i], node);
  }
  Churn();
  GC_invoke_finalizers();
  int cleared[2] = {0, 0};
  for (int i = 0; i < kMany; ++i) cleared[kept[i] == NULL] += links[i] == NULL;
  printf("live: %d finalized, %d cleared; most dead: %d, %d\n", finalized[0], cleared[0],
         finalized[1] > kMany / 3, cleared[1] > kMany / 3);
}

/* The object's words are hidden pointers, or on a free list, its link and a zero. */
static struct GC_ms_entry* MarkHidden(GC_word* object, struct GC_ms_entry* top,
                                      struct GC_ms_entry* limit, GC_word unused) {
  (void)unused;
  for (int i = 0; i < 2 && object[1] != 0; ++i) {
    top = GC_MARK_AND_PUSH(GC_REVEAL_POINTER(object[i]), top, limit, (void**)object);
  }
  return top;
}

static void Kinds(void) {
  const int kind =
      (int)GC_new_kind(GC_new_free_list(), GC_MAKE_PROC(GC_new_proc(MarkHidden), 0), 0, 1);
  Node* volatile plain = Tree(kDepth, 1); /* so that the daemon marks the most */
  GC_word* volatile chain = NULL;
  for (int i = 0; i < 40; ++i) {
    Node* volatile tree = Tree(8, i);
    GC_word* link = GC_generic_malloc(2 * sizeof *link, kind);
    link[0] = GC_HIDE_POINTER(chain);
    link[1] = GC_HIDE_POINTER(tree);
    chain = link;
  }
  GC_word bitmap[GC_BITMAP_SIZE(Node)] = {0};
  GC_set_bit(bitmap, GC_WORD_OFFSET(Node, right));
  const GC_descr only_right = GC_make_descriptor(bitmap, GC_WORD_LEN(Node));
  Node* volatile typed = GC_malloc_explicitly_typed(sizeof(Node), only_right);
  typed->right = Tree(10, 1);
  Node* volatile array = GC_calloc_explicitly_typed(kMany, sizeof(Node), only_right);
  for (int i = 0; i < kMany; ++i) array[i].right = Tree(2, i);
  Node** uncollectable = GC_MALLOC_UNCOLLECTABLE(sizeof(Node*));
  *uncollectable = Tree(10, 2);
  const volatile GC_word hidden = GC_HIDE_POINTER(uncollectable);
  Node** volatile* interior = GC_MALLOC(sizeof *interior);
  *interior = (Node**)GC_MALLOC(100000) + 9000;
  **interior = Tree(10, 3);
  Churn();

  uintptr_t sum = Sum(plain);
  for (GC_word* link = chain; link; link = GC_REVEAL_POINTER(link[0]))
    sum += Sum(GC_REVEAL_POINTER(link[1]));
  for (int i = 0; i < kMany; ++i) sum += Sum(&array[i]);
  printf("%zu %zu %zu %zu\n", sum, Sum(typed), Sum(*(Node**)GC_REVEAL_POINTER(hidden)),
         Sum(**interior));
}

static long ResidentPages(void) {
  char text[64] = "";
  const int file = open("/proc/self/statm", O_RDONLY);
  if (read(file, text, sizeof text - 1) <= 0) abort();
  close(file);
  return strtol(strchr(text, ' '), NULL, 10);
}

static void Memory(void) {
  static char* volatile large[64];
  for (int i = 0; i < 64; ++i) large[i] = memset(GC_MALLOC_ATOMIC(1 << 20), 1, 1 << 20);
  const long before = ResidentPages();
  char* volatile* false_pointer = GC_MALLOC(sizeof *false_pointer);
  const volatile GC_word hidden = GC_HIDE_POINTER(large[32] + (1 << 19));
  for (int i = 0; i < 64; ++i) GC_FREE(large[i]), large[i] = NULL;
  *false_pointer = GC_REVEAL_POINTER(hidden);
  for (int i = 0; i < 3; ++i) GC_gcollect_and_unmap();
  printf("gave back: %d\n", before - ResidentPages() > 8000);
  for (int i = 0; i < 64; ++i) large[i] = GC_MALLOC(1 << 20);
  printf("black-listed: %d\n", GC_base(*false_pointer) == NULL);
  uintptr_t sum = 0;
  Mutate(&sum);
  printf("%zu\n", sum);
}

static void Processes(void) {
  Node* volatile tree = Tree(kDepth, 1);
  Churn();
  fflush(stdout);
  const pid_t child = fork();
  *(child == 0 ? &tree->left : &tree->right) = NULL;
  Churn();
  if (child != 0) waitpid(child, NULL, 0);
  printf("%s: %zu\n", child == 0 ? "child" : "parent", Sum(tree));
  fflush(stdout);
  if (child == 0) _exit(0);
  /* NOLINTNEXTLINE(bugprone-command-processor): that is what is tested */
  printf("system: %d\n", system("echo from a shell"));
}

static void Descriptors(void) {
  Node* volatile tree = Tree(kDepth, 1);
  Churn();
  closefrom(3);
  FILE* files[16];
  for (int i = 0; i < 16; ++i) files[i] = tmpfile();
  Churn();
  long written = 0;
  for (int i = 0; i < 16; ++i) written += lseek(fileno(files[i]), 0, SEEK_END);
  printf("%zu, %ld bytes written\n", Sum(tree), written);
}

static int marks_ended;
static void CountMarks(GC_EventType event) { marks_ended += event == GC_EVENT_MARK_END; }

static void Callbacks(void) {
  GC_set_on_collection_event(CountMarks);
  const GC_word before = GC_get_gc_no();
  uintptr_t sum = 0;
  Mutate(&sum);
  printf("%zu, every mark seen: %d, own callback: %d\n", sum,
         marks_ended == (int)(GC_get_gc_no() - before), GC_get_on_collection_event() == CountMarks);
}

static void Incremental(void) {
  GC_enable_incremental();
  Threads();
}

/* Does what another thread could: GC_realloc takes no lock to grow a large object in place. */
enum { kGrownWords = 1000 };
static void** volatile grown;
static GC_hidden_pointer child;
static void GrowWhenStopped(GC_EventType event) {
  if (event != GC_EVENT_POST_STOP_WORLD || grown[0] == NULL) return;
  grown = GC_realloc(grown, kGrownWords * sizeof *grown);
  grown[kGrownWords - 1] = grown[0];
  grown[0] = NULL;
}

static void* AddChild(void* unused) {
  grown[0] = Tree(0, 1);
  child = GC_HIDE_POINTER(grown[0]);
  GC_GENERAL_REGISTER_DISAPPEARING_LINK((void**)&child, grown[0]);
  return unused;
}

static void LateRealloc(void) {
  grown = GC_MALLOC(5000);
  pthread_t thread; /* whose stack takes all other references to the child with it */
  pthread_create(&thread, NULL, AddChild, NULL);
  pthread_join(thread, NULL);
  GC_set_on_collection_event(GrowWhenStopped);
  Churn();
  printf("child kept: %d\n", child != 0);
}

static int polls_left;
static int StopSoon(void) { return --polls_left < 0; }

static void Stopping(void) {
  Node* volatile tree = Tree(kDepth, 1);
  Churn();
  polls_left = 1 << 30;
  GC_try_to_collect(StopSoon);
  GC_gcollect();
  polls_left = 200;
  printf("stopped: %d\n", !GC_try_to_collect(StopSoon));
  Churn();
  printf("%zu\n", Sum(tree));
}

static pid_t volatile daemon_to_kill;

static struct GC_ms_entry* KillDaemon(GC_word* object, struct GC_ms_entry* top,
                                      struct GC_ms_entry* limit, GC_word unused) {
  (void)object, (void)limit, (void)unused;
  if (daemon_to_kill != 0 && kill(daemon_to_kill, SIGKILL) == 0) usleep(100000);
  daemon_to_kill = 0;
  return top;
}

static void Ignore(void* object, void* data) { (void)object, (void)data; }

/* A dead object that awaits its finalizer is unmarked, yet keeps what it points at. */
static void DaemonDiesBeforeFinalizers(void) {
  static const struct GC_finalizer_closure kClosure = {Ignore, NULL};
  static void* volatile killer;
  static GC_hidden_pointer links[kMany];
  GC_init_finalized_malloc();
  const unsigned kind =
      GC_new_kind(GC_new_free_list(), GC_MAKE_PROC(GC_new_proc(KillDaemon), 0), 0, 1);
  killer = GC_generic_malloc(16, (int)kind);
  (void)killer;
  Churn();
  GC_disable();
  for (int i = 0; i < kMany; ++i) {
    Node** dead = GC_finalized_malloc(sizeof(Node*), &kClosure);
    links[i] = GC_HIDE_POINTER(*dead = Tree(0, 1));
    GC_GENERAL_REGISTER_DISAPPEARING_LINK((void**)&links[i], *dead);
  }
  GC_enable();
  const char* const daemon = getenv("DAEMON_TO_KILL");
  if (daemon != NULL) daemon_to_kill = (pid_t)strtol(daemon, NULL, 10);
  GC_gcollect();
  int lost = 0;
  for (int i = 0; i < kMany; ++i) lost += links[i] == 0;
  printf("lost %d\n", lost);
}

static void Version(void) {
  const unsigned version = GC_get_version();
  printf("%u.%u.%u\n", version >> 16, version >> 8 & 255, version & 255);
  Churn();
}

int main(int argc, char** argv) {
  static const Scenario kScenarios[] = {{"threads", Threads},
                                        {"weakness", Weakness},
                                        {"kinds", Kinds},
                                        {"memory", Memory},
                                        {"processes", Processes},
                                        {"descriptors", Descriptors},
                                        {"callbacks", Callbacks},
                                        {"incremental", Incremental},
                                        {"late-realloc", LateRealloc},
                                        {"stopping", Stopping},
                                        {"version", Version},
                                        {"daemon-dies", DaemonDiesBeforeFinalizers},
                                        {NULL, NULL}};
  return RunScenario(kScenarios, argc == 2 ? argv[1] : NULL);
}
