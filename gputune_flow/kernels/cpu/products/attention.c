// Attention, for a tile of queries at a time. The keys are taken in chunks under a running
// softmax, so the scores never reach memory. A "head" counts through the batch and the heads.
#include "kernel.h"
#include "tile.h"

#define KEY_PANELS CEIL_DIV(KEYS, PANEL_WIDTH)
#define VALUE_PANELS CEIL_DIV(VALUE_SIZE, PANEL_WIDTH)
#define KEY_FLOATS ((int64)KEY_PANELS * KEY_SIZE * PANEL_WIDTH)
// A head's scratch holds its keys, its values, and in one more panel row its Unhidden.
#define HEAD_FLOATS (KEY_FLOATS + ((int64)VALUE_PANELS * KEYS + 1) * PANEL_WIDTH)
#define UNHIDDEN_AT(head) (SCRATCH + ((head) + 1) * HEAD_FLOATS - PANEL_WIDTH)
#define QUERY_TILES CEIL_DIV(QUERIES, TILE_ROWS)
#define RESULT_PITCH (VALUE_PANELS * PANEL_WIDTH)
#define CHUNK (32 * PANEL_WIDTH)

// The keys that a head's mask leaves, as workloads/attention_mask.py describes it.
typedef struct {
    int first, end, is_mask;
} Unhidden;

static Unhidden unhidden_keys(Pointers pointers, int64 head) {
    Unhidden found = {KEYS, 0, 1};
    for (int64 key = 0; key < KEYS; key++) {
        const float bias = key_bias(pointers, head * QUERIES, key, 0);
        found.is_mask &= bias == bias;
        if (!(bias <= HIDING_BIAS)) found.first = least(found.first, key), found.end = key + 1;
    }
    return found;
}

// Copies a head's keys, transposed, and its values to scratch as panels.
void pack(Pointers pointers, int64 head) {
    float *keys = SCRATCH + head * HEAD_FLOATS, *values = keys + KEY_FLOATS;
    __builtin_memset(keys, 0, HEAD_FLOATS * sizeof(float));
    const Unhidden unhidden = unhidden_keys(pointers, head);
    __builtin_memcpy(UNHIDDEN_AT(head), &unhidden, sizeof unhidden);
    for (int64 key = 0; key < KEYS; key++) {
        const int64 key_start = KEY_OFFSET(head / KEY_SHARERS * KEYS + key);
        const int64 value_start = VALUE_OFFSET(head / VALUE_SHARERS * KEYS + key);
        float *column = keys + key / PANEL_WIDTH * KEY_SIZE * PANEL_WIDTH + key % PANEL_WIDTH;
        for (int64 at = 0; at < KEY_SIZE; at++)
            column[at * PANEL_WIDTH] = read_input1(pointers, key_start + at * KEY_STRIDE);
        for (int64 first = 0; first < VALUE_SIZE; first += PANEL_WIDTH) {
            float *line = values + first * KEYS + key * PANEL_WIDTH;
            const int64 count = least(PANEL_WIDTH, VALUE_SIZE - first);
            VECTORISED for (int64 at = 0; at < count; at++)
                line[at] = read_input2(pointers, value_start + (first + at) * VALUE_STRIDE);
        }
    }
}

// totals += left x panel, where the rows of `totals` and `left` lie a pitch apart.
static __attribute__((noinline)) void add_product(float *totals, int64 totals_pitch,
                                                  const float *left, int64 left_pitch,
                                                  const float *panel, int64 depth) {
    const float *rows[TILE_ROWS];
    Tile sums;
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) rows[row] = left + row * left_pitch;
    FOR_EACH_SUM(row, vector) sums[row][vector] = (Vector){0};
    multiply_tile(sums, rows, 0, 1, panel, depth, 0, 0);
    FOR_EACH_SUM(row, vector)
        VECTOR_AT(totals + row * totals_pitch + vector * LANES) += sums[row][vector];
}

typedef struct {
    float largest, total;  // of the scores so far, and of their weights
} Softmax;

// Turns a chunk of products into weights, and returns the factor by which earlier weights shrink.
INLINE float weigh(Pointers pointers, int64 row, int64 first, int64 count, float *scores,
                   Softmax *softmax) {
    VECTORISED for (int64 at = 0; at < count; at++)
        scores[at] = score(pointers, row, first + at, scores[at]);
    const float largest = op_max(softmax->largest, fold_max(scores, count));
    const float shift = largest == -INFINITE ? 0 : largest;
    const float shrink = op_exp(softmax->largest - shift);
    VECTORISED for (int64 at = 0; at < count; at++) scores[at] = op_exp(scores[at] - shift);
    *softmax = (Softmax){largest, softmax->total * shrink + fold_sum(scores, count)};
    return shrink;
}

// Stores the results over some of the keys, unless a query has seen none: then it needs them all.
static __attribute__((noinline)) int attend_to(Pointers pointers, int64 item, int64 start,
                                               int64 end) {
    const int64 head = item / QUERY_TILES, first_query = item % QUERY_TILES * TILE_ROWS;
    const int64 first_row = head * QUERIES + first_query;
    const int64 rows = least(TILE_ROWS, QUERIES - first_query);
    const float *keys = SCRATCH + head * HEAD_FLOATS, *values = keys + KEY_FLOATS;
#if defined(ITEM_MEMORY_START)  // too large for the stack
    float *memory = SCRATCH + ITEM_MEMORY_START + item * ITEM_FLOATS;
#else
    float memory[ITEM_FLOATS] ALIGNED;
#endif
    __builtin_memset(memory, 0, ITEM_FLOATS * sizeof(float));
    float (*results)[RESULT_PITCH] = (void *)memory;
    float (*queries)[KEY_SIZE] = (void *)(results + TILE_ROWS);
    float scores[TILE_ROWS][CHUNK] ALIGNED;
    Softmax softmax[TILE_ROWS];
    for (int64 row = 0; row < rows; row++) {
        softmax[row] = (Softmax){-INFINITE, 0};
        const int64 offset = QUERY_OFFSET(first_row + row);
        VECTORISED for (int64 at = 0; at < KEY_SIZE; at++)
            queries[row][at] = read_input0(pointers, offset + at * QUERY_STRIDE);
    }
    for (int64 first = start; first < end; first += CHUNK) {
        const int64 count = least(CHUNK, end - first);
        for (int64 at = 0; at < count; at += PANEL_WIDTH) {
            FOR_EACH_SUM(row, vector) VECTOR_AT(&scores[row][at + vector * LANES]) = (Vector){0};
            add_product(&scores[0][at], CHUNK, queries[0], KEY_SIZE,
                        keys + (first + at) * KEY_SIZE, KEY_SIZE);
        }
        for (int64 row = 0; row < rows; row++) {
            const float shrink =
                weigh(pointers, first_row + row, first, count, scores[row], &softmax[row]);
            VECTORISED for (int64 at = 0; at < VALUE_SIZE; at++) results[row][at] *= shrink;
        }
        for (int64 at = 0; at < VALUE_SIZE; at += PANEL_WIDTH)
            add_product(&results[0][at], RESULT_PITCH, scores[0], CHUNK,
                        values + at * KEYS + first * PANEL_WIDTH, count);
    }
    for (int64 row = 0; !MASK_IS_INFINITE && row < rows && end - start < KEYS; row++)
        if (softmax[row].largest <= HIDING_BIAS / 2) return 0;
    for (int64 row = 0; row < rows; row++) {
        const float scale = EMPTY_ROWS_ZERO && softmax[row].total == 0 ? 0 : 1 / softmax[row].total;
        VECTORISED for (int64 at = 0; at < VALUE_SIZE; at++)
            finish(pointers, first_row + row, at, results[row][at] * scale);
    }
    return 1;
}

void attend(Pointers pointers, int64 item) {
    const int64 query = item % QUERY_TILES * TILE_ROWS, band_start = query + LOWEST_DISTANCE;
    Unhidden keys;
    __builtin_memcpy(&keys, UNHIDDEN_AT(item / QUERY_TILES), sizeof keys);
    const int64 start = band_start > keys.first ? band_start : keys.first;
    const int64 end = least(query + TILE_ROWS + HIGHEST_DISTANCE, keys.end);
    if (!keys.is_mask || !attend_to(pointers, item, start / PANEL_WIDTH * PANEL_WIDTH, end))
        attend_to(pointers, item, 0, KEYS);
}
