// Pooling and depthwise convolution: each channel's window is folded on its own. A row is a pixel,
// and a span is all its channels, or one block of them: as many as stay in registers.
#include "kernel.h"
#include "read_lanes.h"
#include "spans.h"

#define BLOCK (BLOCK_VECTORS * LANES)
#define FOR_EACH_VECTOR(vector, count)                             \
    UNROLLED for (int vector = 0; vector < BLOCK_VECTORS; vector++) \
        if (vector * LANES < count)

enum { MAX, SUM, WEIGHTED };

INLINE Vector weights_at(Pointers pointers, int64 tap, int64 channel, int64 count) {
#if defined(WEIGHT_TAP_OFFSET)  // known only at run time, so not packed
    Vector lanes = {0};
    for (int64 at = 0; at < count; at++)
        lanes[at] = read_input1(pointers, WEIGHT_TAP_OFFSET(tap) + (channel + at) * WEIGHT_STRIDE);
    return lanes;
#else
    return VECTOR_AT((const float *)pointers[1] + tap * CHANNELS + channel);
#endif
}

// As op_max, for each lane.
INLINE Vector larger_of(Vector a, Vector b) {
    const Mask takes_b = (b > a) | (b != b);
    return (Vector)((takes_b & (Mask)b) | (~takes_b & (Mask)a));
}

INLINE void compute_block(Pointers pointers, int64 row, int64 first, int64 count) {
    const int64 plane = row / RESULT_WIDTH / RESULT_HEIGHT;
    const int64 front = plane % RESULT_PLANES * STRIDE_Z - PAD_FRONT;
    const int64 top = row / RESULT_WIDTH % RESULT_HEIGHT * STRIDE_Y - PAD_TOP;
    const int64 left = row % RESULT_WIDTH * STRIDE_X - PAD_LEFT;
    const int64 start = plane / RESULT_PLANES * IMAGE_STRIDE + first * CHANNEL_STRIDE;
    const Vector fill = (Vector){0} + (float)FILL;
    Vector folds[BLOCK_VECTORS];
    FOR_EACH_VECTOR(vector, count) folds[vector] = (Vector){0} - (MODE == MAX ? INFINITE : 0);
    for (int64 line = 0; line < WINDOW_PLANES * WINDOW_HEIGHT; line++) {
        const int64 tap_z = WINDOW_PLANES > 1 ? line / WINDOW_HEIGHT : 0;
        const int64 z = front + tap_z * DILATION_Z;
        const int64 y = top + (line - tap_z * WINDOW_HEIGHT) * DILATION_Y;
        const int is_outside = z < 0 || z >= PLANES || y < 0 || y >= HEIGHT;
        if (!IS_FILLED && is_outside) continue;
        const int64 line_start = start + z * Z_STRIDE + y * Y_STRIDE;
        for (int64 tap_x = 0; tap_x < WINDOW_WIDTH; tap_x++) {
            const int64 x = left + tap_x * DILATION_X, tap = line * WINDOW_WIDTH + tap_x;
            if (x < 0 || x >= WIDTH || is_outside) {
                if (IS_FILLED) FOR_EACH_VECTOR(vector, count) {
                    const int64 at = vector * LANES, lanes = least(LANES, count - at);
                    folds[vector] += fill * weights_at(pointers, tap, first + at, lanes);
                }
                continue;
            }
            FOR_EACH_VECTOR(vector, count) {
                const int64 at = vector * LANES, lanes = least(LANES, count - at);
                const int64 offset = line_start + x * X_STRIDE + at * CHANNEL_STRIDE;
                const Vector values = read_lanes(pointers, offset, CHANNEL_STRIDE, lanes);
                if (MODE == MAX) folds[vector] = larger_of(folds[vector], values);
                else if (MODE == SUM) folds[vector] += values;
                else folds[vector] += values * weights_at(pointers, tap, first + at, lanes);
            }
        }
    }
    Words results[BLOCK_VECTORS];
    FOR_EACH_VECTOR(vector, count) results[vector] = __builtin_convertvector(folds[vector], Words);
    finish_run(pointers, row, first, count, (Word *)results);
}

INLINE void compute_span(Pointers pointers, int64 row, int64 first, int64 count) {
    const int64 end = first + count;
    for (; first + BLOCK <= end; first += BLOCK) compute_block(pointers, row, first, BLOCK);
    if (CHANNELS % BLOCK && first < end) compute_block(pointers, row, first, CHANNELS % BLOCK);
}
