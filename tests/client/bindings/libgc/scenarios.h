/* What the C programs of this folder share. Each has scenarios, one of which its first argument
 * picks. A scenario must print the same with and without gcoffload. */
#pragma once

#define GC_THREADS
#include <gc/gc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { kDepth = 16, kPage = 4096, kMib = 1 << 20 };

static inline void Must(int holds) {
  if (holds) return;
  perror("a call failed");
  exit(1);
}

typedef struct Node {
  struct Node* left;
  struct Node* right;
  uintptr_t value;
} Node;

static inline Node* Tree(int depth, uintptr_t value) {
  Node* node = GC_MALLOC(sizeof *node);
  node->value = value;
  if (depth > 0) {
    node->left = Tree(depth - 1, 2 * value);
    node->right = Tree(depth - 1, 2 * value + 1);
  }
  return node;
}

static inline uintptr_t Sum(const Node* node) {
  return node ? node->value + Sum(node->left) + Sum(node->right) : 0;
}

/* Reuses whatever a collection frees, so that a lost object shows in a sum. */
static inline void Churn(void) {
  for (int i = 0; i < 3; ++i) {
    GC_gcollect();
    Tree(kDepth, 0);
  }
}

static inline uint64_t NextRandom(uint64_t* state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return *state >> 33;
}

static inline void ForkAndWait(void) {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  waitpid(child, NULL, 0);
}

static inline char* NewPages(int count) {
  char* memory = GC_MALLOC_ATOMIC_UNCOLLECTABLE((size_t)(count + 1) * kPage);
  return memory + (kPage - (uintptr_t)memory % kPage) % kPage;
}

static inline void RunOnHeapStack(void (*function)(void)) {
  static ucontext_t outer;
  static ucontext_t inner;
  getcontext(&inner);
  inner.uc_stack = (stack_t){.ss_sp = NewPages(64), .ss_size = 64 * kPage};
  inner.uc_link = &outer;
  makecontext(&inner, function, 0);
  swapcontext(&outer, &inner);
}

typedef struct Scenario {
  const char* name;
  void (*run)(void);
} Scenario;

/* The list ends with a scenario that has no name. */
static inline int RunScenario(const Scenario* scenarios, const char* name) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  GC_set_handle_fork(1);
  GC_INIT();
  for (; name != NULL && scenarios->name != NULL; ++scenarios) {
    if (strcmp(name, scenarios->name) != 0) continue;
    scenarios->run();
    return 0;
  }
  fprintf(stderr, "there is no scenario %s\n", name != NULL ? name : "without a name");
  return 2;
}
