// GROUPS matrix products of ROWS x DEPTH by DEPTH x COLUMNS, the right side in panels.
//
// An item is BLOCK_TILES tiles of one panel. A row's terms lie in segments of SEGMENT_LENGTH
// evenly spaced words. All the tiles use PASS_SEGMENTS segments of the panel while those are in
// the first-level cache, and between them they fetch the next ones.
#include "tile.h"

#define PANELS CEIL_DIV(COLUMNS, PANEL_WIDTH)
#define BLOCK_ROWS (BLOCK_TILES * TILE_ROWS)
#define BLOCKS CEIL_DIV(ROWS, BLOCK_ROWS)
#define SEGMENTS (DEPTH / SEGMENT_LENGTH)
#define PASS_LENGTH (PASS_SEGMENTS * SEGMENT_LENGTH)
// A small right side that many rows use stays in the cache, where fetching ahead only costs.
#define STAYS_CACHED (ROWS > 128 && (int64)DEPTH * COLUMNS <= 16384)
#define CACHE_LINE_FLOATS 16
#if !defined(SEGMENT_IS_ZERO)
#define SEGMENT_IS_ZERO(pointers, group, segment) 0
#endif
#if defined(CODE_BITS)
#include "coded_weights.h"
#include "rounded_rows.h"
#define WIDENS_PASSES (BLOCK_TILES > 1 && !MULTIPLIES_BYTES)
#define AHEAD_STEP 0  // codes are fetched as they are widened
#else
#define AHEAD_STEP (STAYS_CACHED ? 0 : CEIL_DIV(PANEL_WIDTH, BLOCK_TILES))
#endif

// The includer receives each run of finished sums, and is told of it a little earlier.
INLINE void expect_delivery(Pointers pointers, int64 group, int64 row, int64 column);
INLINE void deliver(Pointers pointers, int64 group, int64 row, int64 first, int64 count,
                    const Word *sums);

// A function of its own, so that nothing else competes for the registers. `pass` is the part of
// the panel that starts with `first_segment`.
static __attribute__((noinline)) void multiply_pass(Tile totals, const Word *const *starts,
                                                    const PanelWord *pass, int64 group, int64 panel,
                                                    int64 first_segment, const PanelWord *ahead,
                                                    Pointers pointers) {
    const Word *rows[TILE_ROWS];
    Tile sums;
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) rows[row] = starts[row];
    FOR_EACH_SUM(row, vector) sums[row][vector] = (Words){0};
    const int64 end = least(first_segment + PASS_SEGMENTS, SEGMENTS);
    int64 segment = first_segment;
    do {
        if (SEGMENT_IS_ZERO(pointers, group, segment)) continue;
#if defined(CODE_BITS) && MULTIPLIES_BYTES
        const CodedSegment coded = coded_segment(pointers, panel, segment);
        multiply_rounded_tile(sums, rows, SEGMENT_OFFSET(segment), &coded);
#elif defined(CODE_BITS) && !WIDENS_PASSES
        const CodedSegment coded = coded_segment(pointers, panel, segment);
        multiply_coded_tile(sums, rows, SEGMENT_OFFSET(segment), &coded);
#else
        multiply_tile(sums, rows, SEGMENT_OFFSET(segment), TERM_STRIDE,
                      pass + (segment - first_segment) * SEGMENT_LENGTH * PANEL_WIDTH,
                      SEGMENT_LENGTH, ahead, AHEAD_STEP);
        ahead += SEGMENT_LENGTH * AHEAD_STEP;
#endif
    } while (PASS_SEGMENTS > 1 && ++segment < end);
    if (first_segment > 0) FOR_EACH_SUM(row, vector) sums[row][vector] += totals[row][vector];
    FOR_EACH_SUM(row, vector) totals[row][vector] = sums[row][vector];
}

INLINE void multiply_item(Pointers pointers, int64 item, const Word *left, const PanelWord *right) {
    const int64 group = item / (BLOCKS * PANELS);
    const int64 first_row = (PANELS_OUTER ? item : item / PANELS) % BLOCKS * BLOCK_ROWS;
    const int64 panel_index = (PANELS_OUTER ? item / BLOCKS : item) % PANELS;
    const int64 panel = RIGHT_MATRIX(group) * PANELS + panel_index;
    const int64 row_count = least(BLOCK_ROWS, ROWS - first_row);
    const int64 tiles = CEIL_DIV(row_count, TILE_ROWS);

    const Word *starts[BLOCK_ROWS];  // rows past the end repeat the last one
    for (int64 row = 0; row < tiles * TILE_ROWS; row++)
        starts[row] = left + GROUP_OFFSET(group) + ROW_OFFSET(least(first_row + row, ROWS - 1));

    const int64 first = panel_index * PANEL_WIDTH;
    const int64 count = COLUMNS % PANEL_WIDTH ? least(PANEL_WIDTH, COLUMNS - first) : PANEL_WIDTH;
    Tile totals[BLOCK_TILES] ALIGNED;
    for (int64 segment = 0; segment < SEGMENTS; segment += PASS_SEGMENTS) {
        const int64 done = least(segment + PASS_SEGMENTS, SEGMENTS) * SEGMENT_LENGTH;
#if defined(CODE_BITS)
        float pass[WIDENS_PASSES ? PASS_LENGTH * PANEL_WIDTH : 1] ALIGNED;
        if (WIDENS_PASSES) widen_pass(pass, pointers, panel, segment);
#else
        const PanelWord *pass = right + (panel * DEPTH + segment * SEGMENT_LENGTH) * PANEL_WIDTH;
#endif
        for (int64 tile = 0; tile < tiles; tile++) {
            const int64 tile_row = first_row + tile * TILE_ROWS;
            const int64 finished_rows = done == DEPTH ? least(TILE_ROWS, ROWS - tile_row) : 0;
            for (int64 row = 0; row < finished_rows; row++)
                for (int64 at = 0; at < count; at += CACHE_LINE_FLOATS)
                    expect_delivery(pointers, group, tile_row + row, first + at);
            const PanelWord *ahead =
                right + (panel * DEPTH + done) * PANEL_WIDTH + tile * PASS_LENGTH * AHEAD_STEP;
            multiply_pass(totals[tile], starts + tile * TILE_ROWS, pass, group, panel, segment,
                          ahead, pointers);
            for (int64 row = 0; row < finished_rows; row++)
                deliver(pointers, group, tile_row + row, first, count, (Word *)totals[tile][row]);
        }
    }
}
