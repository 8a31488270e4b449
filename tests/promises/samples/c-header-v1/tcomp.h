// What the headers that tcomp exports have in common: memory, packing, task tables and launches. C99 or C++11.
// Only tc_sparse and tc_error are for callers. Compile with OpenMP to run on several threads.
#ifndef TC_SUPPORT_1_INCLUDED
#define TC_SUPPORT_1_INCLUDED

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#endif

enum { TC_MAX_ORDER = 16, TC_MAX_LEVELS = 3 * TC_MAX_ORDER, TC_MAX_THREADS = 1024 };

// A sparse tensor's entries, in any order and without repeats. Coordinates start at 0.
typedef struct {
    int64_t count;
    const int64_t *coordinates[TC_MAX_ORDER];  // for each axis; NULL for one that is stored in full under each entry
    const void *values;
} tc_sparse;

typedef const char *tc_error;  // NULL for success

#define TC_REQUIRE(holds, message) do { if (!(holds)) return (message); } while (0)
#define TC_TRY(call) do { tc_error tc_failure = (call); if (tc_failure) return tc_failure; } while (0)
#if defined(__GNUC__) && defined(__x86_64__)
#define TC_CPU_HAS(feature) __builtin_cpu_supports(feature)
#else
#define TC_CPU_HAS(feature) 1
#endif
#ifdef __cplusplus
#define TC_BEGIN_C extern "C" {
#define TC_END_C }
#else
#define TC_BEGIN_C
#define TC_END_C
#endif

// ---- Memory. Sizes saturate, so that one too large for 64 bits is refused rather than wrapped.

typedef struct {
    void *allocation, *data;
    int64_t bytes;
} tc_buffer;

static inline int64_t tc_times(int64_t a, int64_t b) { return b && a > INT64_MAX / b ? INT64_MAX : a * b; }

static inline int64_t tc_round_up(int64_t size, int64_t step) { return tc_times(size / step + (size % step > 0), step); }

static inline void tc_clear(void *data, int64_t count, size_t size) { memset(data, 0, (size_t)count * size); }

static inline void tc_free(tc_buffer *buffer) {
    free(buffer->allocation);
    memset(buffer, 0, sizeof *buffer);
}

// A buffer that is large enough stays as it is. New memory is zero, and starts on a cache line or a huge page.
static inline tc_error tc_reserve(tc_buffer *buffer, int64_t count, size_t size) {
    const int64_t bytes = tc_times(count, (int64_t)size), huge = 2 << 20;
    const size_t alignment = (size_t)(bytes >= huge / 2 ? huge : 64);
    if (buffer->data && bytes <= buffer->bytes) return NULL;
    tc_free(buffer);
    TC_REQUIRE(bytes < INT64_MAX / 2 && (buffer->allocation = calloc((size_t)bytes + 2 * alignment, 1)), "out of memory");
    buffer->data = (char *)buffer->allocation + (0 - (uintptr_t)buffer->allocation) % alignment;
    buffer->bytes = bytes;
#ifdef MADV_HUGEPAGE
    if (bytes >= huge / 2) madvise(buffer->data, (size_t)tc_round_up(bytes, huge), MADV_HUGEPAGE);
#endif
    return NULL;
}

static inline int64_t tc_get(const tc_buffer *array, int width, int64_t at) {
    return width == 1 ? ((const uint8_t *)array->data)[at] : width == 2 ? ((const uint16_t *)array->data)[at]
         : width == 4 ? ((const uint32_t *)array->data)[at] : ((const int64_t *)array->data)[at];
}

static inline void tc_put(tc_buffer *array, int width, int64_t at, int64_t value) {
    if (width == 1) ((uint8_t *)array->data)[at] = (uint8_t)value;
    else if (width == 2) ((uint16_t *)array->data)[at] = (uint16_t)value;
    else if (width == 4) ((uint32_t *)array->data)[at] = (uint32_t)value;
    else ((int64_t *)array->data)[at] = value;
}

// ---- Sorting. Stable passes rearrange a list of entry numbers, so the least significant key goes first.

typedef struct {
    int64_t count, *order, *spare, *keys;
} tc_sorter;

static inline tc_error tc_start_sorting(tc_sorter *sorter, int64_t count, tc_buffer *scratch) {
    TC_TRY(tc_reserve(scratch, count, 3 * sizeof(int64_t)));
    sorter->count = count;
    sorter->order = (int64_t *)scratch->data;
    sorter->spare = sorter->order + count;
    sorter->keys = sorter->spare + count;
    for (int64_t entry = 0; entry < count; entry++) sorter->order[entry] = entry;
    return NULL;
}

// By `bits` bits of each entry's key, from `shift` up. Every key is below `end`.
static inline void tc_sort(tc_sorter *sorter, const int64_t *keys, int64_t end, int shift, int bits) {
    enum { STEP = 11 };
    for (; bits > 0 && end > 0 && (end - 1) >> shift; shift += STEP, bits -= STEP) {
        const int64_t mask = (1 << (bits < STEP ? bits : (int)STEP)) - 1;
        int64_t starts[(1 << STEP) + 1] = {0}, *from = sorter->order, *to = sorter->spare;
        for (int64_t entry = 0; entry < sorter->count; entry++) starts[(keys[entry] >> shift & mask) + 1]++;
        for (int64_t digit = 0; digit < mask; digit++) starts[digit + 1] += starts[digit];
        for (int64_t at = 0; at < sorter->count; at++) to[starts[keys[from[at]] >> shift & mask]++] = from[at];
        sorter->order = to;
        sorter->spare = from;
    }
}

// Sorts a computed tensor's own coordinates and drops the repeats. `places` says where each entry went.
static inline tc_error tc_merge_repeats(tc_sparse *tensor, const int64_t *shape, const int64_t **places,
                                        tc_buffer *scratch) {
    tc_sorter sorter;
    TC_TRY(tc_start_sorting(&sorter, tensor->count, scratch));
    for (int axis = TC_MAX_ORDER; axis--;)
        if (tensor->coordinates[axis]) tc_sort(&sorter, tensor->coordinates[axis], shape[axis], 0, 63);
    tensor->count = 0;
    for (int64_t at = 0; at < sorter.count; at++) {
        int is_new = at == 0;
        for (int axis = 0; axis < TC_MAX_ORDER && !is_new; axis++) {
            const int64_t *column = tensor->coordinates[axis];
            is_new = column && column[sorter.order[at]] != column[sorter.order[at - 1]];
        }
        tensor->count += is_new;
        sorter.keys[sorter.order[at]] = tensor->count - 1;
    }
    for (int axis = 0; axis < TC_MAX_ORDER; axis++) {
        int64_t *column = (int64_t *)tensor->coordinates[axis];
        if (!column) continue;
        for (int64_t entry = 0; entry < sorter.count; entry++) sorter.spare[sorter.keys[entry]] = column[entry];
        memcpy(column, sorter.spare, (size_t)tensor->count * sizeof *column);
    }
    *places = sorter.keys;
    return NULL;
}

// ---- Packing. A level stores one digit of an axis. A run is a level and the singletons that share its positions.

enum { TC_DENSE, TC_COMPRESSED, TC_SINGLETON };

typedef struct {
    int kind, axis, shift, bits, width;
} tc_level;

typedef struct {
    int depth, pointer_width;
    int64_t most_entries;
    int z_order;    // the upper runs are sorted along a Morton curve
    int by_length;  // the leaves' parents are sorted by their number of children
    tc_level levels[TC_MAX_LEVELS];
} tc_format;

typedef struct {
    const tc_format *format;
    int64_t sizes[TC_MAX_LEVELS];
    tc_buffer pointers[TC_MAX_LEVELS], coordinates[TC_MAX_LEVELS], values;
} tc_packed;

static inline void tc_free_packed(tc_packed *packed) {
    for (int depth = 0; depth < TC_MAX_LEVELS; depth++) {
        tc_free(&packed->pointers[depth]);
        tc_free(&packed->coordinates[depth]);
    }
    tc_free(&packed->values);
}

static inline int tc_run_start(const tc_format *format, int depth) {
    while (format->levels[depth].kind == TC_SINGLETON) depth--;
    return depth;
}

static inline int64_t tc_digit(const tc_sparse *tensor, tc_level level, int64_t entry) {
    return tensor->coordinates[level.axis][entry] >> level.shift & (INT64_MAX >> (63 - level.bits));
}

// The highest level at which the entry in place `at` has a node of its own; the format's depth if it is a repeat.
static inline int tc_fork(const tc_format *format, const tc_sparse *tensor, const int64_t *order, int64_t at) {
    for (int depth = 0; at && depth < format->depth; depth++) {
        const tc_level level = format->levels[depth];
        if (tc_digit(tensor, level, order[at]) != tc_digit(tensor, level, order[at - 1]))
            return tc_run_start(format, depth);
    }
    return at ? format->depth : 0;
}

static inline void tc_sort_by_levels(tc_sorter *sorter, const tc_format *format, const tc_sparse *tensor,
                                     const int64_t *shape) {
    for (int end = format->depth, start; end > 0; end = start) {
        const int by_planes = format->z_order && end < format->depth;
        start = tc_run_start(format, end - 1);
        for (int plane = 0; plane < (by_planes ? 63 : 1); plane++)
            for (int depth = end; depth-- > start;) {
                const tc_level level = format->levels[depth];
                if (plane < level.bits)
                    tc_sort(sorter, tensor->coordinates[level.axis], shape[level.axis], level.shift + plane,
                            by_planes ? 1 : level.bits);
            }
    }
}

static inline void tc_sort_by_length(tc_sorter *sorter, const tc_format *format, const tc_sparse *tensor) {
    enum { LENGTH_BITS = 6, LONG = (1 << LENGTH_BITS) - 1 };
    const int leaves = tc_run_start(format, format->depth - 1), fibres = tc_run_start(format, leaves - 1);
    int64_t parent = 0;
    for (int64_t first = 0, end = 1; first < sorter->count; first = end++) {
        while (end < sorter->count && tc_fork(format, tensor, sorter->order, end) >= leaves) end++;
        parent += tc_fork(format, tensor, sorter->order, first) < fibres;
        for (int64_t at = first; at < end; at++)
            sorter->keys[sorter->order[at]] = parent << LENGTH_BITS | (end - first < LONG ? end - first : (int64_t)LONG);
    }
    tc_sort(sorter, sorter->keys, (parent + 1) << LENGTH_BITS, 0, 63);
}

static inline tc_error tc_check_entries(const tc_format *format, const tc_sparse *tensor, const int64_t *shape) {
    TC_REQUIRE(0 <= tensor->count && tensor->count <= format->most_entries,
               "a sparse tensor has too many entries for the exported pointer width, or a negative count");
    for (int depth = 0; depth < format->depth && tensor->count; depth++) {
        const int axis = format->levels[depth].axis;
        const int64_t *column = tensor->coordinates[axis];
        TC_REQUIRE(column, "a sparse tensor lacks the coordinates of one axis");
        for (int64_t entry = 0; entry < tensor->count; entry++)
            TC_REQUIRE(0 <= column[entry] && column[entry] < shape[axis], "a coordinate lies outside its tensor");
    }
    return NULL;
}

// `entry_bytes` are those of the values under one entry, and 0 if the format stores none.
static inline tc_error tc_pack(tc_packed *packed, const tc_format *format, const tc_sparse *tensor,
                               const int64_t *shape, int64_t entry_bytes, tc_buffer *scratch) {
    const tc_level *levels = format->levels;
    int64_t *sizes = packed->sizes, last[TC_MAX_LEVELS], pointed[TC_MAX_LEVELS];
    tc_sorter sorter;
    TC_TRY(tc_check_entries(format, tensor, shape));
    TC_REQUIRE(tensor->values || !tensor->count || !entry_bytes, "a sparse tensor lacks its values");
    TC_TRY(tc_start_sorting(&sorter, tensor->count, scratch));
    tc_sort_by_levels(&sorter, format, tensor, shape);
    if (format->by_length) tc_sort_by_length(&sorter, format, tensor);

    packed->format = format;
    memset(sizes, 0, sizeof packed->sizes);
    for (int64_t at = 0; at < tensor->count; at++) {
        sorter.keys[at] = tc_fork(format, tensor, sorter.order, at);
        TC_REQUIRE(sorter.keys[at] < format->depth, "two entries of a sparse tensor have the same coordinates");
        for (int64_t depth = sorter.keys[at]; depth < format->depth; depth++) sizes[depth]++;
    }
    for (int depth = 0; depth < format->depth; depth++) {
        last[depth] = pointed[depth] = -1;
        if (levels[depth].kind == TC_DENSE) sizes[depth] = shape[levels[depth].axis];
        else TC_TRY(tc_reserve(&packed->coordinates[depth], sizes[depth], (size_t)levels[depth].width));
        if (depth && levels[depth].kind == TC_COMPRESSED)
            TC_TRY(tc_reserve(&packed->pointers[depth], sizes[depth - 1] + 1, (size_t)format->pointer_width));
    }
    TC_TRY(tc_reserve(&packed->values, tensor->count, (size_t)entry_bytes));

    for (int64_t at = 0; at < tensor->count; at++) {
        const int64_t entry = sorter.order[at];
        for (int64_t depth = sorter.keys[at]; depth < format->depth; depth++) {
            const int64_t digit = tc_digit(tensor, levels[depth], entry);
            if (levels[depth].kind == TC_DENSE) last[depth] = digit;
            else tc_put(&packed->coordinates[depth], levels[depth].width, ++last[depth], digit);
            while (depth && levels[depth].kind == TC_COMPRESSED && pointed[depth] < last[depth - 1])
                tc_put(&packed->pointers[depth], format->pointer_width, ++pointed[depth], last[depth]);
        }
        if (entry_bytes)
            memcpy((char *)packed->values.data + at * entry_bytes, (const char *)tensor->values + entry * entry_bytes,
                   (size_t)entry_bytes);
    }
    for (int depth = 1; depth < format->depth; depth++)
        while (levels[depth].kind == TC_COMPRESSED && pointed[depth] < sizes[depth - 1])
            tc_put(&packed->pointers[depth], format->pointer_width, ++pointed[depth], sizes[depth]);
    return NULL;
}

// ---- Task tables. A row has the result rows that a task owns, the row that it shares with an earlier task (or -1),
// and then a start and an end position for each level.

enum { TC_FIRST_ROW, TC_END_ROW, TC_SHARED_ROW, TC_LEVEL_RANGES };

static inline int64_t tc_leaves(const tc_packed *packed) { return packed->sizes[packed->format->depth - 1]; }

static inline int64_t tc_share(int64_t whole, int64_t part, int64_t parts) {
    return whole / parts * part + whole % parts * part / parts;
}

static inline int64_t tc_coordinate(const tc_packed *packed, int depth, int64_t position) {
    const tc_level level = packed->format->levels[depth];
    return level.kind == TC_DENSE ? position : tc_get(&packed->coordinates[depth], level.width, position);
}

// Finds the position at each level that a leaf lies under. Returns the work before it, in leaves.
static inline int64_t tc_ancestors(const tc_packed *packed, int64_t leaf, int64_t *positions) {
    enum { NODE_WORK = 4 };
    const tc_format *format = packed->format;
    int64_t work = positions[format->depth - 1] = leaf;
    for (int depth = format->depth - 1; depth > 0; depth--) {
        int64_t low = positions[depth];
        if (format->levels[depth].kind == TC_COMPRESSED) {
            low = 0;
            for (int64_t high = packed->sizes[depth - 1]; high - low > 1;) {
                const int64_t middle = low + (high - low) / 2;
                *(tc_get(&packed->pointers[depth], format->pointer_width, middle) <= positions[depth] ? &low : &high) = middle;
            }
            work += NODE_WORK * low;
        }
        positions[depth - 1] = low;
    }
    return work;
}

// Cuts the leaves into equal shares of work. A node that is cut belongs to both tasks, and a row to the first of them.
static inline tc_error tc_starts_by_nonzeros(tc_buffer *table, const tc_packed *packed, int64_t tasks, int64_t rows) {
    const int64_t leaves = tc_leaves(packed), width = TC_LEVEL_RANGES + 2 * packed->format->depth;
    int64_t firsts[TC_MAX_LEVELS] = {0}, lasts[TC_MAX_LEVELS] = {0}, start = 0, owned = 0;
    const int64_t work = leaves ? tc_ancestors(packed, leaves - 1, lasts) + 1 : 0;
    TC_TRY(tc_reserve(table, tasks * width, sizeof(int64_t)));
    tc_clear(table->data, tasks * width, sizeof(int64_t));
    for (int64_t task = 0; task < tasks; task++) {
        int64_t *row = (int64_t *)table->data + task * width, end = start;
        for (int64_t high = leaves; end < high;) {
            const int64_t middle = end + (high - end) / 2;
            if (tc_ancestors(packed, middle, lasts) < tc_share(work, task + 1, tasks)) end = middle + 1;
            else high = middle;
        }
        row[TC_FIRST_ROW] = owned;
        row[TC_SHARED_ROW] = -1;
        if (start < end) {
            tc_ancestors(packed, start, firsts);
            tc_ancestors(packed, end - 1, lasts);
            for (int depth = 0; depth < packed->format->depth; depth++) {
                row[TC_LEVEL_RANGES + 2 * depth] = firsts[depth];
                row[TC_LEVEL_RANGES + 2 * depth + 1] = lasts[depth] + 1;
            }
            if (tc_coordinate(packed, 0, firsts[0]) < owned) row[TC_SHARED_ROW] = tc_coordinate(packed, 0, firsts[0]);
            owned = tc_coordinate(packed, 0, lasts[0]) + 1;
        }
        row[TC_END_ROW] = owned = end == leaves ? rows : owned;
        start = end;
    }
    return NULL;
}

// The level of a sparse operand by whose leaves a range of coordinates is divided.
typedef struct {
    const tc_packed *packed;
    int depth;
} tc_guide;

static inline void tc_keep_larger(tc_guide *guide, const tc_packed *packed, int depth) {
    if (tc_leaves(packed) <= (guide->packed ? tc_leaves(guide->packed) : 0)) return;
    guide->packed = packed;
    guide->depth = depth;
}

static inline int tc_compare(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// Ranges of coordinates that hold about as many of the guide's leaves each, or without one are equally long.
static inline tc_error tc_starts_by_rows(tc_buffer *table, tc_guide guide, int64_t tasks, int64_t rows,
                                         tc_buffer *scratch) {
    enum { SAMPLES_PER_TASK = 32 };
    const int64_t count = guide.packed ? tasks * SAMPLES_PER_TASK : 0;
    int64_t positions[TC_MAX_LEVELS], *samples, *row;
    TC_TRY(tc_reserve(scratch, count, sizeof(int64_t)));
    TC_TRY(tc_reserve(table, tasks * TC_LEVEL_RANGES, sizeof(int64_t)));
    samples = (int64_t *)scratch->data;
    for (int64_t sample = 0; sample < count; sample++) {
        tc_ancestors(guide.packed, tc_share(tc_leaves(guide.packed), sample, count), positions);
        samples[sample] = tc_coordinate(guide.packed, guide.depth, positions[guide.depth])
                          << guide.packed->format->levels[guide.depth].shift;
    }
    qsort(samples, (size_t)count, sizeof *samples, tc_compare);
    row = (int64_t *)table->data;
    for (int64_t task = 1, first = 0; task <= tasks; task++, row += TC_LEVEL_RANGES) {
        row[TC_FIRST_ROW] = first;
        first = task == tasks ? rows : count ? samples[task * SAMPLES_PER_TASK] : tc_share(rows, task, tasks);
        row[TC_END_ROW] = first;
    }
    return NULL;
}

// ---- Launches. Which thread runs a task never changes its result.

static inline int64_t tc_team(int threads) {
#ifdef _OPENMP
    if (threads < 1) threads = omp_get_max_threads();
#endif
    return threads < 1 ? 1 : threads < TC_MAX_THREADS ? threads : (int)TC_MAX_THREADS;
}

static inline void tc_run(void (*phase)(const void *, int64_t), const void *arguments, int64_t tasks, int64_t threads) {
    (void)threads;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic, 1) num_threads((int)threads) if (tasks > 1)
#endif
    for (int64_t task = 0; task < tasks; task++) phase(arguments, task);
}

// Turns each task's number of entries into the place of its first. Returns the total.
static inline int64_t tc_scan(int64_t *entries, int64_t tasks) {
    int64_t total = 0;
    for (int64_t task = 0; task < tasks; task++) {
        total += entries[task];
        entries[task] = total - entries[task];
    }
    return total;
}

#endif
