// A conv and the window after it: gemm_mma, with a patch of the image as each tile.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"

constexpr int SUM_ROWS = BLOCK_ROWS / WARPS_DOWN / 8, SUM_ROW_STEP = 8;
constexpr int SUM_PAIRS = BLOCK_COLUMNS / WARPS_ACROSS / 8, SUM_PAIR_STEP = 8;

DEVICE int first_sum_row() {
  return threadIdx.x / 32 % WARPS_DOWN * SUM_ROWS * 8 + threadIdx.x % 32 / 4;
}

DEVICE int first_sum_column() {
  return threadIdx.x / 32 / WARPS_DOWN % WARPS_ACROSS * SUM_PAIRS * 8 + threadIdx.x % 4 * 2;
}

#include "gemm_patches.cuh"
#include "gemm_mma.cu"
