// What every kernel starts with. Its result is seen as rows and columns, and generated.h defines,
// beside the constants:
//   INPUT0                                  the address of the first input's first element
//   read_input<i>(pointers, offset)         an element of the operation's input i, as a float
//   finish(pointers, row, column, result)   the epilogue, which writes one element of each output
//   expect_finish(pointers, row, column)    starts to fetch the memory that `finish` will touch
#include "runner.h"
#include "generated.h"
#include "vector.h"

INLINE void finish_run(Pointers pointers, int64 row, int64 first, int64 count,
                       const float *results) {
    VECTORISED for (int64 at = 0; at < count; at++) finish(pointers, row, first + at, results[at]);
}

// `count` elements of the first input, filled up with zeros.
INLINE Vector read_lanes(Pointers pointers, int64 offset, int64 stride, int64 count) {
    if (sizeof *INPUT0 == sizeof(float) && stride == 1 && count == LANES)
        return VECTOR_AT(INPUT0 + offset);
    float lanes[LANES] = {0};
    VECTORISED for (int64 at = 0; at < count; at++)
        lanes[at] = read_input0(pointers, offset + at * stride);
    return VECTOR_AT(lanes);
}
