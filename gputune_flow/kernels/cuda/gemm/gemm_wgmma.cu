// Implicit-GEMM conv and matmul for Hopper, with constant weights. One warp has the copy engine
// fill a ring of slabs; each warpgroup multiplies 64 rows of the tile with wgmma.
#include "constants.h"
#include "packs.cuh"
#include "hopper.cuh"
#include "operands.h"
#include "gemm_ring.cuh"
#include "gemm_ring_moments.cuh"

constexpr int GROUPS_DOWN = CEIL_DIV(BLOCK_ROWS, 64), GROUP_COLUMNS = BLOCK_COLUMNS / WARPS_ACROSS;
constexpr bool REFILLS = PART_SLABS > STAGES;
static_assert(THREADS == 128 * (GROUPS_DOWN * WARPS_ACROSS + HELPERS), "whole warpgroups only");
static_assert(STAGES > 1 || !REFILLS, "a stage is released one step late");

#if DIRECT_RUN
#include "gemm_lane_results.cuh"
#endif

DEVICE int steps_of(const Tile& tile) {
  return ALL_SLABS % SPLIT ? LESSER(PART_SLABS, ALL_SLABS - tile.part * PART_SLABS) : PART_SLABS;
}

// Loops over the stages are unrolled, so that the ring's addresses are constant offsets.
DEVICE void fill(const Pointers& p, const TensorMap& map, const Tile& tile, const Ring& ring) {
  const int steps = steps_of(tile);
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage)
    if (stage < steps) copy_right(p, tile, ring, stage, stage);
  begin_dependent_work();
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage)
    if (stage < steps) copy_left(p, map, tile, ring, stage, stage);
}

DEVICE void refill(const Pointers& p, const TensorMap& map, const Tile& tile, const Ring& ring) {
  const int steps = steps_of(tile);
#pragma unroll 1
  for (int first = STAGES, lap = 0; first < steps; first += STAGES, lap ^= 1)
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      if (first + stage >= steps) break;
      wait_for_signal(ring.drained(stage), lap);
      copy_right(p, tile, ring, first + stage, stage);
      copy_left(p, map, tile, ring, first + stage, stage);
    }
}

// Calls `use` with each filled stage in turn, and releases it once `use` has had the next.
template <typename Use>
DEVICE void go_round(const Tile& tile, const Ring& ring, Use use) {
  const int steps = steps_of(tile);
#pragma unroll 1
  for (int first = 0, lap = 0; first < (REFILLS ? steps : 1); first += STAGES, lap ^= 1)
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      if (first + stage >= steps) break;
      wait_for_signal(ring.filled(stage), lap);
      use(stage);
      if (!REFILLS) continue;
      if (HAS_MOMENTS) sync_warp();  // one lane answers for the reads of all
      if (first + stage > 0 && threadIdx.x % 32 == 0)
        send_signal(ring.drained((stage + STAGES - 1) % STAGES));
    }
}

// A warpgroup's part of the tile.
struct GroupSums {
  const int first_row, first_column;
  Result sums[GROUP_COLUMNS / 2] = {};

  DEVICE explicit GroupSums(int group)
      : first_row(group % GROUPS_DOWN * 64),
        first_column(group / GROUPS_DOWN % WARPS_ACROSS * GROUP_COLUMNS) {}

  DEVICE int lane_row() const {
    return first_row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
  }

  // `meanwhile` gets each stage while the tensor cores work on it.
  template <typename Meanwhile>
  DEVICE void multiply(const Tile& tile, const Ring& ring, Meanwhile meanwhile) {
    // Rows past the tile's end are whatever follows it in memory; their sums are dropped.
    ChunkAddress left = chunk_address(ring.start) + first_row * LINE_CHUNKS;
    ChunkAddress right = chunk_address(ring.start) + (BLOCK_ROWS + first_column) * LINE_CHUNKS;
    go_round(tile, ring, [&](int stage) {
      // Or the compiler would keep every stage's descriptors, and run out of uniform registers.
      pin_register(left), pin_register(right);
      begin_multiplies();
#pragma unroll
      for (int chunk = 0; chunk < USED_CHUNKS; chunk += 2) {
        const int offset = stage * SLAB_BYTES / 16 + chunk;
        multiply_lines<Element>(sums, left + offset, right + offset);
      }
      commit_multiplies();
      meanwhile(stage);
      if (REFILLS) wait_for_multiplies<1>();
    });
  }

  DEVICE void wait() {
    wait_for_multiplies<0>();
#pragma unroll
    for (Result& sum : sums) pin_register(sum);
  }

  DEVICE void put(TileResults& results) const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int j = 0; j < GROUP_COLUMNS / 8; ++j)
        results.put(0, lane_row() + half * 8, first_column + j * 8 + threadIdx.x % 4 * 2,
                    sums[4 * j + 2 * half], sums[4 * j + 2 * half + 1]);
  }
};

DEVICE void consume(const Pointers& p, const Tile& tile, const Ring& ring, int group) {
  prefetch_weights(p, tile, STAGES, threadIdx.x);
  GroupSums own(group);
#if DIRECT_RUN
  LaneResults results(p, tile, own.lane_row(), own.first_column);
#else
  TileResults results(p, tile);
#endif
  begin_dependent_work();
  results.fetch_epilogue_inputs();
#if DIRECT_RUN
  own.multiply(tile, ring, [](int) {});
  own.wait();
  results.store(own.sums);
#else
  SlabMoments moments;
  const auto add_slab = [&](int stage) { moments.add_slab(shared_memory() + stage * SLAB_BYTES); };
  const bool is_helper = HELPERS && group >= GROUPS_DOWN * WARPS_ACROSS;
  if (is_helper) {
    go_round(tile, ring, add_slab);
    moments.share(results);
  } else {
    own.multiply(tile, ring, [&](int stage) { if (!HELPERS) add_slab(stage); });
    if (!HELPERS) moments.share(results);
    own.wait();
  }
  results.begin();
  if (is_helper || !HELPERS) moments.put(results);
  if (!is_helper) own.put(results);
  results.finish();
#endif
}

KERNEL(THREADS + 32, RESIDENT_BLOCKS) INBOX_CLUSTER
run(const Arguments given, TENSOR_MAP_PARAMETER map) {
  const Pointers p(given);
  if (is_past_the_end(p) || held_a_place(TILES * SPLIT)) return;
  open_inbox();
  const Tile tile(p);
  const Ring ring;
  const int group = warpgroup_index();
  const bool is_producer = group == THREADS / 128;
  if (is_producer && elect_one_lane()) {
    prefetch_tensor_map(map);
    ring.create_signals(REFILLS ? THREADS / 32 : 0);
    publish_signals();
  }
  sync_block();
  if (is_producer) {
    if (elect_one_lane()) fill(p, map, tile, ring);
    sync_warp();
    wait_for_inboxes();  // under racecheck, no warp gets past this before all have come to it
    if (REFILLS && elect_one_lane()) refill(p, map, tile, ring);
    begin_storing();
    sit_out_inbox();
  } else {
    consume(p, tile, ring, group);
  }
}
