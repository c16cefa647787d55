// How the copy engine brings attention's heads: in slabs of 64 columns, as swizzled lines.
#include "hopper.cuh"

typedef ELEMENT_TYPE Element;

// Columns past the head's own hold anything, and are not used.
constexpr int HEAD_SLABS = CEIL_DIV(HEAD_SIZE, 64), VALUE_SLABS = CEIL_DIV(VALUE_SIZE, 64);
constexpr int LINE_BYTES = 128, QUERY_SLAB_BYTES = BLOCK_QUERIES * LINE_BYTES;

template <typename T, int COUNT>
DEVICE void pin_registers(T (&values)[COUNT]) {
#pragma unroll
  for (T& value : values) pin_register(value);
}

// A map shows all heads as one matrix, in which this head starts at `offset`.
template <int SLABS, int BYTES, Index PITCH>
DEVICE void copy_slabs(SharedAddress to, const TensorMap& map, Index offset, int row,
                       SharedAddress signal) {
#pragma unroll
  for (int slab = 0; slab < SLABS; ++slab)
    copy_rows(to + slab * BYTES, map, offset % PITCH + slab * 64, offset / PITCH + row, signal);
}

// What follows the last value may be NaN, which a weight of 0 would not remove. The block shares
// this work, and must then publish its stores.
template <int SLAB_BYTES>
DEVICE void clear_values(char* slabs, int first_line, int end_line) {
#pragma unroll 1
  for (int byte = first_line * LINE_BYTES + threadIdx.x * 16; byte < end_line * LINE_BYTES;
       byte += THREADS * 16)
#pragma unroll
    for (int slab = 0; slab < VALUE_SLABS; ++slab)
      store_pack<4>(reinterpret_cast<unsigned*>(slabs + slab * SLAB_BYTES + byte),
                    Pack<unsigned, 4>{});
}
