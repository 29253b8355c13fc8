/* libgc_resident MEGABYTES: builds a hash table of about that size on libgc, and takes turns as
 * live_runtime.h describes. */
#include <gc/gc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum { kParts = 20, kRowBytes = 64, kRowsInBucket = 4 };

typedef struct Row {
  struct Row* next;
  void* link;
  uint64_t payload[5];
} Row;

static Row** volatile buckets;

static long Faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

static long Nanoseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Rows lie in the order in which they were made. A stale copy of them would lose the new links. */
static void Write(Row** rows, size_t count, size_t turn) {
  const size_t part = count / kParts;
  for (size_t i = 0; i < part; ++i) {
    const size_t key = turn % kParts * part + i;
    rows[key]->payload[0] = turn;
    rows[key]->link = i % 16 == 0 ? GC_MALLOC(8) : rows[key / 2];
  }
}

int main(int argc, char** argv) {
  const size_t count = argc == 2 ? (strtoull(argv[1], NULL, 10) << 20) / kRowBytes : 0;
  if (count == 0) return 2;
  GC_INIT();
  GC_disable();
  Row** rows = malloc(count * sizeof(Row*));
  buckets = GC_MALLOC(count / kRowsInBucket * sizeof(Row*));
  for (size_t key = 0; key < count; ++key) {
    Row** bucket = &buckets[(key * 0x9e3779b97f4a7c15 >> 32) % (count / kRowsInBucket)];
    rows[key] = GC_MALLOC(sizeof(Row));
    rows[key]->next = *bucket;
    *bucket = rows[key];
  }
  for (size_t turn = 1;; ++turn) {
    const long faults = Faults();
    const long start = Nanoseconds();
    Write(rows, count, turn);
    printf("%ld %ld\n", Nanoseconds() - start, Faults() - faults);
    fflush(stdout);
    if (getchar() == EOF) break;
    GC_enable();
    GC_gcollect();
    GC_disable();
  }
  free(rows);
  return 0;
}
