// Implicit-GEMM conv and matmul for Hopper, in fp16 or tf32, with constant weights. One warp has
// the copy engine fill a ring of slabs; each warpgroup multiplies 64 rows of the tile with wgmma.
#include "constants.h"
#include "packs.cuh"
#include "hopper.cuh"
#include "operands.h"
#include "gemm_slabs.cuh"

constexpr int GROUPS_DOWN = CEIL_DIV(BLOCK_ROWS, 64), GROUP_COLUMNS = BLOCK_COLUMNS / WARPS_ACROSS;
static_assert(THREADS == 128 * GROUPS_DOWN * WARPS_ACROSS, "whole warpgroups only");
static_assert(BLOCK_ROWS % 8 == 0, "the swizzle repeats every eight lines");
static_assert(STAGES > 1 || PART_SLABS == 1, "a stage is released one step late");

struct Ring {
  const int steps;

  DEVICE Ring(const Tile& tile)
      : steps(ALL_SLABS % SPLIT ? LESSER(PART_SLABS, ALL_SLABS - tile.part * PART_SLABS) : PART_SLABS) {}
  static DEVICE char* stage(unsigned step) { return shared_memory() + step % STAGES * SLAB_BYTES; }
  static DEVICE Signal* filled(unsigned step) {
    return reinterpret_cast<Signal*>(shared_memory() + SIGNALS_OFFSET) + step % STAGES;
  }
  static DEVICE Signal* drained(unsigned step) { return filled(step) + STAGES; }
  static DEVICE int lap(unsigned step) { return step / STAGES % 2; }
};

DEVICE void copy_left(const TensorMap& map, const Tile& tile, int step) {
  const Index k = (tile.part * PART_SLABS + step) * SLAB_DEPTH;
#if WINDOWED
  const auto corner = LeftSide::line(tile, 0), tap = LeftSide::depth(k);
  const int image = tile.first_row / (RESULT_HEIGHT * RESULT_WIDTH);
  copy_pixels(Ring::stage(step), map, tile.group * CHANNELS + k % CHANNELS, corner.x, corner.y,
              image, tap.x, tap.y, Ring::filled(step));
#else
  copy_rows(Ring::stage(step), map, k, tile.group * ROWS + tile.first_row, Ring::filled(step));
#endif
}

DEVICE void produce(const Pointers& p, const TensorMap& map, const Tile& tile, const Ring& ring) {
  const auto copy_right = [&](int step) {
    expect_bytes(ring.filled(step), SLAB_BYTES);
    copy_bytes(ring.stage(step) + LEFT_SLAB_BYTES,
               packed_slab(p, tile, tile.part * PART_SLABS + step), RIGHT_SLAB_BYTES,
               ring.filled(step));
  };
  // A lane for each stage, so that they work out their addresses side by side.
  const int lane = threadIdx.x % 32, first_lap = LESSER(STAGES, ring.steps);
  if (lane < first_lap) copy_right(lane);
  prefetch_weights(p, tile, STAGES, lane);
  begin_dependent_work();
  if (lane < first_lap) copy_left(map, tile, lane);
  if (lane > 0) return;
#pragma unroll 1
  for (int step = STAGES; step < ring.steps; ++step) {
    wait_for_signal(ring.drained(step), ring.lap(step - STAGES));
    copy_right(step);
    copy_left(map, tile, step);
  }
}

DEVICE void consume(const Pointers& p, const Tile& tile, const Ring& ring, int group) {
  TileResults results(p, tile);
  const int group_row = group % GROUPS_DOWN * 64, group_column = group / GROUPS_DOWN * GROUP_COLUMNS;
  const int lane = threadIdx.x % 32;
  float sums[GROUP_COLUMNS / 2] = {};
  begin_dependent_work();
  results.fetch_epilogue_inputs();

#pragma unroll 1
  for (int step = 0; step < ring.steps; ++step) {
    // Rows past the tile's end are whatever follows it in memory; their sums are dropped.
    const ChunkAddress left = chunk_address(ring.stage(step)) + group_row * LINE_CHUNKS;
    const ChunkAddress right = left + (BLOCK_ROWS - group_row + group_column) * LINE_CHUNKS;
    wait_for_signal(ring.filled(step), ring.lap(step));
    begin_multiplies();
#pragma unroll
    for (int chunk = 0; chunk < LESSER(LINE_CHUNKS, CEIL_DIV(DEPTH, CHUNK_DEPTH)); chunk += 2)
      multiply_lines<Element>(sums, left + chunk, right + chunk);
    commit_multiplies();
    if (PART_SLABS > STAGES) {
      wait_for_multiplies<1>();
      if (step > 0 && lane == 0) send_signal(ring.drained(step - 1));
    }
  }
  wait_for_multiplies<0>();
#pragma unroll
  for (float& sum : sums) pin_register(sum);

  results.begin();
  const int row = group_row + threadIdx.x / 32 % 4 * 16 + lane / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half)
#pragma unroll
    for (int j = 0; j < GROUP_COLUMNS / 8; ++j)
      results.put(0, row + half * 8, group_column + j * 8 + lane % 4 * 2, sums[4 * j + 2 * half],
                  sums[4 * j + 2 * half + 1]);
  results.finish();
}

KERNEL(THREADS + 32, RESIDENT_BLOCKS) run(const Pointers p, TENSOR_MAP_PARAMETER map) {
  const Tile tile;
  const Ring ring(tile);
  if (threadIdx.x == THREADS) prefetch_tensor_map(map);
  if (threadIdx.x < STAGES) {
    create_signal(ring.filled(threadIdx.x), 1);
    create_signal(ring.drained(threadIdx.x), THREADS / 32);
    publish_signals();
  }
  sync_block();
  // The producer's warp ends early, and later barriers do not count it.
  const int group = warpgroup_index();
  if (group == THREADS / 128) produce(p, map, tile, ring);
  else consume(p, tile, ring, group);
}
