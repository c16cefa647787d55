// Pooling and depthwise convolution: each channel's window is folded on its own. A row is a pixel,
// and a span is a run of its channels.
#include "kernel.h"
#include "spans.h"

enum { MAX, SUM, WEIGHTED };

INLINE float weight_at(Pointers pointers, int64 tap, int64 channel) {
#if defined(WEIGHT_TAP_OFFSET)
    return read_input1(pointers, WEIGHT_TAP_OFFSET(tap) + channel * WEIGHT_CHANNEL_STRIDE);
#else
    return ((const float *)pointers[1])[tap * COLUMNS + channel];
#endif
}

INLINE void compute_span(Pointers pointers, int64 row, int64 first, int64 count) {
    const int64 top = row / RESULT_WIDTH % RESULT_HEIGHT * STRIDE_Y - PAD_TOP;
    const int64 left = row % RESULT_WIDTH * STRIDE_X - PAD_LEFT;
    const int64 start = row / RESULT_WIDTH / RESULT_HEIGHT * IMAGE_STRIDE + first * CHANNEL_STRIDE;
    float results[SPAN_WIDTH] ALIGNED;
    VECTORISED for (int64 at = 0; at < count; at++) results[at] = MODE == MAX ? -INFINITE : 0;
    for (int64 tap_y = 0; tap_y < WINDOW_HEIGHT; tap_y++) {
        const int64 y = top + tap_y * DILATION_Y;
        if (y < 0 || y >= HEIGHT) continue;
        for (int64 tap_x = 0; tap_x < WINDOW_WIDTH; tap_x++) {
            const int64 x = left + tap_x * DILATION_X;
            if (x < 0 || x >= WIDTH) continue;
            const int64 pixel = start + y * Y_STRIDE + x * X_STRIDE;
            const int64 tap = tap_y * WINDOW_WIDTH + tap_x;
            VECTORISED for (int64 at = 0; at < count; at++) {
                const float value = read_input0(pointers, pixel + at * CHANNEL_STRIDE);
                if (MODE == MAX) results[at] = op_max(results[at], value);
                else if (MODE == SUM) results[at] += value;
                else results[at] += value * weight_at(pointers, tap, first + at);
            }
        }
    }
    finish_run(pointers, row, first, count, results);
}
