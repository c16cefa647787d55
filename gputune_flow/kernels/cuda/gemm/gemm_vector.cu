// A few rows times constant weights, which is all reading. The weights go straight from their
// packed slabs to registers, and the first of them are on their way before the previous kernel ends.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "gemm_slabs.cuh"
#include "gemm_vector_weights.cuh"

// The LINE_CHUNKS threads that share two columns take a slab at a time.
constexpr int LAYER_THREADS = BLOCK_COLUMNS / 2 * LINE_CHUNKS;
constexpr int ROUND_SLABS = AHEAD * WARPS_DEEP;
static_assert(THREADS == LAYER_THREADS * WARPS_DEEP, "a thread has one chunk of two columns");

KERNEL(THREADS) INBOX_CLUSTER run(const Arguments given) {
  const Pointers p(given);
  if (is_past_the_end(p)) return;
  open_inbox();
  const Tile tile(p);
  TileResults results(p, tile);
  const int chunk = threadIdx.x % LINE_CHUNKS, layer = threadIdx.x / LAYER_THREADS;
  const int column = threadIdx.x % LAYER_THREADS / LINE_CHUNKS * 2;
  const auto slab_of = [&](int first, int i) {
    const int index = first + i * WARPS_DEEP + layer;
    return index < PART_SLABS ? tile.part * PART_SLABS + index : ALL_SLABS;
  };

  HeldWeights weights[AHEAD];
  const auto fetch = [&](int first, int i) {
    weights[i].fetch(p, tile, slab_of(first, i), chunk, column);
  };
#pragma unroll
  for (int i = 0; i < AHEAD; ++i) fetch(0, i);
  begin_dependent_work();
  results.fetch_epilogue_inputs();

  Result sums[BLOCK_ROWS][2] = {};
#pragma unroll 1
  for (int first = 0; first < PART_SLABS; first += ROUND_SLABS) {
    Chunk values[AHEAD][BLOCK_ROWS];
#pragma unroll
    for (int i = 0; i < AHEAD; ++i)
#pragma unroll
      for (int row = 0; row < BLOCK_ROWS; ++row) {
        const Index k = slab_of(first, i) * SLAB_DEPTH + chunk * CHUNK_DEPTH;
        const auto line = LeftSide::line(p, tile, row);
        Index offset;
        values[i][row] = {};
        if (LeftSide::locate(p, line, LeftSide::depth(p, k), offset) && k < DEPTH)
          values[i][row] = *reinterpret_cast<const Chunk*>(p.input0 + offset);
      }
#pragma unroll
    for (int i = 0; i < AHEAD; ++i) {
      weights[i].multiply(sums, values[i]);
      if (PART_SLABS > ROUND_SLABS) fetch(first + ROUND_SLABS, i);
    }
  }

  results.begin();
#pragma unroll
  for (int row = 0; row < BLOCK_ROWS; ++row) {
#pragma unroll
    for (int mask = 1; mask < LINE_CHUNKS; mask *= 2)
#pragma unroll
      for (Result& sum : sums[row]) sum += shuffle_xor(sum, mask);
    if (chunk == 0) results.put(layer, row, column, sums[row][0], sums[row][1]);
  }
  sync_warp();
  results.finish();
}
