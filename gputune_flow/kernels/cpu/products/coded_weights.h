// A right side of CODE_BITS-bit codes. Its panels hold words of WORD_CODES codes that follow each
// other along the depth, and further panels a scale, and perhaps a zero point, for each block.

#define WORD_CODES (32 / CODE_BITS)
#define FOR_EACH_VECTOR(vector) UNROLLED for (int vector = 0; vector < TILE_VECTORS; vector++)
#define FOR_EACH_CODE(place) UNROLLED for (int place = 0; place < WORD_CODES; place++)

typedef unsigned Codes __attribute__((vector_size(4 * LANES), aligned(4)));

// One segment of a panel, which lies within one block.
typedef struct {
    const Codes *words;
    Vector scales[TILE_VECTORS], shifts[TILE_VECTORS];
} CodedSegment;

INLINE CodedSegment coded_segment(Pointers pointers, int64 panel, int64 segment) {
    const int64 first_term = panel * DEPTH + segment * SEGMENT_LENGTH;
    CodedSegment coded;
    coded.words = (const Codes *)pointers[1] + first_term / WORD_CODES * TILE_VECTORS;
    FOR_EACH_VECTOR(vector) {
        const int64 at = first_term / CODE_BLOCK * PANEL_WIDTH + vector * LANES;
        Vector zeros = (Vector){0} + (float)(1 << (CODE_BITS - 1));
        if (HAS_ZERO_POINTS) zeros = VECTOR_AT((const float *)pointers[3] + at);
        coded.scales[vector] = VECTOR_AT((const float *)pointers[2] + at);
        coded.shifts[vector] = zeros * coded.scales[vector];
    }
    return coded;
}

INLINE void fetch_later_codes(const Codes *codes) {
    __builtin_prefetch((const char *)codes + 2048, 0, 2);
}

INLINE Vector weights_at(const CodedSegment *coded, int64 word, int place, int vector) {
    const Codes *codes = coded->words + word * TILE_VECTORS + vector;
    if (place == 0) fetch_later_codes(codes);
    const Mask own = (Mask)(*codes >> place * CODE_BITS) & ((1 << CODE_BITS) - 1);
    return __builtin_convertvector(own, Vector) * coded->scales[vector] - coded->shifts[vector];
}

// For weights that one tile uses: they are widened in registers.
INLINE void multiply_coded_tile(Tile sums, const float *const rows[TILE_ROWS], int64 offset,
                                const CodedSegment *coded) {
    for (int64 word = 0; word < SEGMENT_LENGTH / WORD_CODES; word++) {
        FOR_EACH_CODE(place) FOR_EACH_VECTOR(vector) {
            const Vector right = weights_at(coded, word, place, vector);
            const int64 at = offset + (word * WORD_CODES + place) * TERM_STRIDE;
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                sums[row][vector] += rows[row][at] * right;
        }
    }
}

// For weights that several tiles use: one pass of them is widened into the first-level cache.
INLINE void widen_pass(float *wide, Pointers pointers, int64 panel, int64 first_segment) {
    const int64 end = least(first_segment + PASS_SEGMENTS, SEGMENTS);
    for (int64 segment = first_segment; segment < end; segment++) {
        const CodedSegment coded = coded_segment(pointers, panel, segment);
        for (int64 word = 0; word < SEGMENT_LENGTH / WORD_CODES; word++) {
            FOR_EACH_CODE(place) FOR_EACH_VECTOR(vector) {
                VECTOR_AT(wide) = weights_at(&coded, word, place, vector);
                wide += LANES;
            }
        }
    }
}
