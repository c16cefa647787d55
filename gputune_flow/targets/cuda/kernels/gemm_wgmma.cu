// Implicit-GEMM conv and matmul on Hopper's wgmma, in fp16. A warpgroup takes 64 rows of the tile.
#include "constants.h"
#include "packs.cuh"
#include "warpgroup.cuh"
#include "operands.h"
#include "gemm_pipeline.cuh"

constexpr int GROUPS_DOWN = BLOCK_ROWS / 64, GROUP_COLUMNS = BLOCK_COLUMNS / WARPS_ACROSS;
constexpr int SLAB_MULTIPLIES = LINE_CHUNKS / 2;
// With stages to spare, one step's multiplies run on through the next step's barrier.
constexpr int LAG = STAGES >= 4 || STEPS <= STAGES;
static_assert(THREADS == 128 * GROUPS_DOWN * WARPS_ACROSS * WARPS_DEEP, "whole warpgroups only");

KERNEL(THREADS) run(const Pointers p) {
  const Tile tile;
  TileResults results(p, tile);
  const int group = threadIdx.x / 128, lane = threadIdx.x % 32;
  const int group_row = group % GROUPS_DOWN * 64;
  const int group_column = group / GROUPS_DOWN % WARPS_ACROSS * GROUP_COLUMNS;
  const int layer = WARPS_DEEP == 1 ? 0 : group / (GROUPS_DOWN * WARPS_ACROSS);
  float sums[GROUP_COLUMNS / 2] = {};

  const auto fence = [] { fence_for_warpgroup(); };
  run_pipeline<LAG>(p, tile, results, fence, [&](const char* stage, auto refill) {
    begin_multiplies();
#pragma unroll
    for (int slab = 0; slab < STAGE_SLABS; ++slab)
#pragma unroll
      for (int first = 0; first < SLAB_MULTIPLIES; first += WARPS_DEEP) {
        const char* lines = stage + slab * SLAB_BYTES + (first + layer) * 32;
        multiply_lines(sums, lines + group_row * LINE_BYTES,
                       lines + LEFT_SLAB_BYTES + group_column * LINE_BYTES);
      }
    commit_multiplies();
    refill();
    wait_for_multiplies<LAG>();
  });
  wait_for_multiplies<0>();
#pragma unroll
  for (float& sum : sums) pin_register(sum);

  results.begin();
  const int row = group_row + threadIdx.x / 32 % 4 * 16 + lane / 4;
#pragma unroll
  for (int pair = 0; pair < GROUP_COLUMNS / 4; ++pair)
    results.put(layer, row + pair % 2 * 8, group_column + pair / 2 * 8 + lane % 4 * 2,
                sums[2 * pair], sums[2 * pair + 1]);
  results.finish();
}
