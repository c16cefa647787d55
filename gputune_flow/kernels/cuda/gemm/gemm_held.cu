// Conv and matmul of few rows on Hopper. While the previous kernel runs, a block takes all its
// weights into registers, as wgmma's 64 rows. Its inputs then have the shared memory to themselves.
#include "constants.h"
#include "packs.cuh"
#include "hopper.cuh"
#include "operands.h"
#include "gemm_ring.cuh"
#include "gemm_ring_moments.cuh"

constexpr int GROUPS_ACROSS = BLOCK_COLUMNS / 64, HELD_SLABS = STAGES / WARPS_DEEP;
static_assert(THREADS == 128 * GROUPS_ACROSS * WARPS_DEEP, "whole warpgroups only");
static_assert(HELD_SLABS * WARPS_DEEP * SPLIT == ALL_SLABS, "all warpgroups have equal shares");

typedef unsigned HeldSlab[SLAB_MULTIPLIES][4];
typedef float Sums[BLOCK_ROWS / 2];

// A lane's two rows of the fragment are neighbouring columns. In the upper lanes they are swapped,
// so that the eight lines which ldmatrix reads together lie in different banks.
DEVICE int column_of_row(int row) { return row % 8 * 2 + (row / 8 ^ row / 4 % 2); }

DEVICE void take_weights(HeldSlab (&held)[HELD_SLABS], const Ring& ring, int layer, int column) {
  const int lane = threadIdx.x % 32;
  const int first_chunk = swizzled(column + column_of_row(lane % 16), lane / 16);
#pragma unroll
  for (int i = 0; i < HELD_SLABS; ++i) {
    const int step = i * WARPS_DEEP + layer;
    wait_for_signal(ring.filled(step), 0);
#pragma unroll
    for (int j = 0; j < SLAB_MULTIPLIES; ++j)
      load_matrices(held[i][j], shared_memory() + step * RIGHT_SLAB_BYTES + (first_chunk ^ 32 * j));
  }
}

template <int FIRST, int END>
DEVICE void multiply(Sums& sums, SlabMoments& moments, const HeldSlab (&held)[HELD_SLABS],
                     const Ring& ring, int layer) {
  const ChunkAddress inputs = chunk_address(ring.start) + layer * (LEFT_SLAB_BYTES / 16);
  bool is_filled = false;
#pragma unroll
  for (int i = FIRST; i < END; ++i) {
    if (__builtin_expect(!is_filled, false)) wait_for_signal(ring.filled(i * WARPS_DEEP + layer), 1);
    is_filled = i + 1 < END && has_signal_come(ring.filled((i + 1) * WARPS_DEEP + layer), 1);
    begin_multiplies();
#pragma unroll
    for (int chunk = 0; chunk < USED_CHUNKS; chunk += 2)
      multiply_held<Element>(sums, held[i][chunk / 2],
                             inputs + i * WARPS_DEEP * (LEFT_SLAB_BYTES / 16) + chunk);
    commit_multiplies();
    moments.add_slab(shared_memory() + (i * WARPS_DEEP + layer) * LEFT_SLAB_BYTES);
  }
}

DEVICE void finish_multiplies(Sums& sums) {
  wait_for_multiplies<0>();
#pragma unroll
  for (float& sum : sums) pin_register(sum);
}

KERNEL(THREADS, RESIDENT_BLOCKS) run(const Arguments given, TENSOR_MAP_PARAMETER map) {
  const Pointers p(given);
  if (is_past_the_end(p)) return;
  open_inbox();
  const Tile tile(p);
  const Ring ring;
  const int group = warpgroup_index(), layer = group / GROUPS_ACROSS, lane = threadIdx.x % 32;
  const int warp_column = group % GROUPS_ACROSS * 64 + threadIdx.x / 32 % 4 * 16;
  const bool is_producer = same_in_warp(threadIdx.x / 32) == 0;
  if (is_producer && elect_one_lane()) {
    prefetch_tensor_map(map);
    ring.create_signals(0);
    publish_signals();
#pragma unroll
    for (int step = 0; step < STAGES; ++step) {
      expect_bytes(ring.filled(step), RIGHT_SLAB_BYTES);
      copy_weights(p, tile, step, ring.start + step * RIGHT_SLAB_BYTES, ring.filled(step));
    }
  }
  sync_block();
  if (OVERLAP == 3) let_next_kernel_start();
  HeldSlab held[HELD_SLABS];
  take_weights(held, ring, layer, warp_column);
  sync_block();

  if (is_producer && elect_one_lane())
#pragma unroll
    for (int step = 0; step < STAGES; ++step) expect_bytes(ring.filled(step), LEFT_SLAB_BYTES);
  begin_dependent_work();
  if (is_producer && elect_one_lane())
#pragma unroll
    for (int step = 0; step < STAGES; ++step)
      copy_inputs(p, map, tile, step, ring.start + step * LEFT_SLAB_BYTES, ring.filled(step));
  sync_warp();

  // The epilogue's inputs take the registers of the first slabs.
  TileResults results(p, tile);
  Sums sums = {};
  SlabMoments moments;
  multiply<0, SLABS_BEFORE_FETCH>(sums, moments, held, ring, layer);
  finish_multiplies(sums);
  results.fetch_epilogue_inputs();
  multiply<SLABS_BEFORE_FETCH, HELD_SLABS>(sums, moments, held, ring, layer);
  moments.share(results, layer);
  finish_multiplies(sums);

  results.begin();
  moments.put(results, layer);
  const bool is_swapped = lane >= 16;
#pragma unroll
  for (int j = 0; j < BLOCK_ROWS / 8; ++j)
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float upper = sums[4 * j + i], lower = sums[4 * j + 2 + i];
      results.put(layer, j * 8 + lane % 4 * 2 + i, warp_column + lane / 4 * 2,
                  is_swapped ? lower : upper, is_swapped ? upper : lower);
    }
  results.finish();
}
