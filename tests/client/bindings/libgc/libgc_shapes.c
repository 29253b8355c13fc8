/* libgc_shapes SHAPE MIB COLLECTIONS: builds a heap of about that size, and collects it. Most of
 * these shapes are ones on which the daemon can lose. */
#include "tests/client/bindings/libgc/scenarios.h"

/* These need GC_THREADS. */
#include <gc/gc_gcj.h>
#include <gc/gc_mark.h>
#include <gc/gc_typed.h>

static size_t bytes;
static size_t nodes;
static void* volatile kept;

static void LinkAsTree(int shuffled) {
  Node** all = malloc(nodes * sizeof(Node*));
  uint64_t random = 1;
  GC_disable();
  for (size_t i = 0; i < nodes; ++i) {
    const size_t other = shuffled ? NextRandom(&random) % (i + 1) : i;
    Node* node = GC_MALLOC(sizeof *node);
    all[i] = other == i ? node : all[other];
    all[other] = node;
  }
  for (size_t i = 0; 2 * i + 2 < nodes; ++i) *all[i] = (Node){all[2 * i + 1], all[2 * i + 2], i};
  kept = all[0];
  GC_enable();
  free(all);
}

static void OrderedTree(void) { LinkAsTree(0); }
static void ShuffledTree(void) { LinkAsTree(1); }

/* Linked through the second word, as a gcj object's first is its type. */
static void LinkAsList(Node* (*allocate)(void)) {
  for (size_t i = 0; i < nodes; ++i) {
    Node* node = allocate();
    node->right = kept;
    kept = node;
  }
}

static Node* PlainNode(void) { return GC_MALLOC(sizeof(Node)); }
static void List(void) { LinkAsList(PlainNode); }

static GC_descr right_only;
static Node* TypedNode(void) { return GC_malloc_explicitly_typed(sizeof(Node), right_only); }
static void TypedList(void) {
  const GC_word bitmap = 2;
  right_only = GC_make_descriptor(&bitmap, 2);
  LinkAsList(TypedNode);
}

static Node* GcjNode(void) {
  static const GC_word kType[] = {0, (GC_word)1 << 62 | GC_DS_BITMAP};
  return GC_gcj_malloc(sizeof(Node), (void*)kType);
}
static void GcjList(void) {
  GC_init_gcj_malloc(0, NULL);
  LinkAsList(GcjNode);
}

static void Buffers(void) {
  enum { kSize = 100000 };
  void** all = kept = GC_MALLOC(bytes / kSize * sizeof *all);
  for (size_t i = 0; i < bytes / kSize; ++i) all[i] = memset(GC_MALLOC_ATOMIC(kSize), 1, kSize);
}

static void Roots(void) {
  Node** roots = malloc(bytes);
  Node* tree = Tree(19, 1);
  for (size_t i = 0; i < bytes / sizeof(Node*); ++i) roots[i] = tree;
  GC_add_roots(roots, (char*)roots + bytes);
}

int main(int argc, char** argv) {
  static const Scenario kScenarios[] = {{"tree", OrderedTree}, {"tree-shuffled", ShuffledTree},
                                        {"list", List},        {"typed", TypedList},
                                        {"gcj", GcjList},      {"buffers", Buffers},
                                        {"roots", Roots},      {NULL, NULL}};
  if (argc != 4) return 2;
  bytes = strtoull(argv[2], NULL, 10) << 20;
  nodes = bytes / 32;
  if (nodes == 0 || RunScenario(kScenarios, argv[1]) != 0) return 2;
  for (long i = strtol(argv[3], NULL, 10); i > 0; --i) GC_gcollect();
  puts("done");
  return 0;
}
