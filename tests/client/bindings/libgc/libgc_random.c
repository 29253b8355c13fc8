/* libgc_random SEED [unasked]: threads drive libgc's allocation API at random while another
 * collects, or with the second word, while libgc collects of its own accord.
 *
 * Each thread holds chains of objects, and keeps its own record of them where libgc does not look.
 * An object of a chain is lost if libgc clears its disappearing link, or if its stamp changes. */
#include <stdatomic.h>
#include <unistd.h>

#include "tests/client/bindings/libgc/scenarios.h"

/* These need GC_THREADS. */
#include <gc/gc_disclaim.h>
#include <gc/gc_gcj.h>
#include <gc/gc_mark.h>
#include <gc/gc_typed.h>

enum { kThreads = 3, kChains = 200, kLength = 4, kCollections = 60 };
/* Words of every object. The first is left to its kind. */
enum { kLinkWord = 1, kStampWord = 2, kLeastWords = 4 };

enum Way {
  kPlain,
  kUncollectable,
  kOffPage,
  kAligned,
  kMany,
  kFinalized, /* up to here, any word can hold the link */
  kTyped,
  kTypedOffPage,
  kTypedArray,
  kGcj,
  kBitmapKind,
  kProcedureKind,
  kAtomic, /* from here on, none */
  kAtomicOffPage,
  kWays
};

typedef struct Record {
  GC_hidden_pointer watch; /* a disappearing link */
  GC_word stamp;
  size_t words;
  size_t link_word;
  enum Way way;
} Record;

typedef struct Mutator {
  uint64_t random;
  Record records[kChains][kLength];
  GC_word* volatile* heads;
  long lost;
} Mutator;

static GC_word* volatile heads[kThreads][kChains];
static atomic_int collections;
static GC_descr link_only;
static unsigned bitmap_kind;
static unsigned procedure_kind;

#define LINK_BITMAP ((GC_word)1 << (63 - kLinkWord) | GC_DS_BITMAP)

static struct GC_ms_entry* MarkLink(GC_word* object, struct GC_ms_entry* top,
                                    struct GC_ms_entry* limit, GC_word unused) {
  (void)unused;
  return GC_MARK_AND_PUSH(((void**)object)[kLinkWord], top, limit, (void**)object);
}

static void Ignore(void* object, void* data) { (void)object, (void)data; }

static GC_word* Allocate(enum Way way, size_t bytes) {
  static const struct GC_finalizer_closure kClosure = {Ignore, NULL};
  static const GC_word kGcjType[] = {0, LINK_BITMAP};
  void* many = NULL;
  switch (way) {
    case kPlain:
      return GC_malloc(bytes);
    case kUncollectable:
      return GC_malloc_uncollectable(bytes);
    case kOffPage:
      return GC_malloc_ignore_off_page(bytes);
    case kAligned:
      return GC_memalign(256, bytes);
    case kMany:
      many = GC_malloc_many(bytes);
      GC_NEXT(many) = NULL;
      return many;
    case kFinalized:
      return GC_finalized_malloc(bytes, &kClosure);
    case kTyped:
      return GC_malloc_explicitly_typed(bytes, link_only);
    case kTypedOffPage:
      return GC_malloc_explicitly_typed_ignore_off_page(bytes, link_only);
    case kTypedArray:
      return GC_calloc_explicitly_typed(bytes / 32 + 1, 32, link_only);
    case kGcj:
      return GC_gcj_malloc(bytes, (void*)kGcjType);
    case kBitmapKind:
      return GC_generic_malloc(bytes, (int)bitmap_kind);
    case kProcedureKind:
      return GC_generic_malloc(bytes, (int)procedure_kind);
    case kAtomic:
      return GC_malloc_atomic(bytes);
    default:
      return GC_malloc_atomic_ignore_off_page(bytes);
  }
}

static void Watch(Record* record, GC_word* object) {
  record->watch = GC_HIDE_POINTER(object);
  GC_general_register_disappearing_link((void**)&record->watch, GC_base(object));
}

static void Build(Mutator* self, int chain) {
  GC_word* next = NULL;
  for (int i = kLength - 1; i >= 0; --i) {
    Record* record = &self->records[chain][i];
    const int last = i == kLength - 1;
    const int resizable = i == 0 && NextRandom(&self->random) % 2 == 0;
    record->way = NextRandom(&self->random) % (resizable ? kOffPage : last ? kWays : kAtomic);
    record->words =
        kLeastWords + NextRandom(&self->random) % (NextRandom(&self->random) % 3 ? 30 : 1500);
    record->link_word = record->way <= kFinalized ? record->words - 1 : kLinkWord;
    record->stamp = NextRandom(&self->random);
    GC_word* object = Allocate(record->way, record->words * sizeof *object);
    object[kStampWord] = record->stamp;
    object[record->link_word] = (GC_word)next;
    Watch(record, object);
    next = object;
  }
  self->heads[chain] = next;
}

/* Moves the head's link into its new tail, which a stale description would not cover. */
static void Resize(Mutator* self, int chain) {
  Record* record = &self->records[chain][0];
  if (record->way > kUncollectable) return;
  GC_word* object = self->heads[chain];
  GC_word* volatile next = (GC_word*)object[record->link_word];
  object[record->link_word] = 0;
  GC_unregister_disappearing_link((void**)&record->watch);
  record->words += 1 + NextRandom(&self->random) % 200;
  record->link_word = record->words - 1;
  self->heads[chain] = object = GC_realloc(object, record->words * sizeof *object);
  object[record->link_word] = (GC_word)next;
  next = NULL;
  Watch(record, object);
}

static void CheckAndDrop(Mutator* self, int chain) {
  GC_word* object = self->heads[chain];
  for (int i = 0; i < kLength; ++i) {
    Record* record = &self->records[chain][i];
    const int watched = GC_unregister_disappearing_link((void**)&record->watch);
    if (object == NULL) continue;
    if (!watched || object[kStampWord] != record->stamp) {
      ++self->lost;
      object = NULL;
      continue;
    }
    GC_word* next = (GC_word*)object[record->link_word];
    if (record->way == kUncollectable || (record->way == kPlain && record->stamp % 2 == 0)) {
      GC_free(object);
    }
    object = next;
  }
  self->heads[chain] = NULL;
}

static void* Mutate(void* argument) {
  Mutator* self = argument;
  for (int chain = 0; chain < kChains; ++chain) Build(self, chain);
  while (collections < kCollections) {
    const int chain = (int)(NextRandom(&self->random) % kChains);
    if (NextRandom(&self->random) % 2 == 0) {
      Resize(self, chain);
    } else {
      CheckAndDrop(self, chain);
      Build(self, chain);
    }
  }
  for (int chain = 0; chain < kChains; ++chain) CheckAndDrop(self, chain);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  GC_INIT();
  GC_set_warn_proc(GC_ignore_warn_proc);
  GC_init_gcj_malloc(0, NULL);
  GC_init_finalized_malloc();
  const GC_word bitmap = 1 << kLinkWord;
  link_only = GC_make_descriptor(&bitmap, kLinkWord + 1);
  bitmap_kind = GC_new_kind(GC_new_free_list(), LINK_BITMAP, 0, 1);
  procedure_kind = GC_new_kind(GC_new_free_list(), GC_MAKE_PROC(GC_new_proc(MarkLink), 0), 0, 1);

  Mutator* mutators = calloc(kThreads, sizeof *mutators);
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    mutators[i].random = strtoull(argv[1], NULL, 10) * kThreads + i;
    mutators[i].heads = heads[i];
    pthread_create(&threads[i], NULL, Mutate, &mutators[i]);
  }
  for (; collections < kCollections; ++collections) {
    const GC_word before = GC_get_gc_no();
    do usleep(1000);
    while (argc == 3 && GC_get_gc_no() == before);
    if (argc == 2) collections % 8 == 0 ? GC_gcollect_and_unmap() : GC_gcollect();
  }
  long lost = 0;
  for (int i = 0; i < kThreads; ++i) {
    pthread_join(threads[i], NULL);
    lost += mutators[i].lost;
  }
  printf("lost %ld\n", lost);
  free(mutators);
  return 0;
}
