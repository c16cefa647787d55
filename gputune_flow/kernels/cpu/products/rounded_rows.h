// A left side that is rounded to 127 steps in each block, in place, before it meets coded weights.
// With VNNI, a segment of it then starts with a RoundedSegment. Without, it stays floats.

#define WORD_PARTS (WORD_CODES / 4)  // a word of codes gives this many words of bytes

typedef struct __attribute__((may_alias)) {
    signed char bytes[SEGMENT_LENGTH];  // in the order of the codes' parts
    float step, total;
} RoundedSegment;

INLINE void round_segment(float *values, float steps_in_one, float step) {
    float levels[SEGMENT_LENGTH];
    VECTORISED for (int at = 0; at < SEGMENT_LENGTH; at++)
        levels[at] = op_round(values[at] * steps_in_one);
    if (!MULTIPLIES_BYTES) {
        VECTORISED for (int at = 0; at < SEGMENT_LENGTH; at++) values[at] = levels[at] * step;
        return;
    }
    RoundedSegment *rounded = (RoundedSegment *)values;
    for (int first = 0; first < SEGMENT_LENGTH; first += WORD_CODES) FOR_EACH_CODE(place)
        rounded->bytes[first + place % WORD_PARTS * 4 + place / WORD_PARTS] = levels[first + place];
    rounded->step = step;
    rounded->total = fold_sum(levels, SEGMENT_LENGTH) * step;
}

INLINE void round_row(float *row) {
    for (float *block = row; block < row + DEPTH; block += CODE_BLOCK) {
        int peak_bits = 0;  // as integers, magnitudes keep their order, and NaN is above them
        _Pragma("omp simd reduction(max: peak_bits)") for (int at = 0; at < CODE_BLOCK; at++) {
            const int bits = bits_of(block[at]) & 0x7fffffff;
            peak_bits = bits > peak_bits ? bits : peak_bits;
        }
        const float peak = float_from_bits(peak_bits), steps_in_one = 127 / peak;
        for (int first = 0; first < CODE_BLOCK; first += SEGMENT_LENGTH)
            round_segment(block + first, steps_in_one < INFINITE ? steps_in_one : 0, peak / 127);
    }
}

#if MULTIPLIES_BYTES
INLINE void multiply_rounded_tile(Tile sums, const float *const rows[TILE_ROWS], int64 offset,
                                  const CodedSegment *coded) {
    Mask dots[TILE_ROWS][TILE_VECTORS];
    FOR_EACH_SUM(row, vector) dots[row][vector] = (Mask){0};
    _Pragma("GCC unroll 8") for (int word = 0; word < SEGMENT_LENGTH / 4; word++) {
        FOR_EACH_VECTOR(vector) {
            const Codes *codes = coded->words + word / WORD_PARTS * TILE_VECTORS + vector;
            if (word % WORD_PARTS == 0) fetch_later_codes(codes);
            const Codes part = *codes >> word % WORD_PARTS * CODE_BITS;
            const Codes bytes = part & 0x01010101u * ((1 << CODE_BITS) - 1);
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                __asm__("vpdpbusd %2%{1to16%}, %1, %0"
                        : "+v"(dots[row][vector])
                        : "v"(bytes), "m"(rows[row][offset + word]));
        }
    }
    FOR_EACH_SUM(row, vector) {
        const RoundedSegment *left = (const RoundedSegment *)(rows[row] + offset);
        const Vector dot = __builtin_convertvector(dots[row][vector], Vector);
        sums[row][vector] += dot * coded->scales[vector] * left->step;
        sums[row][vector] -= coded->shifts[vector] * left->total;
    }
}
#endif
