// Running sums. A span is a whole row.
//
// With ACROSS, the operation's rows lie side by side. They are then this kernel's columns, and a
// span advances all of its sums by one step at a time.
#include "kernel.h"
#include "spans.h"

INLINE void compute_span(Pointers pointers, int64 row, int64 first, int64 count) {
#if ACROSS
    TOTAL totals[SPAN_WIDTH] = {0};
    for (int64 step = 0; step < LENGTH0; step++) {
        const int64 line = row * LENGTH0 + (REVERSE ? LENGTH0 - 1 - step : step);
        VECTORISED for (int64 at = 0; at < count; at++) {
            const TOTAL before = totals[at];
            totals[at] += read_input0(pointers, AT0(line, first + at));
            finish(pointers, line, first + at, EXCLUSIVE ? before : totals[at]);
        }
    }
#else
    TOTAL total = 0;
    for (int64 step = 0; step < COLUMNS; step++) {
        const int64 column = REVERSE ? COLUMNS - 1 - step : step;
        const TOTAL before = total;
        total += read_input0(pointers, AT0(row, column));
        finish(pointers, row, column, EXCLUSIVE ? before : total);
    }
#endif
}
