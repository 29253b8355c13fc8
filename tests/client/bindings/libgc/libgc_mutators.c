/* libgc_mutators SCENARIO SEED: changes an old heap while concurrent marks run, and never asks for
 * a collection unless the scenario is about that.
 *
 * Each thread has holders, and each holder the only reference to a token. A token is lost if libgc
 * clears its disappearing link while it is held, or if its stamp changes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/bindings/libgc/scenarios.h"

/* These need GC_THREADS. */
#include <gc/gc_gcj.h>
#include <gc/gc_mark.h>

enum { kThreads = 3, kHolders = 600 };

enum Sort { kSmall, kLarge, kUncollectable, kWholePage, kOutside, kSorts };

/* Kept where libgc does not look. */
typedef struct Watch {
  GC_hidden_pointer link;
  uintptr_t stamp;
} Watch;

typedef struct Mutator {
  uint64_t random;
  void** volatile* holders;
  Watch* watches[kHolders];
  Watch* weak; /* of a token that nothing holds */
  int pipe_ends[2];
  int file;
  long lost;
} Mutator;

static void** volatile all_holders[kThreads][kHolders];
static Node* volatile ballast;
static uint64_t seed;
static int outside_kind;
static GC_word last_collection = 24;

/* A pause that does not end its mark is a round's. */
static atomic_int rounds;
static void FollowMarks(GC_EventType event) {
  if (event == GC_EVENT_MARK_START) ++rounds;
  if (event == GC_EVENT_MARK_END) rounds = 0;
}

static void MakeGarbage(void) { Tree(4, 0); }

/* Natively no mark runs beside the program, so this gives up after a few collections. */
static void AwaitRound(int round) {
  const GC_word end = GC_get_gc_no() + 4;
  while (rounds < round && GC_get_gc_no() < end) MakeGarbage();
}

/* In the second round the old heap is marked, but a quick mark has none. */
static int marks_met;
static void AwaitMark(void) {
  AwaitRound(2);
  AwaitRound(1);
  marks_met += rounds > 0;
}

static void AwaitCollections(GC_word count) {
  for (const GC_word end = GC_get_gc_no() + count; GC_get_gc_no() < end;) MakeGarbage();
}

/* The object's second word points at memory from malloc, which no tracking sees. */
static struct GC_ms_entry* MarkOutside(GC_word* object, struct GC_ms_entry* top,
                                       struct GC_ms_entry* limit, GC_word unused) {
  (void)unused;
  void** outside = (void**)object[1];
  return outside ? GC_MARK_AND_PUSH(*outside, top, limit, outside) : top;
}

static void** NewHolder(enum Sort sort) {
  if (sort == kUncollectable) return GC_MALLOC_UNCOLLECTABLE(200);
  if (sort != kOutside) return GC_MALLOC(sort == kSmall ? 500 : kPage + 8);
  void** holder = GC_generic_malloc(2 * sizeof *holder, outside_kind);
  holder[1] = calloc(1, sizeof(void*));
  return holder;
}

static Node* volatile* Slot(const Mutator* self, int holder) {
  void** object = self->holders[holder];
  return (Node* volatile*)(holder % kSorts == kOutside ? object[1] : object);
}

static int Any(Mutator* self) { return (int)(NextRandom(&self->random) % kHolders); }
static int AnyOf(Mutator* self, enum Sort sort) { return Any(self) / kSorts * kSorts + (int)sort; }

static void GiveToken(Mutator* self, int holder) {
  Watch* watch = self->watches[holder] = malloc(sizeof *watch);
  Node* token = Tree(0, watch->stamp = NextRandom(&self->random));
  token->left = Tree(0, watch->stamp);
  watch->link = GC_HIDE_POINTER(token->left);
  GC_GENERAL_REGISTER_DISAPPEARING_LINK((void**)&watch->link, token->left);
  token->left->right = token;
  *Slot(self, holder) = token;
}

static void Check(Mutator* self, int holder) {
  const Watch* watch = self->watches[holder];
  self->lost += watch->link == 0 || (*Slot(self, holder))->value != watch->stamp;
}

static void Forget(Watch* watch) {
  if (watch != NULL) GC_unregister_disappearing_link((void**)&watch->link);
  free(watch);
}

static void Replace(Mutator* self, int holder) {
  Check(self, holder);
  Forget(self->watches[holder]);
  GiveToken(self, holder);
}

static void Store(Mutator* self, Node* volatile* slot, Node* token) {
  (void)self;
  *slot = token;
}

static void StoreThroughPipe(Mutator* self, Node* volatile* slot, Node* token) {
  Node* volatile held = token;
  Must(write(self->pipe_ends[1], (void*)&held, sizeof(Node*)) > 0 &&
       TEMP_FAILURE_RETRY(read(self->pipe_ends[0], (void*)slot, sizeof(Node*))) > 0);
}

static void StoreThroughDisk(Mutator* self, Node* volatile* page, Node* token) {
  _Alignas(kPage) Node* volatile copy[kPage / sizeof(Node*)] = {token};
  Must(pwrite(self->file, (void*)copy, kPage, 0) == kPage &&
       pread(self->file, (void*)page, kPage, 0) == kPage);
}

static void StoreAfterDiscarding(Mutator* self, Node* volatile* page, Node* token) {
  Must(madvise((void*)page, kPage, MADV_DONTNEED) == 0);
  Store(self, page, token);
}

static void StoreAndProtect(Mutator* self, Node* volatile* page, Node* token) {
  Store(self, page, token);
  Must(mprotect((void*)page, kPage, PROT_READ) == 0 &&
       mprotect((void*)page, kPage, PROT_READ | PROT_WRITE) == 0);
}

static void StoreAfterRemapping(Mutator* self, Node* volatile* page, Node* token) {
  Must(mmap((void*)page, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
            0) == page);
  Store(self, page, token);
}

static void Swap(Mutator* self, int one, void (*store)(Mutator*, Node* volatile*, Node*)) {
  const int other = Any(self);
  Node* volatile token = *Slot(self, one);
  Watch* watch = self->watches[one];
  store(self, Slot(self, one), *Slot(self, other));
  *Slot(self, other) = token;
  self->watches[one] = self->watches[other];
  self->watches[other] = watch;
}

static void* Reveal(void* watch) {
  const GC_hidden_pointer link = ((Watch*)watch)->link;
  return link != 0 ? GC_REVEAL_POINTER(link) : NULL;
}

/* One token is let go, and the one that was let go before is taken back if it is still there. */
static void ReadWeakLink(Mutator* self) {
  const int holder = Any(self);
  Check(self, holder);
  Watch* earlier = self->weak;
  self->weak = self->watches[holder];
  const Node* child = earlier != NULL ? GC_call_with_alloc_lock(Reveal, earlier) : NULL;
  if (child == NULL) {
    Forget(earlier);
    GiveToken(self, holder);
    return;
  }
  *Slot(self, holder) = child->right;
  self->watches[holder] = earlier;
}

static void Reallocate(Mutator* self) {
  const int holder = AnyOf(self, NextRandom(&self->random) % kWholePage);
  self->holders[holder] =
      GC_REALLOC(self->holders[holder], 8 + NextRandom(&self->random) % (4 * kPage));
}

static void FreeAndAllocate(Mutator* self) {
  const enum Sort sort = NextRandom(&self->random) % kOutside;
  const int holder = AnyOf(self, sort);
  Node* volatile token = *Slot(self, holder);
  GC_FREE(self->holders[holder]);
  self->holders[holder] = NewHolder(sort);
  *Slot(self, holder) = token;
}

static void ChangeSomething(Mutator* self) {
  const uint64_t choice = NextRandom(&self->random) % 256;
  if (choice < 100) {
    Swap(self, Any(self), Store);
  } else if (choice < 140) {
    Replace(self, Any(self));
  } else if (choice < 170) {
    ReadWeakLink(self);
  } else if (choice < 195) {
    Reallocate(self);
  } else if (choice < 220) {
    FreeAndAllocate(self);
  } else if (choice < 240) {
    Swap(self, Any(self), StoreThroughPipe);
  } else {
    Swap(self, AnyOf(self, kWholePage),
         choice < 244   ? StoreThroughDisk
         : choice < 250 ? StoreAfterDiscarding
                        : StoreAndProtect);
  }
}

static Mutator* NewMutator(int number) {
  Mutator* self = calloc(1, sizeof *self);
  self->random = seed * kThreads + number;
  self->holders = all_holders[number];
  self->file = open(".", O_TMPFILE | O_RDWR | O_DIRECT, 0600);
  if (self->file < 0) self->file = memfd_create("no direct I/O here", 0);
  Must(pipe(self->pipe_ends) == 0);
  for (int holder = 0; holder < kHolders; ++holder) {
    self->holders[holder] = NewHolder(holder % kSorts);
    GiveToken(self, holder);
  }
  return self;
}

static void* Mutate(void* self) {
  while (GC_get_gc_no() < last_collection) {
    ChangeSomething(self);
    for (int i = 0; i < 8; ++i) MakeGarbage();
  }
  for (int holder = 0; holder < kHolders; ++holder) Check(self, holder);
  return NULL;
}

static void SetUp(void) {
  GC_set_warn_proc(GC_ignore_warn_proc);
  outside_kind =
      (int)GC_new_kind(GC_new_free_list(), GC_MAKE_PROC(GC_new_proc(MarkOutside), 0), 0, 1);
  ballast = Tree(kDepth + 2, 1);
  GC_set_on_collection_event(FollowMarks);
  last_collection += GC_get_gc_no();
}

/* This thread does `disturb` while a mark runs, and the others go on. */
static void MutateAnd(void (*disturb)(Mutator*)) {
  SetUp();
  Mutator* mutators[kThreads];
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) mutators[i] = NewMutator(i);
  for (int i = 1; i < kThreads; ++i) pthread_create(&threads[i], NULL, Mutate, mutators[i]);
  for (int i = 0; disturb != NULL && i < 3; ++i) {
    AwaitCollections(2);
    AwaitMark();
    disturb(mutators[0]);
  }
  Mutate(mutators[0]);
  long lost = 0;
  for (int i = 0; i < kThreads; ++i) {
    if (i > 0) pthread_join(threads[i], NULL);
    lost += mutators[i]->lost;
    free(mutators[i]);
  }
  printf("lost %ld, %zu\n", lost, Sum(ballast));
}

static void Fork(Mutator* self) {
  const pid_t child = fork();
  if (child == 0) {
    self->file = memfd_create("the child's", 0);
    Must(pipe(self->pipe_ends) == 0);
    last_collection = GC_get_gc_no() + 3;
    Mutate(self);
    _exit(self->lost != 0);
  }
  int status = 0;
  Must(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  self->lost += status != 0;
}

static void Remap(Mutator* self) { Swap(self, AnyOf(self, kWholePage), StoreAfterRemapping); }

static void Unmap(Mutator* self) {
  (void)self;
  GC_FREE(memset(GC_MALLOC(8 * kMib), 1, 8 * kMib));
  GC_gcollect_and_unmap();
}

static void Changes(void) { MutateAnd(NULL); }
static void Forks(void) { MutateAnd(Fork); }
static void Remaps(void) { MutateAnd(Remap); }
static void Unmaps(void) { MutateAnd(Unmap); }

static void Briefly(void) {
  last_collection = 5;
  Changes();
}

/* Stale words on the stack may keep a few. */
static int MostAreCleared(const Mutator* self) {
  int kept = 0;
  for (int holder = 0; holder < kHolders; ++holder) kept += self->watches[holder]->link != 0;
  return kept < kHolders / 50;
}

static Mutator* DropTokensInAMark(int number) {
  Mutator* self = NewMutator(number);
  AwaitCollections(1);
  AwaitMark();
  for (int holder = 0; holder < kHolders; ++holder) *Slot(self, holder) = NULL;
  return self;
}

static void Garbage(void) {
  SetUp();
  Mutator* self = DropTokensInAMark(0);
  AwaitCollections(2);
  printf("gone by the next collection: %d\n", MostAreCleared(self));
  free(self);
  self = DropTokensInAMark(1);
  GC_gcollect();
  printf("gone at once: %d\n", MostAreCleared(self));
  free(self);
}

/* Names one page to a preloaded fault, and keeps storing new objects there. */
static void OnePage(void) {
  SetUp();
  static Node** volatile holder;
  Node** page = GC_MALLOC(kPage);
  *(holder = GC_MALLOC(sizeof(Node*))) = (Node*)page;
  void (*name)(void*) = NULL;
  *(void**)&name = dlsym(RTLD_DEFAULT, "MissWritesTo");
  if (name != NULL) name(page);
  const size_t slots = kPage / sizeof(Node*);
  for (size_t i = 0; GC_get_gc_no() < last_collection - 20; ++i) {
    page[i % slots] = Tree(1, i % slots);
    MakeGarbage();
  }
  uintptr_t sum = 0;
  for (size_t i = 0; i < slots; ++i) sum += Sum(page[i]);
  printf("%zu\n", sum);
}

static void PrintWhetherBounded(void) {
  printf("bounded: %d, %zu\n", GC_get_heap_size() < 96 * kMib, Sum(ballast));
}

static void Floods(void) {
  SetUp();
  AwaitCollections(8);
  PrintWhetherBounded();
}

/* All that it makes lives for a while, and so survives the mark that it was made in. */
static void TurnsOver(void) {
  static Node* volatile trees[512];
  SetUp();
  for (size_t i = 0; GC_get_gc_no() < last_collection; ++i) trees[i % 512] = Tree(9, 1);
  (void)trees;
  PrintWhetherBounded();
}

/* These allocations never ask whether finalizers are due, but once after a collection. */
static void NoSafepoint(void) {
  static const GC_word kType[] = {0, 0};
  SetUp();
  GC_init_gcj_malloc(0, NULL);
  for (int i = 0; i < 500000; ++i) GC_gcj_malloc(1000, (void*)kType);
  PrintWhetherBounded();
}

static void Switches(void) {
  SetUp();
  AwaitMark();
  GC_word before = GC_get_gc_no();
  GC_disable();
  Tree(kDepth + 3, 0);
  GC_enable();
  printf("while disabled: %lu\n", GC_get_gc_no() - before);
  AwaitMark();
  printf("automatic: %d\n", !GC_get_disable_automatic_collection());
  before = GC_get_gc_no();
  GC_set_disable_automatic_collection(1);
  Tree(kDepth + 3, 0);
  printf("while not automatic: %lu\n", GC_get_gc_no() - before);
  GC_set_disable_automatic_collection(0);
  GC_set_max_heap_size(GC_get_heap_size() + GC_get_unmapped_bytes());
  AwaitCollections(6);
  printf("at the limit: %zu\n", Sum(ballast));
}

/* As Crystal does: a lock is taken when a collection starts, and let go when its roots are pushed.
 */
static int lock_depth;
static int stop_depth;
static int unpaired;
static GC_push_other_roots_proc libgcs_pusher;

static void Lock(void) { unpaired += lock_depth++ != 0; }

static void PushAndUnlock(void) {
  libgcs_pusher();
  unpaired += --lock_depth != 0;
}

static void FollowStops(GC_EventType event) {
  if (event == GC_EVENT_PRE_STOP_WORLD) unpaired += stop_depth++ != 0 || lock_depth != 1;
  if (event == GC_EVENT_POST_START_WORLD) unpaired += --stop_depth != 0;
}

static void Callbacks(void) {
  SetUp();
  libgcs_pusher = GC_get_push_other_roots();
  GC_set_push_other_roots(PushAndUnlock);
  GC_set_start_callback(Lock);
  GC_set_on_collection_event(FollowStops);
  AwaitCollections(4);
  printf("unpaired: %d, own: %d\n", unpaired, GC_get_start_callback() == Lock);
}

static void* IsMarked(void* object) { return GC_is_marked(object) ? object : NULL; }

static void* SetMark(void* object) {
  GC_set_mark_bit(object);
  return NULL;
}

/* libgc does not scan an object that it finds marked. */
static void SetsMark(void) {
  SetUp();
  AwaitCollections(1);
  /* The bit must be set during a mark, which can end while the tree is being built. */
  Node* volatile tree = NULL;
  for (int attempt = 0; attempt < 8; ++attempt) {
    AwaitRound(1);
    tree = Tree(8, 1);
    if (rounds > 0) break;
  }
  marks_met += rounds > 0;
  GC_call_with_alloc_lock(SetMark, tree);
  AwaitCollections(3);
  printf("%zu\n", Sum(tree));
}

static void ReadsMarks(void) {
  SetUp();
  AwaitCollections(1);
  int unmarked = 0;
  for (const GC_word end = GC_get_gc_no() + 3; GC_get_gc_no() < end; MakeGarbage()) {
    unmarked += GC_call_with_alloc_lock(IsMarked, ballast->left->left) == NULL;
  }
  printf("unmarked: %d\n", unmarked);
}

/* Most of the heap is never written again, and costs little to mark. */
static void Rests(void) {
  const unsigned first_word = GC_new_kind(GC_new_free_list(), sizeof(void*) | GC_DS_LENGTH, 0, 1);
  ballast = memset(GC_generic_malloc(48 * kMib, (int)first_word), 1, 48 * kMib);
  GC_set_free_space_divisor(50);
  AwaitCollections(5);
  puts("done");
}

/* Buffers among small objects, and untouched but for a byte. */
static void Sparse(void) {
  static char* volatile buffers[300];
  for (int i = 0; i < 300; ++i) {
    Node* node = Tree(kDepth - 6, 1);
    node->left->left = ballast;
    ballast = node;
    *(buffers[i] = GC_MALLOC_ATOMIC(3 * kMib / 2)) = 1;
  }
  puts("done");
}

/* One call pushes more than libgc's mark stack holds. */
enum { kEntries = 200000 };

static struct GC_ms_entry* MarkTable(GC_word* object, struct GC_ms_entry* top,
                                     struct GC_ms_entry* limit, GC_word unused) {
  (void)unused;
  void** entries = (void**)object[1];
  for (int i = 0; entries != NULL && i < kEntries; ++i) {
    top = GC_MARK_AND_PUSH(entries[i], top, limit, &entries[i]);
  }
  return top;
}

static void Overflows(void) {
  static void** volatile table;
  SetUp();
  const unsigned kind =
      GC_new_kind(GC_new_free_list(), GC_MAKE_PROC(GC_new_proc(MarkTable), 0), 0, 1);
  table = GC_generic_malloc(2 * sizeof *table, (int)kind);
  Node** entries = table[1] = calloc(kEntries, sizeof(Node*));
  for (int i = 0; i < kEntries; ++i) entries[i] = Tree(1, 1);
  AwaitCollections(6);
  int lost = 0;
  for (int i = 0; i < kEntries; ++i) lost += entries[i]->left->value != 2;
  printf("lost %d, %zu\n", lost, Sum(ballast));
}

/* Each of these is one safepoint, and more than a whole cycle may allocate. */
static void LargeGarbage(void) {
  SetUp();
  for (int i = 0; i < 30; ++i) memset(GC_malloc_atomic_ignore_off_page(64 * kMib), 1, 8 * kMib);
  printf("bounded: %d, %zu\n", GC_get_heap_size() < 5 * 64 * kMib, Sum(ballast));
}

/* libgc visits every block, used or not, before it sweeps the first. */
static void VastHeap(void) {
  SetUp();
  GC_gcollect();
  /* Garbage of a size that is never asked for again, so that no allocation sweeps it. */
  static void* volatile kept[2000];
  for (int i = 0; i < 20000; ++i) kept[i % 2000] = GC_MALLOC(200);
  (void)kept;
  GC_gcollect();
  for (int i = 0; i < 8; ++i) Must(GC_expand_hp((size_t)1024 * kMib));
  const GC_word before = GC_get_gc_no();
  for (int i = 0; i < 1000 && GC_get_gc_no() < before + 2; ++i) {
    GC_malloc_atomic_ignore_off_page(32 * kMib);
  }
  printf("collected: %d\n", GC_get_gc_no() >= before + 2);
}

int main(int argc, char** argv) {
  static const Scenario kScenarios[] = {{"changes", Changes},      {"briefly", Briefly},
                                        {"forks", Forks},          {"remaps", Remaps},
                                        {"unmaps", Unmaps},        {"garbage", Garbage},
                                        {"one-page", OnePage},     {"floods", Floods},
                                        {"turns-over", TurnsOver}, {"no-safepoint", NoSafepoint},
                                        {"switches", Switches},    {"callbacks", Callbacks},
                                        {"sets-mark", SetsMark},   {"reads-marks", ReadsMarks},
                                        {"rests", Rests},          {"sparse", Sparse},
                                        {"overflows", Overflows},  {"large-garbage", LargeGarbage},
                                        {"vast-heap", VastHeap},   {NULL, NULL}};
  seed = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
  const int status = RunScenario(kScenarios, argc >= 2 ? argv[1] : NULL);
  fprintf(stderr, "marks met: %d\n", marks_met);
  return status;
}
