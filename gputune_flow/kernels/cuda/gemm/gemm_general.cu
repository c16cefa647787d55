// Implicit-GEMM conv and matmul in float32 or int32 arithmetic, for any shape, layout and card.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "gemm_results.cuh"

#ifdef CODE_BITS
#include "gemm_codes.cuh"
typedef CodedSide Weights;
#else
typedef RightSide Weights;
#endif

constexpr int STEP_DEPTH = 16;
#define STEPS int(CEIL_DIV(CEIL_DIV(DEPTH, STEP_DEPTH), SPLIT))
constexpr int THREADS_ACROSS = BLOCK_COLUMNS / THREAD_COLUMNS;
static_assert(THREAD_COLUMNS % 2 == 0, "sums are handed in as pairs");

// One side's tile, depth-major in shared memory. The next step's values wait in registers.
template <typename Side, int LINES>
class StagedTile {
  static constexpr int PASS_LINES = THREADS / STEP_DEPTH, PASSES = CEIL_DIV(LINES, PASS_LINES);
  const int depth = threadIdx.x % STEP_DEPTH, first_line = threadIdx.x / STEP_DEPTH;
  typename Side::Line lines[PASSES];
  Result waiting[PASSES];

 public:
  static constexpr int PITCH = LINES + 4, VALUES = STEP_DEPTH * PITCH;

  DEVICE StagedTile(const Pointers& p, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < PASSES; ++i) lines[i] = Side::line(p, tile, first_line + i * PASS_LINES);
  }

  DEVICE void fetch(const Pointers& p, Index step, Result outside = 0) {
    const Index k = step * STEP_DEPTH + depth;
#pragma unroll
    for (int i = 0; i < PASSES; ++i)
      waiting[i] = read_element<Side>(p, lines[i], Side::depth(p, k), k < DEPTH, outside);
  }

  DEVICE void share(Result* to) const {
#pragma unroll
    for (int i = 0; i < PASSES; ++i) {
      const int line = first_line + i * PASS_LINES;
      if (line < LINES) to[depth * PITCH + line] = waiting[i];
    }
  }
};

KERNEL(THREADS) INBOX_CLUSTER run(const Arguments given) {
  const Pointers p(given);
  if (is_past_the_end(p)) return;
  open_inbox();
  const Tile tile(p);
  TileResults results(p, tile);
  StagedTile<LeftSide, BLOCK_ROWS> left(p, tile);
  StagedTile<Weights, BLOCK_COLUMNS> right(p, tile);
  const int row = threadIdx.x / THREADS_ACROSS * THREAD_ROWS;
  const int column = threadIdx.x % THREADS_ACROSS * THREAD_COLUMNS;
  Result sums[THREAD_ROWS][THREAD_COLUMNS] = {};
  Result row_sums[THREAD_ROWS] = {}, row_squares[THREAD_ROWS] = {};

  begin_dependent_work();
  left.fetch(p, tile.part * STEPS, FILL);
  right.fetch(p, tile.part * STEPS);
  results.fetch_epilogue_inputs();
#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    // Two buffers take turns, so one barrier a step is enough.
    auto* a = reinterpret_cast<Result*>(shared_memory()) + step % 2 * (left.VALUES + right.VALUES);
    auto* b = a + left.VALUES;
    left.share(a);
    right.share(b);
    sync_block();
    if (step + 1 < STEPS) {
      left.fetch(p, tile.part * STEPS + step + 1, FILL);
      right.fetch(p, tile.part * STEPS + step + 1);
    }
#pragma unroll
    for (int k = 0; k < STEP_DEPTH; ++k) {
      const auto rows = load_pack<THREAD_ROWS>(a + k * left.PITCH + row);
#pragma unroll
      for (int i = 0; i < THREAD_ROWS; ++i) {
        add_pack(sums[i], b + k * right.PITCH + column, rows.lanes[i]);
        row_sums[i] += rows.lanes[i];
        row_squares[i] += rows.lanes[i] * rows.lanes[i];
      }
    }
  }

  results.begin();
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i)
    if (HAS_MOMENTS && column == 0) results.put_moments(0, row + i, row_sums[i], row_squares[i]);
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j += 2)
      results.put(0, row + i, column + j, sums[i][j], sums[i][j + 1]);
  results.finish();
}
