// Matrix multiplication, and convolution as one: a row is a pixel, and its terms are its window.
#include "kernel.h"

#if PHASES > 1
// A strided transposed convolution has a product for each phase: the pixels with the same
// remainders by the strides. For all of them, the same taps fall between the image's pixels.
#define PHASE_Z(group) ((group) / SPREAD_X / SPREAD_Y % SPREAD_Z)
#define PHASE_Y(group) ((group) / SPREAD_X % SPREAD_Y)
#define PHASE_X(group) ((group) % SPREAD_X)
#define SEGMENT_IS_ZERO is_between_pixels

INLINE int is_between_pixels(Pointers pointers, int64 group, int64 segment) {
    const int64 channels = DEPTH / (WINDOW_PLANES * WINDOW_HEIGHT * WINDOW_WIDTH);
    if (channels % SEGMENT_LENGTH) return 0;  // the segment has several taps
    const int64 tap = segment * SEGMENT_LENGTH / channels, line = tap / WINDOW_WIDTH;
    const int64 z = PHASE_Z(group) + (WINDOW_PLANES - 1 - line / WINDOW_HEIGHT) * DILATION_Z;
    const int64 y = PHASE_Y(group) + (WINDOW_HEIGHT - 1 - line % WINDOW_HEIGHT) * DILATION_Y;
    const int64 x = PHASE_X(group) + (WINDOW_WIDTH - 1 - tap % WINDOW_WIDTH) * DILATION_X;
    return (z - PAD_FRONT) % SPREAD_Z || (y - PAD_TOP) % SPREAD_Y || (x - PAD_LEFT) % SPREAD_X;
}

// The pixel of the result, or -1 past its edge.
INLINE int64 result_row(Pointers pointers, int64 group, int64 row) {
    const int64 planes = CEIL_DIV(RESULT_PLANES, SPREAD_Z);
    const int64 height = CEIL_DIV(RESULT_HEIGHT, SPREAD_Y);
    const int64 width = CEIL_DIV(RESULT_WIDTH, SPREAD_X);
    const int64 plane = row / width / height, z = plane % planes * SPREAD_Z + PHASE_Z(group);
    const int64 y = row / width % height * SPREAD_Y + PHASE_Y(group);
    const int64 x = row % width * SPREAD_X + PHASE_X(group);
    if (z >= RESULT_PLANES || y >= RESULT_HEIGHT || x >= RESULT_WIDTH) return -1;
    return ((plane / planes * RESULT_PLANES + z) * RESULT_HEIGHT + y) * RESULT_WIDTH + x;
}
#else
INLINE int64 result_row(Pointers pointers, int64 group, int64 row) {
    return IS_CONV ? row : group * ROWS + row;
}
#endif

#include "product.h"

#if defined(STAGED_HEIGHT)
// Copies a line of the left operand to scratch as channels-last words, with FILL for the padding
// and between the pixels of a transposed convolution. The product then needs no bounds checks.
// Each run of RUN_CHANNELS starts a new word; the rest of its last word meets weights of zero.
#define RUN_PITCH (CEIL_DIV(RUN_CHANNELS, WORD_TERMS) * WORD_TERMS)
#define PIXEL_PITCH (CHANNELS / RUN_CHANNELS * RUN_PITCH)

void stage(Pointers pointers, int64 line) {
    const int64 plane = line / STAGED_HEIGHT;
    const int64 z = plane % STAGED_PLANES - PAD_FRONT, y = line % STAGED_HEIGHT - PAD_TOP;
    const int has_pixels = z >= 0 && z % SPREAD_Z == 0 && z / SPREAD_Z < PLANES && y >= 0 &&
                           y % SPREAD_Y == 0 && y / SPREAD_Y < HEIGHT;
    const int64 start =
        IMAGE_OFFSET(plane / STAGED_PLANES) + z / SPREAD_Z * Z_STRIDE + y / SPREAD_Y * Y_STRIDE;
    const LeftTerm fill = FILL;
    LeftTerm *staged = (LeftTerm *)SCRATCH + line * STAGED_WIDTH * PIXEL_PITCH;
    for (int64 x = -(PAD_LEFT); x < STAGED_WIDTH - PAD_LEFT; x++, staged += PIXEL_PITCH) {
        if (has_pixels && x >= 0 && x % SPREAD_X == 0 && x / SPREAD_X < WIDTH) {
            const int64 pixel = start + x / SPREAD_X * X_STRIDE;
            for (int64 run = 0; run < CHANNELS / RUN_CHANNELS; run++) {
                const int64 first = pixel + run * RUN_CHANNELS * CHANNEL_STRIDE;
                LeftTerm *to = staged + run * RUN_PITCH;
                VECTORISED for (int64 at = 0; at < RUN_CHANNELS; at++)
                    to[at] = read_input0(pointers, first + at * CHANNEL_STRIDE);
            }
#if ROUNDS_LEFT
            round_row(staged);
#endif
        } else {
            VECTORISED for (int64 at = 0; at < PIXEL_PITCH; at++) staged[at] = fill;
        }
    }
}
#endif

#if defined(RIGHT_COLUMN_STRIDE)
// Makes one panel of a right operand that is known only at run time.
void pack(Pointers pointers, int64 panel) {
    const int64 first = panel % PANELS * PANEL_WIDTH;
    const int64 count = least(PANEL_WIDTH, COLUMNS - first);
    const int64 start = RIGHT_MATRIX_OFFSET(panel / PANELS) + first * RIGHT_COLUMN_STRIDE;
    Word *words = (Word *)RIGHT + panel * DEPTH * PANEL_WIDTH;
    if (count < PANEL_WIDTH || RIGHT_RUN % WORD_TERMS)
        __builtin_memset(words, 0, sizeof(Word) * DEPTH * PANEL_WIDTH);
    for (int64 term = 0; term < RIGHT_TERMS; term++) {
        const int64 offset = start + RIGHT_TERM_OFFSET(term), in_run = term % RIGHT_RUN;
        const int64 word = term / RIGHT_RUN * CEIL_DIV(RIGHT_RUN, WORD_TERMS) + in_run / WORD_TERMS;
        RightTerm *packed = (RightTerm *)(words + word * PANEL_WIDTH) + in_run % WORD_TERMS;
        VECTORISED for (int64 at = 0; at < count; at++)
            packed[at * WORD_TERMS] = read_input1(pointers, offset + at * RIGHT_COLUMN_STRIDE);
    }
}
#endif

#define FIRST_COLUMN(group) (IS_CONV ? (group) / PHASES * COLUMNS : 0)

INLINE void expect_delivery(Pointers pointers, int64 group, int64 row, int64 column) {
    expect_finish(pointers, result_row(pointers, group, row), FIRST_COLUMN(group) + column);
}

INLINE void deliver(Pointers pointers, int64 group, int64 row, int64 first, int64 count,
                    const Word *sums) {
    const int64 place = result_row(pointers, group, row);
    if (PHASES == 1 || place >= 0)
        finish_run(pointers, place, FIRST_COLUMN(group) + first, count, sums);
}

void multiply(Pointers pointers, int64 item) { multiply_item(pointers, item, LEFT, RIGHT); }
