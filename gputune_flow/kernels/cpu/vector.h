// A register of LANES floats, and folds over an array.

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef Word Words __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Mask __attribute__((vector_size(4 * LANES)));

#define VECTOR_AT(address) (*(Vector *)(address))
#define ALIGNED __attribute__((aligned(64)))

#define DEFINE_FOLD(name, Type, combine, start)                                        \
    INLINE Type name(const Type *values, int64 count) {                                \
        Type lanes[LANES], total = start;                                              \
        const int64 whole = count / LANES * LANES;                                     \
        for (int64 lane = 0; lane < LANES; lane++) lanes[lane] = start;                \
        for (int64 first = 0; first < whole; first += LANES) {                         \
            VECTORISED for (int64 lane = 0; lane < LANES; lane++)                      \
                lanes[lane] = combine(lanes[lane], values[first + lane]);              \
        }                                                                              \
        for (int64 at = whole; at < count; at++) total = combine(total, values[at]);   \
        for (int64 lane = 0; lane < LANES; lane++) total = combine(total, lanes[lane]); \
        return total;                                                                  \
    }

#define op_sum(a, b) ((a) + (b))

DEFINE_FOLD(fold_sum, float, op_sum, 0.0f)
DEFINE_FOLD(fold_max, float, op_max, -INFINITE)
