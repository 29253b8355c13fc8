/* service RECORDS BATCHES: keeps records in a hash table, and answers requests that each read a
 * few, build a response and replace one. A byte on standard error follows each short stretch of
 * work. */
#include <unistd.h>

#include "tests/client/bindings/libgc/scenarios.h"

enum { kChain = 4, kReads = 4, kResponseItems = 32, kBatch = 32, kRecordsInTick = 256 };

typedef struct Item {
  struct Item* next;
  uintptr_t value;
} Item;

typedef struct Record {
  struct Record* next;
  char* name;
  Item* items;
} Record;

static Record** buckets;
static size_t bucket_count;
static uint64_t seed = 1;

static void Tick(void) {
  if (write(STDERR_FILENO, ".", 1) != 1) exit(1);
}

static Item* Items(int count, uintptr_t value) {
  Item* items = NULL;
  for (int i = 0; i < count; ++i) {
    Item* item = GC_MALLOC(sizeof *item);
    *item = (Item){items, value + i};
    items = item;
  }
  return items;
}

static Record** AnyBucket(void) { return &buckets[NextRandom(&seed) % bucket_count]; }

static void Insert(uintptr_t key) {
  Record** bucket = AnyBucket();
  Record* record = GC_MALLOC(sizeof *record);
  *record = (Record){*bucket, GC_MALLOC_ATOMIC(24), Items(4, key)};
  snprintf(record->name, 24, "record %zu", key);
  *bucket = record;
}

static uintptr_t Answer(uintptr_t request) {
  uintptr_t sum = 0;
  Record* record = NULL;
  for (int i = 0; i < kReads; ++i) {
    record = *AnyBucket();
    if (record == NULL) continue;
    for (const Item* item = Items(kResponseItems, record->items->value); item; item = item->next) {
      sum += item->value;
    }
    sum += strlen(record->name);
  }
  if (record != NULL) record->items = Items(4, request);
  return sum;
}

int main(int argc, char** argv) {
  const size_t records = argc == 3 ? strtoull(argv[1], NULL, 10) : 0;
  bucket_count = records / kChain;
  if (bucket_count == 0) return 2;
  GC_INIT();
  GC_start_mark_threads(); /* as it would in a service with threads */
  buckets = GC_MALLOC(bucket_count * sizeof(Record*));
  for (size_t key = 0; key < records; ++key) {
    if (key % kRecordsInTick == 0) Tick();
    Insert(key);
  }
  uintptr_t sum = 0;
  for (long batch = strtol(argv[2], NULL, 10); batch > 0; --batch) {
    for (int i = 0; i < kBatch; ++i) sum += Answer(batch);
    Tick();
  }
  printf("%zu\n", sum);
  return 0;
}
