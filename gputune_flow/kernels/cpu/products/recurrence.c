// The steps of an LSTM or a GRU. An item is one direction of ROWS rows of the batch.
#include "kernel.h"

#define BLOCKS CEIL_DIV(HIDDEN, LANES)
#define PITCH (BLOCKS * LANES)
#define EACH(index, count) UNROLLED for (int index = 0; index < count; index++)

// The gates' sums for one block of units. Weights are [direction][block][term][gate][lane].
INLINE void multiply_block(const float *weights, const float *hidden, float *found) {
    Vector sums[ROWS][GATES] = {0};
    for (int64 term = 0; term < HIDDEN; term++, weights += GATES * LANES)
        EACH(row, ROWS) EACH(gate, GATES)
            sums[row][gate] += hidden[row * PITCH + term] * VECTOR_AT(weights + gate * LANES);
    EACH(row, ROWS) EACH(gate, GATES)
        VECTOR_AT(found + (row * GATES + gate) * PITCH) = sums[row][gate];
}

INLINE void advance_row(Pointers pointers, int64 row, int64 direction, int64 time,
                        const float *sums, float *hidden, float *cells) {
#if MASKED
    if (!(AT4(row, time) > 0)) return;
#endif
    VECTORISED for (int64 unit = 0; unit < HIDDEN; unit++) {
        float given[GATES], own[GATES];
        EACH(gate, GATES) {
            given[gate] = AT0(row, direction, time, gate * HIDDEN + unit);
            own[gate] = sums[gate * PITCH + unit];
        }
        advance(given, own, hidden + unit, cells + unit);
    }
}

void compute(Pointers pointers, int64 item) {
    const int64 direction = item % DIRECTIONS, first_row = item / DIRECTIONS * ROWS;
    const int64 rows = least(ROWS, BATCH - first_row);
    const float *weights = (const float *)pointers[1] + direction * PITCH * HIDDEN * GATES;
    ALIGNED float hidden[ROWS][PITCH] = {0}, cells[ROWS][PITCH], sums[ROWS][GATES * PITCH];
    for (int64 at = 0; at < rows; at++)
        for (int64 unit = 0; unit < HIDDEN; unit++) {
            hidden[at][unit] = AT2(first_row + at, direction, unit);
            cells[at][unit] = AT3(first_row + at, direction, unit);
        }
    for (int64 step = 0; step < STEPS; step++) {
        const int64 time = REVERSE || direction ? STEPS - 1 - step : step;
        // To and fro, so that a step starts on the weights that are still in the cache.
        for (int64 turn = 0; turn < BLOCKS; turn++) {
            const int64 first = (step % 2 ? BLOCKS - 1 - turn : turn) * LANES;
            multiply_block(weights + first * HIDDEN * GATES, (float *)hidden, (float *)sums + first);
        }
        for (int64 at = 0; at < rows; at++) {
            const int64 row = first_row + at, place = (row * DIRECTIONS + direction) * STEPS + time;
            advance_row(pointers, row, direction, time, sums[at], hidden[at], cells[at]);
            finish_run(pointers, place, 0, HIDDEN, hidden[at]);
            if (GIVES_CELLS) finish_run(pointers, place, HIDDEN, HIDDEN, cells[at]);
        }
    }
}
