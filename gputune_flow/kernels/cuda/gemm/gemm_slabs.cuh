// How the tensor-core templates hold their operands. The depth is cut into slabs of 128 bytes. A
// slab holds one line (row or column) after another, each as eight 16-byte chunks in swizzled
// order, which ldmatrix and wgmma both read without bank conflicts.
#include "gemm_results.cuh"

typedef ELEMENT_TYPE Element;

constexpr int LINE_BYTES = 128, LINE_CHUNKS = 8, SLAB_MULTIPLIES = LINE_CHUNKS / 2;
constexpr int CHUNK_DEPTH = 16 / sizeof(Element), SLAB_DEPTH = LINE_CHUNKS * CHUNK_DEPTH;
#define ALL_SLABS int(CEIL_DIV(DEPTH, SLAB_DEPTH))
#define PACKED_COLUMNS (CEIL_DIV(COLUMNS, 8) * 8)
#define PART_SLABS CEIL_DIV(ALL_SLABS, SPLIT)
constexpr int LEFT_SLAB_BYTES = BLOCK_ROWS * LINE_BYTES;
constexpr int RIGHT_SLAB_BYTES = BLOCK_COLUMNS * RIGHT_LINE_BYTES;
constexpr int SLAB_BYTES = LEFT_SLAB_BYTES + RIGHT_SLAB_BYTES;

DEVICE int swizzled(int line, int chunk) { return line * LINE_BYTES + (chunk ^ (line & 7)) * 16; }

// Constant weights were packed as such slabs, so a tile's share of one is a plain run of bytes.
DEVICE const char* packed_slab(const Pointers& p, const Tile& tile, Index slab) {
  const int64 line = (tile.group * ALL_SLABS + slab) * int64(PACKED_COLUMNS) + tile.first_column;
  return reinterpret_cast<const char*>(p.input1) + line * LINE_BYTES;
}

// Fetches into L2 the weights that the ring cannot hold yet. The blocks that share them take turns.
DEVICE void prefetch_weights(const Pointers& p, const Tile& tile, int held_slabs, int thread) {
  const Index index = held_slabs + tile.first_row / BLOCK_ROWS + thread * ROW_TILES;
  const Index slab = tile.part * PART_SLABS + index;
  if (WEIGHTS_STAY_CACHED && held_slabs < PART_SLABS && index < PART_SLABS && slab < ALL_SLABS)
    prefetch_to_l2(packed_slab(p, tile, slab), RIGHT_SLAB_BYTES);
}
