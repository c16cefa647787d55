// What a thread of gemm_vector.cu holds of the weights at a time: a chunk of each of two columns.
// It meets LEFT_CHUNKS chunks of a row, and a slab has SLAB_CHUNKS of them.

#if CODE_BITS
#include "gemm_codes.cuh"

typedef Pack<unsigned, 4> Chunk;

DEVICE float element_of(const Chunk& chunk, int k) {
  const unsigned word = chunk.lanes[k / WORD_DEPTH];
  if constexpr (WORD_DEPTH == 1) return float_from_bits(word);
  else return as_float(Element(k % 2 ? word >> 16 : word));
}

class HeldWeights {
  static constexpr int RUN = LESSER(SCALE_DEPTH, CHUNK_CODES), RUNS = CHUNK_CODES / RUN;
  Pack<unsigned, 4> codes[2];
  Pack<float, 2> scales[RUNS], zeros[RUNS];

 public:
  DEVICE void fetch(const Pointers& p, const Tile& tile, int slab, int chunk, int column) {
    const Index number = slab * SLAB_CHUNKS + chunk, first = tile.first_column + column;
    *this = {};
    if (slab >= ALL_SLABS) return;
#pragma unroll
    for (int j = 0; j < 2; ++j)
      codes[j] = load_pack<4>(code_chunk(p, tile.group, number, first + j));
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      const Index k = LESSER(number * CHUNK_CODES + run * RUN, DEPTH - 1);
      const Index offset = block_offset(p, tile.group, k, first);
      scales[run] = load_pack<2>(p.input2 + offset);
      if (HAS_ZERO_POINTS) zeros[run] = load_pack<2>(zero_points(p) + offset);
    }
  }

  DEVICE void multiply(float (&sums)[BLOCK_ROWS][2],
                       const Chunk (&values)[BLOCK_ROWS][LEFT_CHUNKS]) const {
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      float products[BLOCK_ROWS][2] = {}, totals[BLOCK_ROWS] = {};
#pragma unroll
      for (int k = run * RUN; k < (run + 1) * RUN; ++k)
#pragma unroll
        for (int row = 0; row < BLOCK_ROWS; ++row) {
          const float x = element_of(values[row][k / CHUNK_DEPTH], k % CHUNK_DEPTH);
          totals[row] += x;
#pragma unroll
          for (int j = 0; j < 2; ++j) products[row][j] += x * centred_code(codes[j].lanes, k);
        }
#pragma unroll
      for (int row = 0; row < BLOCK_ROWS; ++row)
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          if (HAS_ZERO_POINTS)
            products[row][j] += (MIDDLE_CODE - zeros[run].lanes[j]) * totals[row];
          sums[row][j] += products[row][j] * scales[run].lanes[j];
        }
    }
  }
};

#else

// Integers are multiplied four at a time.
#if INTEGERS
typedef Pack<unsigned, 4> Chunk;
DEVICE void add_product(int& sum, unsigned x, unsigned y) { sum = add_byte_products(sum, x, y); }
#else
typedef Pack<Element, CHUNK_DEPTH> Chunk;
DEVICE void add_product(float& sum, Element x, Element y) { sum += as_float(x) * as_float(y); }
#endif

constexpr int LEFT_CHUNKS = 1, SLAB_CHUNKS = LINE_CHUNKS;

class HeldWeights {
  static constexpr int CHUNK_LANES = sizeof(Chunk) / sizeof(Chunk::lanes[0]);
  Chunk weights[2];

 public:
  DEVICE void fetch(const Pointers& p, const Tile& tile, int slab, int chunk, int column) {
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      weights[j] = {};
      if (slab < ALL_SLABS)
        weights[j] = *reinterpret_cast<const Chunk*>(packed_slab(p, tile, slab) +
                                                     swizzled(column + j, chunk));
    }
  }

  DEVICE void multiply(Result (&sums)[BLOCK_ROWS][2], const Chunk (&values)[BLOCK_ROWS][1]) const {
#pragma unroll
    for (int k = 0; k < CHUNK_LANES; ++k)
#pragma unroll
      for (int row = 0; row < BLOCK_ROWS; ++row)
#pragma unroll
        for (int j = 0; j < 2; ++j)
          add_product(sums[row][j], values[row][0].lanes[k], weights[j].lanes[k]);
  }
};

#endif
