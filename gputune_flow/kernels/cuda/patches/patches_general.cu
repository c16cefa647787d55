// A conv and the window after it: gemm_general, with a patch of the image as each tile.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"

constexpr int SUM_ROWS = THREAD_ROWS, SUM_ROW_STEP = 1;
constexpr int SUM_PAIRS = THREAD_COLUMNS / 2, SUM_PAIR_STEP = 2;

DEVICE int first_sum_row() { return threadIdx.x / (BLOCK_COLUMNS / THREAD_COLUMNS) * THREAD_ROWS; }
DEVICE int first_sum_column() { return threadIdx.x * THREAD_COLUMNS % BLOCK_COLUMNS; }

#include "gemm_patches.cuh"
#include "gemm_general.cu"
