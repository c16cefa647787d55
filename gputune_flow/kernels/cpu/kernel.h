// What every kernel starts with. Its result is seen as rows and columns, and generated.h defines,
// beside the constants:
//   N<i>                                    a size that varies; it needs `pointers` in scope
//   Word                                    a result in 32 bits: a float or an int
//   INPUT<i>                                where the operation's input i starts
//   read_input<i>(pointers, offset)         an element of that input, as expressions see it
//   store(pointers, row, column, result)    the epilogue, which writes one element of each output
//   flags_at(pointers, row, column, result) the epilogue's flags, as bits for `set_flags`
//   expect_finish(pointers, row, column)    starts to fetch the memory that `finish` will touch
#include "runner.h"
#include "generated.h"
#include "vector.h"

INLINE void finish(Pointers pointers, int64 row, int64 column, RESULT_TYPE result) {
    store(pointers, row, column, result);
    set_flags(pointers, flags_at(pointers, row, column, result));
}

INLINE void finish_run(Pointers pointers, int64 row, int64 first, int64 count,
                       const Word *results) {
    VECTORISED for (int64 at = 0; at < count; at++) finish(pointers, row, first + at, results[at]);
}

// A launch has a fixed number of slots. Items whose number varies are spread evenly over them.
#define SPREAD_OVER_SLOTS(entry, items, slots)                                  \
    void entry##_slot(Pointers pointers, int64 slot) {                          \
        const int64 end = (slot + 1) * (items) / (slots);                       \
        for (int64 item = slot * (items) / (slots); item < end; item++)           \
            entry(pointers, item);                                              \
    }
