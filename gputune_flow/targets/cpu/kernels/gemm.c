// Matrix multiplication, and convolution as one: a row is a pixel, and its terms are its window.
#include "kernel.h"
#include "product.h"

#if defined(STAGED_HEIGHT)
// Copies a line of the left operand to scratch as channels-last floats, with zeros for the padding
// and between the pixels of a transposed convolution. The product then needs no bounds checks.
void stage(Pointers pointers, int64 line) {
    const int64 y = line % STAGED_HEIGHT - PAD_TOP;
    const int has_pixels = y >= 0 && y % SPREAD_Y == 0 && y / SPREAD_Y < HEIGHT;
    const int64 start = IMAGE_OFFSET(line / STAGED_HEIGHT) + y / SPREAD_Y * Y_STRIDE;
    float *staged = SCRATCH + line * STAGED_WIDTH * CHANNELS;
    for (int64 x = -(PAD_LEFT); x < STAGED_WIDTH - (PAD_LEFT); x++, staged += CHANNELS) {
        if (has_pixels && x >= 0 && x % SPREAD_X == 0 && x / SPREAD_X < WIDTH) {
            const int64 pixel = start + x / SPREAD_X * X_STRIDE;
            VECTORISED for (int64 channel = 0; channel < CHANNELS; channel++)
                staged[channel] = read_input0(pointers, pixel + channel * CHANNEL_STRIDE);
        } else {
            __builtin_memset(staged, 0, CHANNELS * sizeof(float));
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
    float *packed = (float *)RIGHT + panel * DEPTH * PANEL_WIDTH;
    if (count < PANEL_WIDTH) __builtin_memset(packed, 0, sizeof(float) * DEPTH * PANEL_WIDTH);
    for (int64 term = 0; term < DEPTH; term++, packed += PANEL_WIDTH) {
        const int64 offset = start + RIGHT_TERM_OFFSET(term);
        VECTORISED for (int64 at = 0; at < count; at++)
            packed[at] = read_input1(pointers, offset + at * RIGHT_COLUMN_STRIDE);
    }
}
#endif

INLINE void deliver(Pointers pointers, int64 group, int64 row, int64 first, int64 count,
                    const float *sums) {
    if (GROUPS_ARE_COLUMNS) finish_run(pointers, row, group * COLUMNS + first, count, sums);
    else finish_run(pointers, group * ROWS + row, first, count, sums);
}

void multiply(Pointers pointers, int64 item) { multiply_item(pointers, item, LEFT, RIGHT); }
