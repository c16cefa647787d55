// A few rows times weights that are codes in blocks. The codes go straight from memory to
// registers, and from there, only centred, into the tensor cores. Each block's sum is then scaled.
//
// A thread holds one chunk of codes for each of two columns, and a quad four chunks in a row. The
// tensor cores would add up over the quad, and so over blocks. So the rows are spread out: quad
// member t's depth is zero except in the result columns 2t and 2t + 1, which member t itself gets.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "gemm_fragments.cuh"

static_assert(BLOCK_COLUMNS * WARPS_DEEP == THREADS / 2, "a warp takes 16 columns");

constexpr int ROW_PAIRS = CEIL_DIV(BLOCK_ROWS, 2);
constexpr int PART_CHUNKS = PART_SLABS * SLAB_CHUNKS, STEP_CHUNKS = 4 * WARPS_DEEP;
constexpr int STEPS = CEIL_DIV(PART_CHUNKS, STEP_CHUNKS);
// The depth of a chunk that has one scale, in chunks of a row.
constexpr int RUN = LESSER(SCALE_DEPTH / CHUNK_DEPTH, LEFT_CHUNKS), RUNS = LEFT_CHUNKS / RUN;

typedef Pack<unsigned, 4> Words;

// The block's part of the rows, in shared memory. Zeros for one chunk of codes follow them.
class StagedRows {
  static constexpr int ROW_LENGTH = STEPS * STEP_CHUNKS * LEFT_CHUNKS;
  Words* const rows = reinterpret_cast<Words*>(shared_memory());
  Words* const zeros = rows + BLOCK_ROWS * ROW_LENGTH;

 public:
  DEVICE void load(const Pointers& p, const Tile& tile) const {
    if (threadIdx.x < LEFT_CHUNKS) zeros[threadIdx.x] = {};
#pragma unroll
    for (int row = 0; row < BLOCK_ROWS; ++row) {
      const auto line = LeftSide::line(p, tile, row);
#pragma unroll 4
      for (int first = 0; first < ROW_LENGTH; first += THREADS) {
        const int at = first + threadIdx.x;
        const Index k = tile.part * PART_SLABS * SLAB_DEPTH + at * CHUNK_DEPTH;
        const bool valid = at < PART_CHUNKS * LEFT_CHUNKS && k < DEPTH;
        const Index offset = valid ? line + LeftSide::depth(p, k) : 0;
        if (ROW_LENGTH % THREADS == 0 || at < ROW_LENGTH)
          copy_async<true>(rows + row * ROW_LENGTH + at, p.input0 + offset, valid);
      }
    }
    commit_copies();
  }

  // What this thread hands to the tensor cores for a pair of rows, beside its chunk of codes.
  DEVICE const Words* spread(int pair, int chunk) const {
    const int lane = threadIdx.x % 32, row = 2 * pair + lane / 4 % 2;
    const bool is_own = lane / 8 == lane % 4 && row < BLOCK_ROWS;
    return is_own ? rows + row * ROW_LENGTH + chunk * LEFT_CHUNKS : zeros;
  }
};

// For each pair of rows: both rows of the thread's first column, then both of its second.
typedef float Sums[ROW_PAIRS][4];

class HeldCodes {
  Words codes[2];
  float scales[RUNS][2], zeros[RUNS][2];

 public:
  // Past the depth the rows are zeros, so any weights will do.
  DEVICE void fetch(const Pointers& p, const Tile& tile, Index chunk, Index column) {
    chunk = LESSER(chunk, ALL_SLABS * SLAB_CHUNKS - 1);
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      codes[j] = load_pack<4>(code_chunk(p, tile.group, chunk, column) + j * 8 * 4);
#pragma unroll
      for (int run = 0; run < RUNS; ++run) {
        const Index k = chunk * CHUNK_CODES + run * RUN * CHUNK_DEPTH;
        const Index offset = block_offset(p, tile.group, within_depth(p, k), column);
        scales[run][j] = (p.input2 + offset)[j * 8];
        if (HAS_ZERO_POINTS) zeros[run][j] = (zero_points(p) + offset)[j * 8];
      }
    }
  }

  DEVICE void multiply(Sums& sums, const StagedRows& rows, int chunk) const {
    const unsigned one = IS_SAME<Element, float> ? bits_of(1.0f) : pack_halves<Element>(1, 1);
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      Sums products = {}, totals = {};
#pragma unroll
      for (int left = run * RUN; left < (run + 1) * RUN; ++left) {
        unsigned weights[2][4];
#pragma unroll
        for (int i = 0; i < 8; ++i)
          weights[i / 4][i % 4] = centred_word(codes[i % 2].lanes[i / 2], left);
#pragma unroll
        for (int pair = 0; pair < ROW_PAIRS; ++pair) {
          Words x = rows.spread(pair, chunk)[left];
          round_for_tensor_cores(x.lanes);
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const unsigned first = x.lanes[2 * i], second = x.lanes[2 * i + 1];
            multiply_tile<Element>(products[pair], weights[i], first, second);
            if (HAS_ZERO_POINTS)
              multiply_tile<Element>(totals[pair], {one, one, one, one}, first, second);
          }
        }
      }
#pragma unroll
      for (int pair = 0; pair < ROW_PAIRS; ++pair)
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (HAS_ZERO_POINTS)
            products[pair][i] += (MIDDLE_CODE - zeros[run][i / 2]) * totals[pair][i];
          sums[pair][i] += products[pair][i] * scales[run][i / 2];
        }
    }
  }
};

KERNEL(THREADS) INBOX_CLUSTER run(const Arguments given) {
  const Pointers p(given);
  if (is_past_the_end(p)) return;
  open_inbox();
  const Tile tile(p);
  TileResults results(p, tile);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int layer = warp / (BLOCK_COLUMNS / 16);
  const int column = warp % (BLOCK_COLUMNS / 16) * 16 + lane / 4;
  const auto chunk_of = [&](int step) { return step * STEP_CHUNKS + layer * 4 + lane % 4; };

  HeldCodes held[AHEAD];
  const auto fetch = [&](int step, HeldCodes& to) {
    to.fetch(p, tile, tile.part * PART_CHUNKS + chunk_of(step), tile.first_column + column);
  };
#pragma unroll
  for (int i = 0; i < AHEAD; ++i) fetch(i, held[i]);
  begin_dependent_work();
  const StagedRows rows;
  rows.load(p, tile);
  results.fetch_epilogue_inputs();
  wait_for_copies<0>();
  sync_block();

  Sums sums = {};
#pragma unroll 1
  for (int first = 0; first < STEPS; first += AHEAD)
#pragma unroll
    for (int i = 0; i < AHEAD; ++i) {
      const int step = first + i;
      if (STEPS % AHEAD == 0 || step < STEPS) held[i].multiply(sums, rows, chunk_of(step));
      if (step + AHEAD < STEPS) fetch(step + AHEAD, held[i]);
    }

  results.begin();
#pragma unroll
  for (int row = 0; row < BLOCK_ROWS; ++row)
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      float sum = sums[row / 2][2 * j + row % 2];
      sum += shuffle_xor(sum, 1);
      sum += shuffle_xor(sum, 2);
      const float next = shuffle_xor(sum, 4);
      if (lane % 8 == 0) results.put(layer, row, column + j * 8, sum, next);
    }
  sync_warp();
  results.finish();
}
