// Fused attention for Hopper, in 16 bits. The copy engine fills a ring with tiles of keys and
// values; each warpgroup takes 64 queries through all of them, and keeps its weights in registers.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "running_softmax.cuh"
#include "visible_keys.cuh"
#include "head_copies.cuh"

static_assert(THREADS == 2 * BLOCK_QUERIES && BLOCK_KEYS % 32 == 0 && STAGES > 1);

constexpr int SLAB_BYTES = BLOCK_KEYS * LINE_BYTES;
constexpr int MOST_TILES = CEIL_DIV(MOST_KEYS, BLOCK_KEYS), SLOTS = LESSER(STAGES, MOST_TILES);
constexpr int KEYS_OFFSET = HEAD_SLABS * QUERY_SLAB_BYTES;
constexpr int VALUES_OFFSET = KEYS_OFFSET + SLOTS * HEAD_SLABS * SLAB_BYTES;
constexpr int SIGNALS_OFFSET = VALUES_OFFSET + SLOTS * VALUE_SLABS * SLAB_BYTES;
static_assert(SIGNALS_OFFSET + 16 * STAGES + 8 == MASK_OFFSET);

// A lane's share of a tile: element i belongs to its row i / 2 % 2.
typedef float Products[BLOCK_KEYS / 2];
typedef unsigned Weights[BLOCK_KEYS / 4];

// Step i brings the keys of tile i and the values of tile i - 1, which are multiplied together.
// The first warp starts the copies between its own products. A warp of their own would take a
// quarter of the registers from one of the SM's schedulers, and so from all warpgroups.
class Ring {
  const Pointers& p;
  const TensorMap &key_map, &value_map;
  const Index head;
  const SharedAddress start = ring_address();
  const bool is_producer = same_in_warp(threadIdx.x / 32) == 0;

  DEVICE SharedAddress filled(unsigned step) const {
    return start + SIGNALS_OFFSET + step % STAGES * 8;
  }
  DEVICE SharedAddress drained(unsigned step) const { return filled(step) + STAGES * 8; }
  DEVICE SharedAddress queries_filled() const { return start + SIGNALS_OFFSET + STAGES * 16; }
  static DEVICE int keys_offset(unsigned tile) {
    return KEYS_OFFSET + tile % STAGES * HEAD_SLABS * SLAB_BYTES;
  }
  static DEVICE int values_offset(unsigned tile) {
    return VALUES_OFFSET + tile % STAGES * VALUE_SLABS * SLAB_BYTES;
  }

  DEVICE void copy_step(int step) const {
    const bool has_keys = step < tiles, has_values = step > 0;
    expect_bytes(filled(step), (has_keys * HEAD_SLABS + has_values * VALUE_SLABS) * SLAB_BYTES);
    if (has_keys)
      copy_slabs<HEAD_SLABS, SLAB_BYTES, KEY_PITCH>(start + keys_offset(step), key_map,
                                                    KEY_HEAD_OFFSET, key_of(step), filled(step));
    if (has_values)
      copy_slabs<VALUE_SLABS, SLAB_BYTES, VALUE_PITCH>(start + values_offset(step - 1), value_map,
                                                       VALUE_HEAD_OFFSET, key_of(step - 1),
                                                       filled(step));
  }

 public:
  int first_key, tiles;

  DEVICE Ring(const Pointers& p, const TensorMap& key_map, const TensorMap& value_map, Index head)
      : p(p), key_map(key_map), value_map(value_map), head(head) {
    if (is_producer && elect_one_lane()) {
      prefetch_tensor_map(key_map);
      prefetch_tensor_map(value_map);
      create_signal(queries_filled(), 1);
#pragma unroll
      for (int stage = 0; stage < STAGES; ++stage) {
        create_signal(filled(stage), 1);
        create_signal(drained(stage), THREADS / 32);
      }
      publish_signals();
    }
    sync_block();
  }

  DEVICE int key_of(int tile) const { return first_key + tile * BLOCK_KEYS; }
  DEVICE ChunkAddress queries() const {
    return chunk_address(start) + warpgroup_index() * (64 * LINE_BYTES / 16);
  }
  DEVICE ChunkAddress keys(int tile) const { return chunk_address(start) + keys_offset(tile) / 16; }
  DEVICE ChunkAddress values(int tile) const {
    return chunk_address(start) + values_offset(tile) / 16;
  }

  DEVICE void copy_queries(const TensorMap& map, int first_query) const {
    if (is_producer && elect_one_lane()) {
      expect_bytes(queries_filled(), HEAD_SLABS * QUERY_SLAB_BYTES);
      copy_slabs<HEAD_SLABS, QUERY_SLAB_BYTES, QUERY_PITCH>(start, map, QUERY_HEAD_OFFSET,
                                                            first_query, queries_filled());
    }
    sync_warp();
  }

  DEVICE void fill(int first, int end) {
    first_key = first, tiles = same_in_warp(CEIL_DIV(end - first, BLOCK_KEYS));
    if (is_producer && elect_one_lane())
#pragma unroll
      for (int step = 0; step < STAGES; ++step)
        if (step <= tiles) copy_step(step);
    sync_warp();
  }

  // Fills the stage of the step before this one again.
  DEVICE void refill(unsigned step) const {
    if (MOST_TILES < STAGES || !is_producer || step == 0 || step - 1 + STAGES > tiles) return;
    wait_for_signal(drained(step - 1), (step - 1) / STAGES % 2);
    if (elect_one_lane()) copy_step(step - 1 + STAGES);
    sync_warp();
  }

  DEVICE void wait_for_queries() const { wait_for_signal(queries_filled(), 0); }
  DEVICE void wait(unsigned step) const { wait_for_signal(filled(step), step / STAGES % 2); }
  DEVICE void release(int step) const {
    if (MOST_TILES >= STAGES && elect_one_lane()) send_signal(drained(step));
    sync_warp();
  }

  DEVICE void clear_values_past_the_end() const {
    const int lines = int(KEYS) - key_of(tiles - 1);
    if (lines >= BLOCK_KEYS) return;
    clear_values<SLAB_BYTES>(shared_memory() + values_offset(tiles - 1), lines, BLOCK_KEYS);
    publish_stores();
    sync_block();
  }
};

// A lane's share of its two queries' results.
class Rows {
  const Pointers& p;
  const Ring& ring;
  const VisibleKeys& visible;
  const Index head;
  const int warp_query, lane = threadIdx.x % 32;
  const ChunkAddress queries = ring.queries();
  float sums[VALUE_SLABS][32] = {}, totals[2] = {}, decays[2];
  float largest[2] = {MINUS_INFINITY, MINUS_INFINITY};

  DEVICE void start_products(Products& products, int tile) const {
    const ChunkAddress keys = ring.keys(tile);
    begin_multiplies();
    multiply_lines<Element>(products, queries, keys, false);
#pragma unroll
    for (int chunk = 2; chunk < HEAD_SIZE / 8; chunk += 2)
      multiply_lines<Element>(products, queries + chunk / 8 * (QUERY_SLAB_BYTES / 16) + chunk % 8,
                              keys + chunk / 8 * (SLAB_BYTES / 16) + chunk % 8);
    commit_multiplies();
  }

  DEVICE void start_sums(Weights& weights, int tile) {
    const ChunkAddress values = ring.values(tile);
    pin_registers(weights);
    pin_sums();
    begin_multiplies();
#pragma unroll
    for (int key = 0; key < BLOCK_KEYS; key += 16)
#pragma unroll
      for (int slab = 0; slab < VALUE_SLABS; ++slab)
        multiply_across_lines<Element>(sums[slab], weights + key / 4,
                                       values + (slab * SLAB_BYTES + key * LINE_BYTES) / 16);
    commit_multiplies();
  }

  DEVICE void pin_sums() {
#pragma unroll
    for (auto& slab : sums) pin_registers(slab);
  }

  DEVICE void finish_sums() {
    wait_for_multiplies<0>();
    pin_sums();
  }

  DEVICE void apply_scores(Products& products, int first_key) const {
#pragma unroll
    for (int i = 0; i < BLOCK_KEYS / 2; ++i) {
      const Index query = LESSER(warp_query + i / 2 % 2 * 8 + lane / 4, int(QUERIES) - 1);
      const int key = first_key + i / 4 * 8 + lane % 4 * 2 + i % 2;
      Scores scores;
      scores.load(p, head, query, LESSER(key, int(KEYS) - 1));
      const float score = scores.apply(p, head, query, LESSER(key, int(KEYS) - 1), products[i]);
      products[i] = key < int(KEYS) ? score : MINUS_INFINITY;
    }
  }

  // Turns products into weights. If ONLY_SCALED, the scale joins the exponent's one instruction.
  template <bool ONLY_SCALED>
  DEVICE void weigh(Products& products, int tile) {
    constexpr float FACTOR = (ONLY_SCALED ? SCORE_SCALE : 1.0f) * LOG2_E;
    pin_registers(products);
    if (ONLY_SCALED) visible.hide(products, warp_query, ring.key_of(tile));
    else apply_scores(products, ring.key_of(tile));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float even = largest[half], odd = MINUS_INFINITY;
#pragma unroll
      for (int i = 2 * half; i < BLOCK_KEYS / 2; i += 4)
        even = fmaxf(even, products[i]), odd = fmaxf(odd, products[i + 1]);
      float raised = fmaxf(even, odd);
      raised = fmaxf(raised, shuffle_xor(raised, 1));
      raised = fmaxf(raised, shuffle_xor(raised, 2));
      const float top = raised == MINUS_INFINITY ? 0.0f : raised, shift = -top * FACTOR;
      decays[half] = fast_exp2((largest[half] - top) * FACTOR);
      largest[half] = raised;
      totals[half] *= decays[half];
#pragma unroll
      for (int i = 0; i < BLOCK_KEYS / 4; ++i) {
        float& x = products[i / 2 * 4 + 2 * half + i % 2];
        totals[half] += x = fast_exp2(ONLY_SCALED ? fmaf(x, FACTOR, shift) : (x - top) * FACTOR);
      }
    }
    pin_registers(products);
  }

  DEVICE void prepare_sums(Weights& weights, const Products& products, bool is_first) {
#pragma unroll
    for (int i = 0; i < BLOCK_KEYS / 4; ++i)
      weights[i] = pack_halves<Element>(products[2 * i], products[2 * i + 1]);
    if (is_first) return;
#pragma unroll
    for (auto& slab : sums)
#pragma unroll
      for (int i = 0; i < 32; ++i) slab[i] *= decays[i / 2 % 2];
  }

  // Never runs. If some of wgmma's sums are not used, the compiler waits after every product.
  DEVICE void use_spare_sums() const {
#pragma unroll
    for (int i = VALUE_SIZE / 2; i < VALUE_SLABS * 32; ++i)
      reinterpret_cast<float*>(shared_memory())[i] = sums[i / 32][i % 32];
  }

 public:
  DEVICE Rows(const Pointers& p, const Ring& ring, const VisibleKeys& visible, Index head,
              int first_query)
      : p(p), ring(ring), visible(visible), head(head),
        warp_query(first_query + same_in_warp(threadIdx.x / 32) * 16) {}

  // Needs the fewest registers. Only other warpgroups keep the tensor cores busy during a softmax.
  template <bool ONLY_SCALED>
  DEVICE void attend_in_turn() {
#pragma unroll 1
    for (int tile = 0; tile < ring.tiles; ++tile) {
      Products products;
      Weights weights;
      start_products(products, tile);
      ring.refill(tile);
      wait_for_multiplies<0>();
      ring.release(tile);
      weigh<ONLY_SCALED>(products, tile);
      prepare_sums(weights, products, false);
      ring.wait(tile + 1);
      if (tile + 1 == ring.tiles) ring.clear_values_past_the_end();
      start_sums(weights, tile);
      finish_sums();
    }
  }

  // A tile's softmax runs while the tensor cores add up the values of the tile before it.
  DEVICE void attend_pipelined() {
    Products products;
    Weights weights;
    start_products(products, 0);
    wait_for_multiplies<0>();
    ring.release(0);
    weigh<true>(products, 0);
    prepare_sums(weights, products, true);
    ring.wait(1);
#pragma unroll 1
    for (int tile = 1; tile < ring.tiles; ++tile) {
      start_products(products, tile);
      start_sums(weights, tile - 1);
      ring.refill(tile);
      wait_for_multiplies<1>();
      weigh<true>(products, tile);
      ring.wait(tile + 1);  // its branch keeps the compiler from moving the next wait any earlier
      finish_sums();
      ring.release(tile);
      prepare_sums(weights, products, false);
    }
    ring.clear_values_past_the_end();
    start_sums(weights, ring.tiles - 1);
    finish_sums();
  }

  // Neighbouring lanes swap two of their sums, so that each has four columns in a row.
  DEVICE void store() {
    const bool is_odd = lane % 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = totals[half] + shuffle_xor(totals[half], 1);
      total += shuffle_xor(total, 2);
      if (total < 0.0f) use_spare_sums();
      const float factor = normaliser(total);
      const int query = warp_query + half * 8 + lane / 4;
#pragma unroll
      for (int first = 0; first < VALUE_SIZE; first += 16) {
        const float* own = sums[first / 64] + first % 64 / 2 + 2 * half;
        float results[4];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float left = own[i] * factor, right = own[4 + i] * factor;
          const float swapped = shuffle_xor(is_odd ? left : right, 1);
          results[i] = is_odd ? swapped : left;
          results[2 + i] = is_odd ? right : swapped;
        }
        if (query >= int(QUERIES)) continue;
        const Index row = head * QUERIES + query, column = first + is_odd * 8 + lane % 4 / 2 * 4;
        Epilogue epilogue;
        epilogue.load(p, row, column);
        epilogue.store(p, row, column, results);
      }
    }
  }
};

KERNEL(THREADS, RESIDENT_BLOCKS)
run(const Arguments given, TENSOR_MAP_PARAMETER query_map, TENSOR_MAP_PARAMETER key_map,
    TENSOR_MAP_PARAMETER value_map) {
  const Pointers p(given);
  const QueryBlock block(p, blockIdx.x, BLOCK_QUERIES);
  if (block.is_past_the_end) return;
  if (threadIdx.x == 32) prefetch_tensor_map(query_map);
  Ring ring(p, key_map, value_map, block.head);
  begin_dependent_work();
  ring.copy_queries(query_map, block.first_query);
  if (MOST_TILES == 1) ring.fill(0, KEYS);
  const VisibleKeys visible(p, block.head, block.first_query, BLOCK_QUERIES);
  if (MOST_TILES > 1) ring.fill(visible.first, visible.end);

  Rows rows(p, ring, visible, block.head, block.first_query);
  ring.wait_for_queries();
  ring.wait(0);
  if (SCORE_SCALE == 0.0f || !visible.is_regular) rows.attend_in_turn<false>();
  else if (PIPELINED) rows.attend_pipelined();
  else rows.attend_in_turn<true>();
  begin_storing();
  rows.store();
}
