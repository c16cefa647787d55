// Implicit-GEMM conv and matmul on mma.sync, in any element type (sm_80 and later).
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "gemm_loaders.cuh"
#include "gemm_moments.cuh"
#if CODE_BITS
#include "gemm_code_loader.cuh"
#endif

constexpr int WARP_ROWS = BLOCK_ROWS / WARPS_DOWN, WARP_COLUMNS = BLOCK_COLUMNS / WARPS_ACROSS;
constexpr int ROW_BANDS = WARP_ROWS / 16, COLUMN_PAIRS = WARP_COLUMNS / 16;
constexpr int AHEAD = MOST_STEPS <= STAGES ? MOST_STEPS : STAGES - 1;  // steps being loaded
static_assert(WARP_ROWS % 16 == 0 && WARP_COLUMNS % 16 == 0, "ldmatrix loads 16 lines at a time");
static_assert(SLAB_MULTIPLIES % WARPS_DEEP == 0, "the warps share out each slab's depth");

KERNEL(THREADS) INBOX_CLUSTER run(const Arguments given) {
  const Pointers p(given);
  if (is_past_the_end(p)) return;
  open_inbox();
  const Tile tile(p);
  TileResults results(p, tile);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int warp_row = warp % WARPS_DOWN * WARP_ROWS;
  const int warp_column = warp / WARPS_DOWN % WARPS_ACROSS * WARP_COLUMNS;
  const int warp_layer = WARPS_DEEP == 1 ? 0 : warp / (WARPS_DOWN * WARPS_ACROSS);
  Result sums[ROW_BANDS][2 * COLUMN_PAIRS][4] = {};
  const bool sums_moments = HAS_MOMENTS && warp_column == 0;
  BandMoments moments[ROW_BANDS];

  const auto multiply = [&](const char* slab, int chunk) {
    const char* left = slab + swizzled(warp_row + lane % 16, chunk + lane / 16);
    const char* right = slab + LEFT_SLAB_BYTES +
                        swizzled(warp_column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
    unsigned a[ROW_BANDS][4], b[COLUMN_PAIRS][4];
#pragma unroll
    for (int i = 0; i < ROW_BANDS; ++i) {
      load_matrices(a[i], left + i * 16 * LINE_BYTES);
      round_for_tensor_cores(a[i]);
      if (sums_moments) moments[i].add(a[i]);
    }
#pragma unroll
    for (int j = 0; j < COLUMN_PAIRS; ++j) {
#if CODE_BITS
      CodeLoader::widen(b[j], slab + LEFT_SLAB_BYTES, warp_column + j * 16, chunk);
#else
      load_matrices(b[j], right + j * 16 * LINE_BYTES);
      if (!RIGHT_PACKED) round_for_tensor_cores(b[j]);
#endif
    }
#pragma unroll
    for (int j = 0; j < 2 * COLUMN_PAIRS; ++j)
#pragma unroll
      for (int i = 0; i < ROW_BANDS; ++i)
        multiply_tile<Element>(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
  };

  const SlabLoader<LeftSide, BLOCK_ROWS> left(p, tile);
#if RIGHT_PACKED
  const WEIGHT_LOADER right(tile);
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) load_step(p, tile, right, LEFT_SLAB_BYTES, step);
  if (!CODE_BITS) prefetch_weights(p, tile, AHEAD * STAGE_SLABS, threadIdx.x);
#else
  const SlabLoader<RightSide, BLOCK_COLUMNS> right(p, tile);
#endif
  begin_dependent_work();
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) {
    load_step(p, tile, left, 0, step);
    if (!RIGHT_PACKED) load_step(p, tile, right, LEFT_SLAB_BYTES, step);
    commit_copies();
  }
  results.fetch_epilogue_inputs();

#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    wait_for_copies<AHEAD - 1>();
    sync_block();
    if (AHEAD < MOST_STEPS && step + AHEAD < STEPS) {
      load_step(p, tile, left, 0, step + AHEAD);
      load_step(p, tile, right, LEFT_SLAB_BYTES, step + AHEAD);
    }
    commit_copies();
#pragma unroll
    for (int slab = 0; slab < STAGE_SLABS; ++slab)
#pragma unroll
      for (int first = 0; first < SLAB_MULTIPLIES; first += WARPS_DEEP)
        if (2 * first * CHUNK_DEPTH < MOST_DEPTH)
          multiply(stage_of(step) + slab * SLAB_BYTES, 2 * (first + warp_layer));
  }

  results.begin();
#pragma unroll
  for (int i = 0; i < ROW_BANDS; ++i)
    if (sums_moments) moments[i].put(results, warp_layer, warp_row + i * 16);
#pragma unroll
  for (int i = 0; i < 2 * ROW_BANDS; ++i)
#pragma unroll
    for (int j = 0; j < 2 * COLUMN_PAIRS; ++j) {
      const Result* pair = sums[i / 2][j] + i % 2 * 2;
      results.put(warp_layer, warp_row + i * 8 + lane / 4, warp_column + j * 8 + lane % 4 * 2,
                  pair[0], pair[1]);
    }
  results.finish();
}
