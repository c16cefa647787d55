// The positions of a row's best elements. They are kept in a heap whose root is the worst of them,
// so most elements cost one comparison. With SORTS, all of a long row are wanted, as by a scatter.
#include "kernel.h"
#include "spans.h"

typedef struct { int64 key, position; } Entry;

INLINE int is_worse(Entry a, Entry b) {
    return a.key < b.key || (a.key == b.key && a.position > b.position);
}

// Puts the entry in the place `at`, or below it where it belongs.
static void sink(Entry *heap, int64 size, int64 at, Entry entry) {
    for (int64 child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry)) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

INLINE Entry entry_at(Pointers pointers, int64 row, int64 position) {
    return (Entry){KEY(read_input0(pointers, AT0(row, position))), position};
}

// Of the key, such that the best comes first.
INLINE int digit_of(Entry entry, int shift) {
    return ((entry.key >> shift) & 255) ^ (shift == 56 ? 127 : 255);
}

// Stable, by each byte in which the keys differ. Returns the one of the two that holds the result.
static Entry *radix_sort(Entry *from, Entry *to, int64 size) {
    int64 differing = 0;
    for (int64 at = 0; at < size; at++) differing |= from[at].key ^ from[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!((differing >> shift) & 255)) continue;
        int64 starts[257] = {0};
        for (int64 at = 0; at < size; at++) starts[digit_of(from[at], shift) + 1]++;
        for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
        for (int64 at = 0; at < size; at++) to[starts[digit_of(from[at], shift)]++] = from[at];
        Entry *const spare = from;
        from = to;
        to = spare;
    }
    return from;
}

INLINE void compute_span(Pointers pointers, int64 row, int64 first, int64 count) {
    if (SORTS) {
        Entry *entries = (Entry *)SCRATCH + 2 * row * COLUMNS;
        for (int64 at = 0; at < COLUMNS; at++) entries[at] = entry_at(pointers, row, at);
        entries = radix_sort(entries, entries + COLUMNS, COLUMNS);
        for (int64 at = 0; at < COLUMNS; at++) finish(pointers, row, at, entries[at].position);
        return;
    }
    Entry *heap = (Entry *)SCRATCH + row * COLUMNS;
    for (int64 at = COLUMNS - 1; at >= 0; at--)
        sink(heap, COLUMNS, at, entry_at(pointers, row, at));
    for (int64 at = COLUMNS; at < LENGTH0; at++) {
        const Entry entry = entry_at(pointers, row, at);
        if (entry.key > heap[0].key) sink(heap, COLUMNS, 0, entry);
    }
    for (int64 last = COLUMNS - 1; last >= 0; last--) {
        finish(pointers, row, last, heap[0].position);
        sink(heap, last, 0, heap[last]);
    }
}
