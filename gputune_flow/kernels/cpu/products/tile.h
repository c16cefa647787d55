// The register tile of a matrix product: TILE_ROWS rows by one panel. A panel is PANEL_WIDTH
// columns of the right-hand matrix, stored row after row and filled up with zeros.
#include "words.h"

#define PANEL_WIDTH (TILE_VECTORS * LANES)
#define FOR_EACH_SUM(row, vector)                      \
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) \
    UNROLLED for (int vector = 0; vector < TILE_VECTORS; vector++)

typedef Words Tile[TILE_ROWS][TILE_VECTORS];

#if defined(BFLOAT_PANELS)
typedef bfloat_bits PanelWord;

INLINE Words panel_words(const PanelWord *first) {
    typedef PanelWord Stored __attribute__((vector_size(2 * LANES), aligned(2)));
    Mask wide;
#if defined(__AVX2__)  // gcc would widen each half of the register apart
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*(const Stored *)first));
#else
    wide = __builtin_convertvector(*(const Stored *)first, Mask);
#endif
    return (Words)(wide << 16);
}
#else
typedef Word PanelWord;
#define panel_words WORDS_AT
#endif

// Adds `length` words' products to each sum. A row's words start at `offset` and lie `step` apart.
// Meanwhile memory is fetched from `ahead` on, `ahead_step` words for each of the row's.
INLINE void multiply_tile(Tile sums, const Word *const rows[TILE_ROWS], int64 offset, int64 step,
                          const PanelWord *panel, int64 length, const PanelWord *ahead,
                          int64 ahead_step) {
    _Pragma("GCC unroll 2") for (int64 term = 0; term < length; term++) {
        if (ahead_step) __builtin_prefetch(ahead + term * ahead_step, 0, 2);
        FOR_EACH_SUM(row, vector) {
            const Words right = panel_words(panel + term * PANEL_WIDTH + vector * LANES);
            const Word left = rows[row][offset + term * step];
            sums[row][vector] = add_products(sums[row][vector], left, right);
        }
    }
}
