// What every kernel starts with. Its result is seen as rows and columns, and generated.h defines,
// beside the constants:
//   read_input<i>(pointers, offset)         an element of the operation's input i, as a float
//   finish(pointers, row, column, result)   the epilogue, which writes one element of each output
#include "runner.h"
#include "generated.h"
#include "vector.h"

INLINE void finish_run(Pointers pointers, int64 row, int64 first, int64 count, const float *results) {
    VECTORISED for (int64 at = 0; at < count; at++) finish(pointers, row, first + at, results[at]);
}
