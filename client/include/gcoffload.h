/* gcoffload: the mark phase of a garbage collector, run by a daemon.
 *
 * This header reads top to bottom as the manual:
 *
 *   1. Conventions
 *   2. Create a heap                  gco_heap_create, gco_heap_maintain
 *   3. Give it memory                 gco_space_create, gco_space_commit
 *   4. Describe the objects in it     gco_encoding_add, gco_row_add, gco_block_class_add
 *   5. Collect                        gco_prepare ... gco_release
 *   6. Read the marks                 gco_is_marked, gco_census
 *   7. Read what happened             gco_report_get, gco_heap_account
 *   8. fork()                         gco_heap_unshare, gco_heap_share
 *   9. Mark while the program runs    gco_closure_start, gco_rescan
 *
 * The VM never depends on the daemon. If the daemon is absent, dies, stalls or refuses, the same
 * calls finish the collection in this process with the same result, and the report says why.
 */
#ifndef GCOFFLOAD_H_
#define GCOFFLOAD_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- 1. Conventions ----------------------------------------------------------------------------
 *
 * Structs. One that starts with `struct_size` may grow in later releases. Zero it, set
 * `struct_size` to its sizeof, and fill in what you need: zero is always the default. The others
 * never change. A flag or field that this library does not know is refused, never ignored.
 *
 * Threads. Calls on one heap must not overlap, unless a function says otherwise; most VMs make
 * them under their heap lock. Different heaps are independent.
 *
 * Pauses. A function marked PAUSE-SAFE calls no malloc, waits for no lock that a suspended thread
 * could hold, and starts no thread. Call the others only while the VM's threads can run.
 */

#define GCO_VERSION_MAJOR 0
#define GCO_VERSION_MINOR 2
#define GCO_VERSION_PATCH 0

/* The version of the library that is loaded, such as "0.2.0". Only a daemon of the same version
 * serves it. PAUSE-SAFE. */
const char* gco_version(void);

typedef enum gco_status {
  GCO_OK = 0,
  GCO_NOT_OFFLOADED = 1,   /* the daemon cannot be used now; the heap is unharmed */
  GCO_ERROR_ARGUMENT = 2,  /* a bad argument or description */
  GCO_ERROR_ORDER = 3,     /* the call is not allowed at this point of a cycle */
  GCO_ERROR_NO_MEMORY = 4, /* out of memory or address space, or /dev/shm is full */
  GCO_ERROR_HEAP = 5,      /* the heap's bytes contradict its description */
  GCO_ERROR_VERIFY = 6,    /* gco_verify found a difference */
  GCO_ERROR_SYSTEM = 7,    /* a system call failed */
  GCO_PENDING = 8,         /* the closure is still running */
  GCO_CANCELLED = 9        /* by gco_cancel */
} gco_status;

/* One line on why this thread's last call did not return GCO_OK. PAUSE-SAFE. */
const char* gco_last_error(void);

/* ---- 2. Create a heap ------------------------------------------------------------------------ */

typedef struct gco_heap gco_heap;

/* What to do with a reference that points outside every space. */
typedef enum gco_policy {
  GCO_POLICY_ERROR = 0,  /* fail the closure with GCO_ERROR_HEAP */
  GCO_POLICY_IGNORE = 1, /* not an object, or one that refers to nothing in the spaces */
  GCO_POLICY_DEFER = 2   /* hand it back as GCO_ITEM_REFERENCE */
} gco_policy;

enum {
  /* The VM has its own marker. Where the library would mark locally, the phase returns
   * GCO_NOT_OFFLOADED instead; call gco_release, then mark. */
  GCO_HEAP_NO_LOCAL_MARKING = 1 << 0,
  /* Offload however small the heap is. */
  GCO_HEAP_ALWAYS_OFFLOAD = 1 << 1,
  /* Keep what gco_verify needs. Costs one more copy of the marks in each closure. */
  GCO_HEAP_VERIFIABLE = 1 << 2
};

#define GCO_MAX_WORKERS 256

/* Lends the VM's GC threads for local marking. Call task(argument, w) once for each w below
 * `workers`, in parallel if possible, and return when all have returned. Called in the pause.
 * Each thread that marks locally, lent or calling, needs 128 KiB of free stack. */
typedef void (*gco_run_workers)(void* context, uint32_t workers,
                                void (*task)(void* argument, uint32_t worker), void* argument);

typedef struct gco_heap_options {
  uint32_t struct_size;
  uint32_t flags;         /* GCO_HEAP_* */
  const char* name;       /* shown to operators, cut to 63 bytes; default: the program's name */
  const char* socket_dir; /* default: $GCOFFLOAD_SOCKET_DIR, else /run/gcoffload */
  uint32_t outside;       /* gco_policy for addresses in no space and no gco_range_add range */
  uint32_t workers;       /* GC threads that scan roots and can be lent; default 1 */
  gco_run_workers run_workers; /* default: local marking runs on the calling thread alone */
  void* run_workers_context;
  uint64_t local_below_bytes; /* mark locally while less is committed; default 16 MiB */
  /* The daemon is given up when it shows no progress for `stall_ms` (default 500), or when one
   * cycle has waited `budget_ms` (default 2000) plus `budget_ms_per_gib` (default 30000) for each
   * committed GiB. */
  uint32_t stall_ms;
  uint32_t budget_ms;
  uint32_t budget_ms_per_gib;
  uint32_t reserved;
} gco_heap_options;

/* `options` may be NULL. Does not contact the daemon. */
gco_status gco_heap_create(const gco_heap_options* options, gco_heap** heap);

/* Destroys the heap's spaces too. NULL is allowed. */
void gco_heap_destroy(gco_heap* heap);

/* Does the work that a pause cannot: connects to the daemon, reconnects with back-off, and gets
 * memory ready for gco_heap_share. Call it between cycles, best just before stopping the world.
 * It takes microseconds when there is nothing to do, and waits `stall_ms` at most for the daemon.
 * GCO_NOT_OFFLOADED says that there is no connection, and gco_last_error why. */
gco_status gco_heap_maintain(gco_heap* heap);

/* ---- 3. Give it memory -------------------------------------------------------------------------
 *
 * A heap is up to 32 spaces. A space is a range of addresses below 2^48, backed by shared memory.
 * Reserve generously: only committed memory costs anything. Spaces come and go between
 * cycles only.
 */

typedef struct gco_space gco_space;

/* Reads a number from an object: ((the `width` bytes at `offset`) >> shift & mask) + addend.
 * The offset counts from the address that references point at, and may be negative.
 * With width 0 nothing is read, so the field is the constant `addend`. */
typedef struct gco_field {
  int32_t offset;
  uint8_t width; /* 0, 1, 2, 4 or 8 */
  uint8_t shift;
  uint16_t reserved;
  uint64_t mask; /* 0 keeps every bit */
  int64_t addend;
} gco_field;

typedef enum gco_space_kind {
  GCO_SPACE_TYPED = 0,  /* a key in each object selects a row; references are exact */
  GCO_SPACE_BLOCKS = 1, /* a table gives each span of blocks a class; references may be interior */
  GCO_SPACE_BOUNDED = 2 /* a bitmap gives the bounds of objects of any size, which have no header;
                           every slot of each is scanned with encoding 0 */
} gco_space_kind;

typedef enum gco_memory {
  GCO_MEMORY_ALLOCATE = 0, /* the library picks the address */
  GCO_MEMORY_RESERVED = 1, /* the library maps over `address`, which the VM has reserved, and
                              leaves it reserved when the space is destroyed */
  GCO_MEMORY_ADOPT = 2,    /* the VM has mapped `fd` from `fd_offset` at `address`, MAP_SHARED and
                              writable. It must be on tmpfs (memfd too) or hugetlbfs. The library
                              sets its mode to 0600, keeps its own descriptor, and leaves the
                              mapping when the space is destroyed. Commit the parts in use. */
  GCO_MEMORY_BORROWED = 3  /* as ADOPT, but the library never changes the mapping or its pages:
                              commit and decommit only say what the VM has done, and only
                              committed parts need be mapped. The VM itself keeps a child of
                              fork() off the file. Once the heap has been unshared, destroy the
                              space: it cannot be shared again. */
} gco_memory;

enum {
  /* Blocks and bounded: any address inside an object refers to it. Otherwise only its start does,
   * and the displacements given to gco_space_add_displacement. */
  GCO_SPACE_INTERIOR_POINTERS = 1 << 0,
  /* Blocks and bounded: hand back GCO_ITEM_NEAR_MISS. */
  GCO_SPACE_NEAR_MISSES = 1 << 1,
  /* The VM has a write barrier, so the space can stay on a GPU between cycles. See `cards`. */
  GCO_SPACE_CARDS = 1 << 2,
  /* Do not ask for huge pages when whole 2 MiB chunks are committed. */
  GCO_SPACE_SMALL_PAGES = 1 << 3,
  /* Commit touches no pages: each takes memory when it is first used, as in a private mapping.
   * They are small pages of a memfd, so the size of /dev/shm does not bound them. Reading a page
   * allocates it too, so the daemon refuses a space of which more than 128 MiB is committed and
   * less than a sixteenth used: commit what holds objects, not all that the VM has reserved. */
  GCO_SPACE_LAZY_COMMIT = 1 << 4,
  /* The kernel finds the committed pages that are written, so the VM needs no barrier for
   * gco_rescan, or to keep the space on a GPU. Where it cannot (see gco_tracking_check), and once
   * after they are mapped anew, pages count as written. It does not see writes through another
   * mapping, or a device's into pages that were pinned earlier. A page's first write after each
   * look costs a fault. Unless the daemon has a GPU, watching lasts from gco_prepare of a
   * concurrent cycle to gco_release, which both then cost by the heap's size. A huge page of an
   * adopted or borrowed space counts as one. */
  GCO_SPACE_TRACK_WRITES = 1 << 5
};

typedef struct gco_space_desc {
  uint32_t struct_size;
  uint32_t flags;  /* GCO_SPACE_* */
  uint32_t kind;   /* gco_space_kind */
  uint32_t memory; /* gco_memory */
  void* address;   /* page-aligned */
  uint64_t size;   /* rounded up to pages */
  uint64_t fd_offset;
  int32_t fd;
  uint32_t granule;    /* bytes for each mark bit: a power of two, 4 to 4096; default 8 */
  uint32_t block_size; /* blocks: a power of two, 256 to 65536; default 4096 */
  uint32_t card_size;  /* with GCO_SPACE_CARDS: a power of two, 64 to 65536; default 512 */
  /* Typed: where each object has its key. Keys are one namespace for the whole heap; spaces whose
   * keys would clash can tell them apart with `addend`. */
  gco_field key;
} gco_space_desc;

gco_status gco_space_create(gco_heap* heap, const gco_space_desc* desc, gco_space** space);
gco_status gco_space_destroy(gco_space* space);

/* Entry g / 64 of a bounded space's bounds has bit g % 64 set in `starts` if granule g is an
 * object's first, and in `ends` if it is its last. The VM sets both when it allocates and clears
 * both when it frees, between cycles; gco_prepare refuses bounds that do not alternate. An object
 * that is not wholly committed counts as free. For near misses, a block is 64 granules. */
typedef struct gco_bounds {
  uint64_t starts;
  uint64_t ends;
} gco_bounds;

/* All of this stays the same for the life of the space, across fallbacks and fork(). */
typedef struct gco_space_info {
  uint32_t struct_size;
  uint32_t granule_shift;
  void* base;
  uint64_t size;
  /* With g = (object - base) >> granule_shift, an object's mark is marks[g / 64] >> g % 64 & 1.
   * `object` is where references point in a typed space, and the first byte in the others. */
  const uint64_t* marks;
  /* With GCO_SPACE_CARDS, else NULL. After any write to a slot or to anything that a gco_field
   * reads, in allocation and sweeping too, store 1 to cards[(address - base) >> card_shift].
   * In a concurrent cycle that store must be a release, and no pause may come between the two.
   * Only the library clears cards. A missed card can free a live object. */
  uint8_t* cards;
  uint32_t card_shift;
  uint32_t reserved;
  gco_bounds* bounds; /* of a bounded space, else NULL */
} gco_space_info;

/* PAUSE-SAFE. */
gco_status gco_space_info_get(const gco_space* space, gco_space_info* info);

/* Commit makes the pages that the range touches usable. New pages read as zero, and committed or
 * adopted ones keep their bytes. A full /dev/shm is GCO_ERROR_NO_MEMORY here, never a SIGBUS later.
 *
 * Decommit gives back the pages that lie wholly inside the range, and clears their marks. Give
 * memory back in no other way: a GPU might go on reading the old pages.
 *
 * Between cycles, or in a concurrent one. Neither calls malloc, but both wait while another thread
 * unshares the heap. A core dump has the 2 MiB chunks in which something is committed. */
gco_status gco_space_commit(gco_space* space, void* address, size_t size);
gco_status gco_space_decommit(gco_space* space, void* address, size_t size);

/* For a borrowed space whose regions are emptied and filled again. These are commit, or with
 * `in_use` 0 decommit, of pages that the VM keeps, so a GPU need not pin them again. Pages that it
 * does give back must then be named to gco_space_decommit, even if they are not in use. */
gco_status gco_space_set_in_use(gco_space* space, void* address, size_t size, int in_use);

/* Sets the policy for a range outside the spaces. Up to 64 ranges; where they overlap, the first
 * added counts. Between cycles. PAUSE-SAFE.
 *
 * Nothing outside the spaces is scanned. Immortal objects and boot images usually refer into the
 * heap, and ignoring them frees what only they keep alive: add their slots as roots in every
 * cycle, or use GCO_POLICY_DEFER and scan what comes back. */
gco_status gco_range_add(gco_heap* heap, const void* address, size_t size, gco_policy policy);

/* ---- 4. Describe the objects -------------------------------------------------------------------
 *
 * The daemon cannot call into the VM, so the object model is data. All functions of this section
 * are PAUSE-SAFE, and are called between cycles, or as section 9 allows.
 */

/* Strength 0 is strong. 1 to 31 are weak classes that the VM gives a meaning, such as soft, weak,
 * final and phantom. A weak slot or ephemeron key that refers to no object of a space is strong. */
#define GCO_STRENGTH(strength) (UINT32_C(1) << (strength))
#define GCO_ALL_STRENGTHS UINT32_MAX

enum {
  /* Slots may hold any bits. A value outside the spaces is never an error, and one that points
   * into a typed space, where only the VM can tell an object, comes back as GCO_ITEM_REFERENCE. */
  GCO_ENCODING_CONSERVATIVE = 1 << 0
};

/* A slot holding `raw` is a reference if (raw & tag_mask) == tag_value and (raw & mask) != 0.
 * It refers to base + ((raw & mask) << shift). */
typedef struct gco_encoding_desc {
  uint32_t struct_size;
  uint32_t flags; /* GCO_ENCODING_* */
  uint32_t width; /* 4 or 8; default 8 */
  uint32_t shift;
  uint64_t base;
  uint64_t mask; /* 0 keeps every bit */
  uint64_t tag_mask;
  uint64_t tag_value;
  /* In an otherwise strong slot, (raw & weak_mask) == weak_value makes the reference weak. */
  uint64_t weak_mask;
  uint64_t weak_value;
  uint32_t weak_strength; /* 1 to 31 if weak_mask is set */
  uint32_t reserved;
} gco_encoding_desc;

/* Encodings are numbered from 0 in the order added, up to 64 of them. Add the commonest first:
 * the engines' fastest loops serve encoding 0. `encoding` may be NULL. */
gco_status gco_encoding_add(gco_heap* heap, const gco_encoding_desc* desc, uint32_t* encoding);

typedef enum gco_run_kind {
  GCO_RUN_SLOTS = 0,
  /* Each element has a key slot at its start and a value slot `value_offset` bytes from it. The
   * value is traced once the key is marked. `strength` must be a weak class. */
  GCO_RUN_EPHEMERONS = 1
} gco_run_kind;

/* Elements i of an object, for first <= i < count, at `offset` + i * `stride`. */
typedef struct gco_run {
  uint32_t struct_size; /* also the distance between the runs of an array */
  uint32_t kind;        /* gco_run_kind */
  int32_t offset;
  uint32_t stride;  /* default: one slot */
  uint64_t pattern; /* bit j: the element's j-th slot holds a reference; default 1 */
  gco_field first;
  gco_field count; /* a negative value counts as 0 */
  uint32_t encoding;
  uint32_t strength;
  int32_t value_offset;
  uint32_t reserved;
} gco_run;

typedef enum gco_row_kind {
  GCO_ROW_SCANNED = 0,
  GCO_ROW_DEFERRED = 1, /* marked, its runs scanned, and handed back as GCO_ITEM_OBJECT */
  GCO_ROW_REDIRECT = 2  /* not an object: the reference stands for the one `size` bytes before */
} gco_row_kind;

/* How to scan the objects of typed spaces that have one key. A key with no row is an error. */
typedef struct gco_row_desc {
  uint32_t struct_size;
  uint32_t kind; /* gco_row_kind */
  uint64_t key;
  /* size = size_base + size_count * size_scale, rounded up to size_alignment (0 or a power of 2).
   * A negative count is taken as 0. Only the census, redirects and rescans use it. */
  gco_field size_count;
  uint32_t size_base;
  uint32_t size_scale;
  uint32_t size_alignment;
  uint32_t run_count; /* up to 4096 */
  const gco_run* runs;
  const void* keep_alive; /* an object that each instance keeps alive, such as its class; or NULL */
} gco_row_desc;

/* Rows are small numbers, reused after removal; a heap has up to 2^22. `row` may be NULL.
 * Two rows with one key are reported by the next gco_prepare. */
gco_status gco_row_add(gco_heap* heap, const gco_row_desc* desc, uint32_t* row);
/* For a type whose key or keep-alive object has moved. */
gco_status gco_row_replace(gco_heap* heap, uint32_t row, const gco_row_desc* desc);
gco_status gco_row_remove(gco_heap* heap, uint32_t row);

/* How to scan an object of a block space. No scan reads past the object's end. */
typedef enum gco_scan {
  GCO_SCAN_NOTHING = 0,
  GCO_SCAN_ALL = 1,    /* every slot of the first `scan_bytes`, or of the whole object if 0 */
  GCO_SCAN_BITMAP = 2, /* slot j if bit j of `bitmap` is set, again every `period` slots if not 0 */
  /* As the 8-byte word at `descriptor_offset` says, in the Boehm collector's format. Low bits 00:
   * a length in bytes. 01: a bitmap whose top bit is the first slot. Otherwise: deferred. */
  GCO_SCAN_DESCRIPTOR = 3,
  GCO_SCAN_DEFERRED = 4 /* marked and handed back as GCO_ITEM_OBJECT */
} gco_scan;

enum {
  /* Only addresses in the first block of a span refer to its objects. */
  GCO_CLASS_IGNORE_OFF_PAGE = 1 << 0
};

typedef struct gco_block_class_desc {
  uint32_t struct_size;
  uint32_t flags;       /* GCO_CLASS_* */
  uint64_t object_size; /* a multiple of the granule; 0: one object fills the span */
  uint32_t scan;        /* gco_scan */
  uint32_t encoding;
  uint64_t scan_bytes;
  uint64_t bitmap;
  uint32_t period; /* up to 64 */
  uint32_t descriptor_offset;
} gco_block_class_desc;

#define GCO_CLASS_FREE 0

/* Classes are numbered from 1 in the order added, up to 65535. */
gco_status gco_block_class_add(gco_heap* heap, const gco_block_class_desc* desc,
                               uint32_t* block_class);

/* Says that the `size` bytes from the block boundary `address` hold objects of one class, or with
 * GCO_CLASS_FREE, none. Any span that it overlaps is freed whole. Spans stay until changed, and
 * one that is not wholly committed counts as free. */
gco_status gco_space_set_span(gco_space* space, void* address, size_t size, uint32_t block_class);

/* Makes an address `displacement` (below 4096) bytes into an object a reference to it. */
gco_status gco_space_add_displacement(gco_space* space, uint32_t displacement);

/* ---- 5. Collect --------------------------------------------------------------------------------
 *
 *   stop the world
 *   gco_prepare
 *   gco_roots_begin, gco_roots_add..., gco_roots_end     on each GC thread
 *   gco_pre_closure
 *   gco_closure                                          then, in any order and number:
 *     add roots and gco_closure; gco_post_closure; gco_find_slots
 *   gco_release
 *   sweep or move, and resume the world
 *
 * Everything here is PAUSE-SAFE. If gco_prepare fails with an error, no cycle has begun. After
 * GCO_NOT_OFFLOADED from any phase, or an error other than GCO_ERROR_ORDER from a later one, the
 * marks are incomplete and only gco_release may follow.
 */

enum {
  /* Start from the last cycle's marks, as a sticky-mark-bit minor collection does. If the last
   * closure failed or was cancelled, they may be cleared all the same. */
  GCO_CYCLE_KEEP_MARKS = 1 << 0,
  /* Mark in this process. */
  GCO_CYCLE_LOCAL = 1 << 1,
  /* The VM's threads run during the cycle; see section 9. */
  GCO_CYCLE_CONCURRENT = 1 << 2
};

/* Begins a cycle and clears the marks. `flags` are GCO_CYCLE_*. */
gco_status gco_prepare(gco_heap* heap, uint32_t flags);

/* One GC thread's root buffer. Different workers' buffers may be used at the same time. The time
 * from begin to end appears in the timings as that worker's root scan. */
typedef struct gco_roots gco_roots;

/* NULL outside a cycle, or if `worker` is not below the heap's `workers`. */
gco_roots* gco_roots_begin(gco_heap* heap, uint32_t worker);
/* Decoded references; NULL ones are skipped. If adding fails, so does the next phase. */
gco_status gco_roots_add(gco_roots* roots, const void* const* references, size_t count);
#define GCO_MAX_ROOT_SLOTS (UINT64_C(1) << 36)
/* Consecutive slots, all strong, scanned whatever the marks say. Slots inside a space are read by
 * the next closure; others, such as a stack's, are read now. More than GCO_MAX_ROOT_SLOTS is
 * GCO_ERROR_ARGUMENT. */
gco_status gco_roots_add_slots(gco_roots* roots, const void* slots, size_t count,
                               uint32_t encoding);
void gco_roots_end(gco_roots* roots);

/* The space's marks, to set bits in before the next gco_pre_closure or gco_closure; ask again for
 * each. An object marked this way is live and is not scanned. gco_post_closure may miss a mark
 * that no closure has followed. NULL outside a cycle. */
uint64_t* gco_space_preset_marks(gco_space* space);

/* Presets each granule of the committed memory that starts in the range. This costs by the range's
 * size, while gco_space_preset_marks costs by the space's. */
gco_status gco_space_preset_range(gco_space* space, const void* address, size_t size);

/* Names bytes of a space that the VM has written during this cycle, so that a copy on a GPU is
 * brought up to date. A reference stored there must also be added as a root, or be found by
 * gco_rescan. */
gco_status gco_note_write(gco_heap* heap, const void* address, size_t size);

/* Hands over the roots. */
gco_status gco_pre_closure(gco_heap* heap);

typedef enum gco_item_kind {
  /* From gco_closure: */
  GCO_ITEM_OBJECT = 0,    /* `object` is marked, and only the VM can scan it */
  GCO_ITEM_REFERENCE = 1, /* a live object refers to `target`, which only the VM can trace */
  GCO_ITEM_NEAR_MISS = 2, /* a word pointed into the block at `target` but at no object of it;
                             `value` is one such word */
  /* From gco_post_closure: */
  GCO_ITEM_WEAK = 3,      /* `slot` of the live `object` refers to the unmarked `target` */
  GCO_ITEM_EPHEMERON = 4, /* the same for a key slot; `value` is the value's address, or NULL */
  /* From a concurrent cycle's closures: `target` is outside the spaces or misaligned, or is a
   * marked object that could not be scanned, as its key has no row or its runs do not fit. */
  GCO_ITEM_UNREADABLE = 8
} gco_item_kind;

typedef struct gco_item {
  void* object;
  void* slot;
  void* target; /* as it was when `object` was scanned */
  void* value;
  uint16_t kind; /* gco_item_kind */
  uint16_t strength;
  uint32_t reserved;
} gco_item;

/* Complete, in no particular order. An item is delivered once in a cycle. The list stays valid
 * until the function that returned it, or gco_prepare, is called again. */
typedef struct gco_list {
  const gco_item* items;
  size_t count;
} gco_list;

/* Marks all that the roots so far reach, and resolves ephemerons. The weak classes in the mask
 * `strong` count as strong, also in slots found earlier and not yet listed. The VM scans what
 * comes back in `deferred`, adds what it finds as roots and calls again. `deferred` may be NULL
 * only if nothing comes back: otherwise that is GCO_ERROR_ARGUMENT. */
gco_status gco_closure(gco_heap* heap, uint32_t strong, gco_list* deferred);

/* Lists, and then forgets, the weak slots and ephemerons of the classes in the mask `strengths`
 * whose targets are unmarked. The VM clears them, or resurrects the targets by adding roots. */
gco_status gco_post_closure(gco_heap* heap, uint32_t strengths, gco_list* dead);

typedef struct gco_slot_query {
  uint32_t struct_size;
  uint32_t encoding; /* only slots of this one */
  /* A slot is wanted if it refers to an address whose entry (address - base) >> region_shift is
   * below `region_count`, which may be up to 2^24, and is not 0. */
  const void* base;
  const uint8_t* targets;
  uint64_t region_count;
  uint32_t region_shift;
  uint32_t reserved;
} gco_slot_query;

/* In no promised order, though neighbours mostly stay together. Valid until the next gco_find_slots
 * or gco_prepare. */
typedef struct gco_slots {
  void* const* slots;
  size_t slot_count;
  /* Marked objects that contradict the description, and may have more. */
  void* const* unreadable;
  size_t unreadable_count;
} gco_slots;

/* For a collector that moves objects: lists the slots of all marked objects that point into some
 * regions, whatever their strength. Preset objects count, and no closure need have run, so a VM
 * that has its marks already can preset them and call this straight after gco_pre_closure. Of a
 * deferred object, only the slots of its runs are listed.
 *
 * In a typed space each mark must be on an object. If no run has a negative or unaligned offset,
 * the CPU engine then needs little more time than it takes to read the heap.
 *
 * In a concurrent cycle each slot is read at some moment since gco_prepare. Only the calling thread
 * waits, and the daemon leaves one core to the VM. */
gco_status gco_find_slots(gco_heap* heap, const gco_slot_query* query, gco_slots* found);

typedef enum gco_vm_phase {
  GCO_VM_DESCRIBE = 0,
  GCO_VM_SCAN_ROOTS = 1,
  GCO_VM_IMPORT = 2, /* turning the marks into its own */
  GCO_VM_SCAN_DEFERRED = 3,
  GCO_VM_UPDATE_SLOTS = 4
} gco_vm_phase;

/* Adds the VM's own work to this cycle's timings, and to the daemon's history of it. */
gco_status gco_note_time(gco_heap* heap, uint32_t phase, uint64_t nanoseconds);

/* Ends the cycle, at any point of it. */
gco_status gco_release(gco_heap* heap);

/* ---- 6. Read the marks -------------------------------------------------------------------------
 *
 * Marks are in this process's own memory, and stay readable until the next gco_prepare.
 */

/* 1 or 0; addresses outside the spaces are live. PAUSE-SAFE, and may run on many threads. */
int gco_is_marked(const gco_heap* heap, const void* object);

typedef struct gco_census_options {
  uint32_t struct_size;
  uint32_t region_shift; /* regions count from each space's base; 12 to 48, default 21 */
  /* An object of a typed space is a match unless its 8 bytes at `header_offset`, masked, equal
   * `usual_header`. With no mask, none is. */
  uint64_t header_mask;
  uint64_t usual_header;
  int32_t header_offset;
  uint32_t reserved;
} gco_census_options;

/* From the next cycle on, closures take a census of the objects that they mark, as they mark them;
 * NULL ends that. Between cycles. PAUSE-SAFE. */
gco_status gco_census_request(gco_heap* heap, const gco_census_options* options);

typedef struct gco_region {
  void* address;
  uint64_t live_bytes; /* of objects that start in it */
} gco_region;

/* What one closure marked, so without preset and kept marks. Each list is in no particular order,
 * and has no entry twice. */
typedef struct gco_census_result {
  uint32_t struct_size;
  uint32_t reserved;
  const gco_region* regions;
  size_t region_count;
  const uint32_t* rows; /* those that no earlier closure of the cycle saw */
  size_t row_count;
  void* const* matches;
  size_t match_count;
} gco_census_result;

/* The last closure's census, valid until the next gco_closure or gco_prepare. GCO_ERROR_ORDER if it
 * took none. PAUSE-SAFE. */
gco_status gco_census_get(const gco_heap* heap, gco_census_result* result);

typedef struct gco_census_desc {
  uint32_t struct_size;
  uint32_t region_shift;
  const void* address; /* the part of one space to visit */
  uint64_t size;
  /* If not NULL: each marked object adds its size to entry (object - address) >> region_shift. */
  uint64_t* live_bytes;
  /* If not NULL: entry r is set to 1 if an object of row r is marked. */
  uint8_t* rows_seen;
  uint64_t row_capacity;
} gco_census_desc;

/* Takes a census afterwards, by reading every marked object again in address order, presets too.
 * Call it after a closure, before the heap or its description changes. PAUSE-SAFE; GC threads may
 * each take a part at the same time. */
gco_status gco_census(gco_heap* heap, const gco_census_desc* desc);

/* Repeats the last closure with a plain sequential marker that shares no code with the engines,
 * and compares the marks bit for bit. A lost object is named with the slot that refers to it.
 * Needs GCO_HEAP_VERIFIABLE, and a heap unchanged since that closure. Calls malloc.
 *
 * In a concurrent cycle it checks only that nothing is lost: all must be marked that can be
 * reached, through preset objects too, from the roots added since gco_closure_start or gco_rescan.
 */
gco_status gco_verify(gco_heap* heap);

/* ---- 7. Read what happened ---------------------------------------------------------------------
 *
 * These describe the last cycle, from its gco_release to the next gco_prepare. All PAUSE-SAFE.
 */

typedef enum gco_engine {
  GCO_ENGINE_LOCAL = 0, /* some of the cycle ran in this process, or was left to the VM */
  GCO_ENGINE_CPU = 1,
  GCO_ENGINE_CUDA = 2 /* some of it ran on the GPU */
} gco_engine;

/* Later releases may add reasons. */
typedef enum gco_fallback {
  GCO_FALLBACK_NONE = 0,
  GCO_FALLBACK_REQUESTED = 1,            /* GCO_CYCLE_LOCAL */
  GCO_FALLBACK_SMALL_HEAP = 2,           /* below `local_below_bytes` */
  GCO_FALLBACK_NO_DAEMON = 3,            /* not connected */
  GCO_FALLBACK_VERSION = 4,              /* the daemon is of another release */
  GCO_FALLBACK_REFUSED = 5,              /* it is busy or draining, or a limit was reached */
  GCO_FALLBACK_STALLED = 6,              /* no progress for `stall_ms` */
  GCO_FALLBACK_DEADLINE = 7,             /* the cycle's budget ran out */
  GCO_FALLBACK_DAEMON_LOST = 8,          /* the connection broke */
  GCO_FALLBACK_DAEMON_ERROR = 9,         /* it answered with an error */
  GCO_FALLBACK_NOT_SHARED = 10,          /* after fork() or gco_heap_unshare */
  GCO_FALLBACK_NO_SHARED_MEMORY = 11,    /* no memory could be had for the tables or marks */
  GCO_FALLBACK_DESCRIPTOR_LIMIT = 12,    /* no descriptor can be opened (ulimit -n) */
  GCO_FALLBACK_DENIED = 13,              /* permissions or a sandbox forbid a socket or a segment */
  GCO_FALLBACK_ADDRESS_SPACE_LIMIT = 14, /* ulimit -v */
  GCO_FALLBACK_FILE_SIZE_LIMIT = 15      /* ulimit -f, which bounds shared memory too */
} gco_fallback;

/* Stable lower-case names, such as "cuda" and "small_heap"; NULL for an unknown value. */
const char* gco_engine_name(uint32_t engine);
const char* gco_fallback_name(uint32_t fallback);

/* Between cycles: why the heap has no connection to the daemon, or GCO_FALLBACK_NONE if it has. */
gco_fallback gco_heap_absence(const gco_heap* heap);

typedef struct gco_report {
  uint32_t struct_size;
  uint32_t engine;         /* gco_engine */
  uint32_t fallback;       /* gco_fallback */
  uint32_t batch_size;     /* the most tenants that were being marked at once, this one included */
  const char* reason;      /* one line on why it ran there */
  uint64_t cycle;          /* counted from 1 */
  uint64_t pause_ns;       /* from the start of gco_prepare to the end of gco_release, which in a
                              concurrent cycle is no pause */
  uint64_t marked_objects; /* by this cycle's closures, so without preset and kept marks */
  uint64_t uploaded_bytes; /* to the GPU */
  uint32_t closures;
  uint32_t phase_count;
  uint64_t slow_objects;   /* of marked_objects, those that missed the CPU engine's fast loop */
  const char* slow_reason; /* one line on which rows or spaces, and why; empty if none */
} gco_report;

gco_status gco_report_get(const gco_heap* heap, gco_report* report);

/* The CPU time that the cycle took of the daemon, or 0 if that did not see it to its end. Unlike
 * the workers' times, it does not grow when the daemon has to wait for a core. */
uint64_t gco_daemon_cpu_ns(const gco_heap* heap);

/* How many cycles have ended with this reason; with GCO_FALLBACK_NONE, how many were offloaded. */
uint64_t gco_fallback_count(const gco_heap* heap, uint32_t fallback);

/* The phases that ran, each followed by its children. Repeats of a phase add up. */
typedef struct gco_phase {
  uint32_t struct_size;
  uint32_t depth;
  const char* name;
  uint64_t wall_ns;
  uint32_t worker_count; /* 0 for a serial phase */
  uint32_t reserved;
} gco_phase;

typedef struct gco_worker {
  uint32_t struct_size;
  uint32_t ran; /* 0: it took no part, which differs from taking no time */
  uint64_t time_ns;
  uint64_t objects; /* objects marked, or roots added, or slots found */
  uint64_t steals;
} gco_worker;

gco_status gco_phase_get(const gco_heap* heap, uint32_t index, gco_phase* phase);
gco_status gco_worker_get(const gco_heap* heap, uint32_t phase_index, uint32_t worker_index,
                          gco_worker* worker);

/* Writes the phases as indented lines in the manner of HotSpot's logs. Like snprintf, it returns
 * the length of the whole text and writes what fits. */
size_t gco_timings_format(const gco_heap* heap, char* buffer, size_t size);

/* What only the VM knows of its cycles, for `gcoffload tenants` and the daemon's metrics. */
typedef struct gco_account {
  uint32_t struct_size;
  /* Cycles that it has marked by itself since its last account. Leave out those whose report has a
   * fallback, as the library counts them. */
  uint32_t own_cycles;
  /* Why, such as "backed_off": up to 31 of a-z, 0-9 and _, the first a letter. It may be NULL with
   * no cycles. Past 64 different reasons, the rest count as "other". */
  const char* reason;
  /* One line for people, cut to 255 bytes. It stands until the next; NULL keeps it, "" ends it. */
  const char* detail;
  /* The VM's estimate of the CPU time saved in all so far, which may be negative. */
  int64_t saved_cpu_ns;
} gco_account;

/* Tells the daemon at once, and waits `stall_ms` at most. Call it between cycles, after
 * gco_heap_maintain; the heap need have no space. With no daemon it is GCO_NOT_OFFLOADED, and the
 * account is kept for the next one that gco_heap_maintain finds. */
gco_status gco_heap_account(gco_heap* heap, const gco_account* account);

/* ---- 8. fork() ---------------------------------------------------------------------------------
 *
 * Shared memory is not copy-on-write, so the library unshares every heap just before a fork(),
 * from a pthread_atfork handler that the first gco_heap_create registers. Parent and child then
 * each have a heap and marks of their own, at the same addresses, and mark locally until they share
 * again. posix_spawn, vfork and system() need none of this. Remapping resets mprotect.
 *
 * The handler keeps no lock, so the VM's own handlers may take theirs before or after it. A child
 * can use a heap only if no other thread was inside a call on it; the VM's heap lock sees to that.
 * _Fork and clone run no handlers: call gco_heap_unshare first, and leave the heap alone in the
 * child.
 */

/* Makes the heap private without copying it. Commits then no longer depend on /dev/shm. Until the
 * heap is shared again, a page that is written takes memory twice. */
gco_status gco_heap_unshare(gco_heap* heap);

/* Copies an unshared heap into the memory that gco_heap_maintain has got ready; GCO_NOT_OFFLOADED
 * if there is none, and GCO_OK at once if the heap is shared. Nothing may write to the spaces
 * meanwhile, native code and system calls included. The copy takes about as long as a mark, so a
 * VM that forks often should wait for a quiet spell. Between cycles. PAUSE-SAFE. */
gco_status gco_heap_share(gco_heap* heap);

/* 1 or 0. PAUSE-SAFE. */
int gco_heap_is_shared(const gco_heap* heap);

/* ---- 9. Mark while the program runs ------------------------------------------------------------
 *
 * In a cycle begun with GCO_CYCLE_CONCURRENT the VM's threads may run at any point, and a closure
 * can be started and left to the daemon. Calls on the heap still must not overlap, but for
 * gco_closure_wait and gco_cancel. Everything here is PAUSE-SAFE.
 *
 * Changes. At any point of such a cycle the VM may commit and decommit, add, replace and remove
 * rows, add block classes and displacements, set spans, change bounds and call gco_note_write. Each
 * closure works from the description as it is when that closure starts. Marks only add up: one
 * stays where its object was freed, and decommitting clears none until gco_release. Objects must
 * not move, unless they are preset both where they were and where they go.
 *
 * Half-built and freed objects are never an error. A reference to memory that was uncommitted or
 * free when the closure started is ignored. Whatever else contradicts the description comes back as
 * GCO_ITEM_UNREADABLE. Stale bytes can keep garbage alive, and in a typed space, where references
 * are trusted, they can set a mark where no object starts.
 *
 * A snapshot-at-the-beginning collector:
 *
 *   stop the world, take the roots, turn the barrier on, resume
 *   gco_prepare; gco_space_preset_range for wherever new objects go; add roots; gco_pre_closure
 *   repeat: gco_closure_start, gco_closure_poll; add the barrier's log as roots
 *   stop the world; add the rest of the log; gco_closure; gco_release
 *
 * Every object that was reachable in the snapshot is then marked, provided that the barrier logs
 * each overwritten reference and each weak one that is read, and that the VM scans the unreadable
 * objects of the snapshot itself. Newer objects are live by the VM's own rule.
 *
 * A collector that rescans what was written:
 *
 *   gco_prepare; add any roots; gco_pre_closure; gco_closure_start, gco_closure_poll
 *   while much is written: gco_rescan; add any roots; gco_closure_start, gco_closure_poll
 *   stop the world; gco_rescan; add ALL roots; gco_closure; gco_post_closure; gco_release
 *
 * Every object that is reachable in that pause is then marked, provided that an object which exists
 * at gco_prepare or gco_rescan is described by the time the next closure starts. Unreadable items
 * need no care: what is built later is written later.
 */

/* Says that the heap will be full in `within_ms`, and that marking it is expected to take
 * `expected_ms` of one daemon thread, or 0 if that is unknown. Between cycles; it holds for the
 * next gco_prepare alone, and only if that is concurrent.
 *
 * The daemon serves pauses first, and then the cycle that is due soonest. It refuses a cycle that
 * it could not end in time (GCO_FALLBACK_REFUSED), and lets one with time to spare wait for a free
 * core. The cycle's budget for started closures then counts from the deadline. */
gco_status gco_cycle_due(gco_heap* heap, uint32_t within_ms, uint32_t expected_ms);

/* As gco_closure, but returns at once, and the daemon leaves one core to the VM.
 * Until gco_closure_poll has ended the closure, the marks stay
 * as they are, and roots, presets, gco_rescan and the other phases are GCO_ERROR_ORDER. gco_release
 * cancels it, and waits for the daemon to stop, `stall_ms` at most. */
gco_status gco_closure_start(gco_heap* heap, uint32_t strong);

/* GCO_PENDING at once while the daemon is at work. Otherwise it ends the closure, with the results
 * of gco_closure. Without a daemon, this call does the marking. */
gco_status gco_closure_poll(gco_heap* heap, gco_list* deferred);

/* Sleeps until polling is worthwhile, `timeout_ms` at most. It takes no lock, and may overlap any
 * call but gco_heap_destroy, so the VM need not hold its own. */
void gco_closure_wait(const gco_heap* heap, uint32_t timeout_ms);

/* Gives up the concurrent cycle, from any thread or signal handler, without waiting. The closure
 * that is running, or else the next, returns GCO_CANCELLED, and only gco_release may follow. The
 * daemon stays connected. Outside such a cycle it does nothing. */
void gco_cancel(gco_heap* heap);

typedef struct gco_extent {
  void* address;
  uint64_t size;
} gco_extent;

typedef struct gco_written {
  const gco_extent* extents; /* in address order; valid until the next gco_rescan or gco_prepare */
  size_t count;
  uint64_t bytes;
} gco_written;

/* Takes what was written since gco_prepare or the last gco_rescan, and has the next closure scan
 * the marked objects there again, preset ones too; of a large object, only the part written.
 * Written is what cards, the kernel or gco_note_write name, and spans that have changed.
 *
 * An object that is scanned again gives its items again, and an earlier weak item may be out of
 * date: check that `slot` still refers to `target`. A cycle that takes a census cannot rescan; use
 * gco_census. `written` may be NULL. */
gco_status gco_rescan(gco_heap* heap, gco_written* written);

/* GCO_OK if the kernel can serve GCO_SPACE_TRACK_WRITES for this process. Otherwise
 * GCO_ERROR_SYSTEM, and gco_last_error says what it lacks or forbids. */
gco_status gco_tracking_check(void);

#ifdef __cplusplus
}
#endif

#endif /* GCOFFLOAD_H_ */
