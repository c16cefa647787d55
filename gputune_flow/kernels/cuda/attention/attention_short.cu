// Attention over so few keys that a block holds them all, where only latency counts. Both products
// are transposed: the keys are wgmma's 64 rows, so a block may take as few as 8 queries. All warps
// share out one softmax, and its weights meet in shared memory, so no partial results need merging.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "running_softmax.cuh"
#include "head_copies.cuh"

constexpr int GROUPS = THREADS / 128, TILES = GROUPS * BANDS, TILE_BYTES = 64 * LINE_BYTES;
constexpr int USED_KEYS = CEIL_DIV(MOST_KEYS, 16) * 16, SLAB_BYTES = TILES * TILE_BYTES;
constexpr int KEYS_OFFSET = HEAD_SLABS * QUERY_SLAB_BYTES;
constexpr int WEIGHTS_OFFSET = KEYS_OFFSET;  // for each tile of keys, a line for each query
constexpr int VALUES_OFFSET = KEYS_OFFSET + HEAD_SLABS * SLAB_BYTES;
constexpr int LARGEST_OFFSET = VALUES_OFFSET + VALUE_SLABS * SLAB_BYTES;
constexpr int SIGNALS_OFFSET = LARGEST_OFFSET + 2 * 32 * sizeof(int);
constexpr int OWN_QUERIES = BLOCK_QUERIES / 4;  // of a lane
static_assert(BLOCK_QUERIES <= 32, "each lane of a warp ends up with one query's largest score");

// A lane's share of 64 rows by the block's queries.
typedef float Products[2 * OWN_QUERIES];
DEVICE int row_of(int i) { return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + (i & 2) * 4; }
DEVICE int own_query(int i) { return i / 4 * 2 + i % 2; }
DEVICE int in_block(int own) { return own / 2 * 8 + threadIdx.x % 4 * 2 + own % 2; }
DEVICE int lane_query() { return in_block(threadIdx.x % 32 / 4); }

// If so, the last block steps back to be full too, and no store needs a branch.
DEVICE bool is_whole(const Pointers& p) { return !SIZES_VARY && QUERIES >= BLOCK_QUERIES; }

// The bits of a float as an integer that compares like it, and back.
DEVICE int ordered(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
DEVICE int* largest_scores() { return reinterpret_cast<int*>(shared_memory() + LARGEST_OFFSET); }
// As integers, so that the order in which the warps add makes no difference.
DEVICE int* totals() { return largest_scores() + 32; }
constexpr float TOTAL_UNITS = (1 << 30) / 512;
static_assert(MOST_KEYS <= 512, "each key may have a weight of 1");

struct Copies {
  const SharedAddress start = ring_address();

  DEVICE SharedAddress keys_filled(int group) const { return start + SIGNALS_OFFSET + 8 * group; }
  DEVICE SharedAddress values_filled() const { return keys_filled(GROUPS); }
  DEVICE SharedAddress queries_filled() const { return keys_filled(GROUPS + 1); }
  DEVICE ChunkAddress chunk(int offset) const { return chunk_address(start) + offset / 16; }

  DEVICE void create_signals() const {
#pragma unroll
    for (int group = 0; group < GROUPS + 2; ++group) create_signal(keys_filled(group), 1);
    publish_signals();
#pragma unroll
    for (int group = 0; group < GROUPS; ++group)
      expect_bytes(keys_filled(group), BANDS * HEAD_SLABS * TILE_BYTES);
    expect_bytes(values_filled(), VALUE_SLABS * SLAB_BYTES);
    expect_bytes(queries_filled(), HEAD_SLABS * QUERY_SLAB_BYTES);
  }

  DEVICE void begin(const Pointers& p, const QueryBlock& block, const TensorMap& query_map,
                    const TensorMap& key_map, const TensorMap& value_map) const {
    const Index head = block.head;
    copy_slabs<HEAD_SLABS, QUERY_SLAB_BYTES, QUERY_PITCH>(start, query_map, QUERY_HEAD_OFFSET,
                                                          block.first_query, queries_filled());
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
      copy_slabs<HEAD_SLABS, SLAB_BYTES, KEY_PITCH>(start + KEYS_OFFSET + tile * TILE_BYTES,
                                                    key_map, KEY_HEAD_OFFSET, 64 * tile,
                                                    keys_filled(tile / BANDS));
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
      copy_slabs<VALUE_SLABS, SLAB_BYTES, VALUE_PITCH>(start + VALUES_OFFSET + tile * TILE_BYTES,
                                                       value_map, VALUE_HEAD_OFFSET, 64 * tile,
                                                       values_filled());
  }
};

// A warpgroup's keys, from their products to their weights.
class KeyScores {
  const Pointers& p;
  const QueryBlock& block;
  const int group = warpgroup_index();
  // If so, the scale joins the exponent's one instruction. The compiler knows the answer.
  const bool is_only_scaled = SCORE_SCALE > 0.0f && !MASK_READS_INPUTS && !HAS_BAND &&
                              KeyBias().apply(p, block.head, 0, 0, 0.0f) == 0.0f;
  unsigned first_weight;  // its place in shared memory
  Products scores[BANDS] = {};

  DEVICE int key_of(int band, int i) const { return (group * BANDS + band) * 64 + row_of(i); }
  DEVICE Index query_to_read(int i) const {
    return LESSER(block.first_query + in_block(own_query(i)), QUERIES - 1);
  }
  DEVICE Index key_to_read(int band, int i) const { return LESSER(key_of(band, i), KEYS - 1); }

  // Over the warp's keys, for `lane_query`. Eight lanes have the same queries, and at each exchange
  // a lane gives away half of those that it has left.
  template <typename Combine>
  DEVICE float of_warp(Combine combine) const {
    float found[8] = {};
#pragma unroll
    for (int band = 0; band < BANDS; ++band)
#pragma unroll
      for (int i = 0; i < 2 * OWN_QUERIES; ++i) {
        float& own = found[own_query(i)];
        own = band == 0 && i % 4 < 2 ? scores[band][i] : combine(own, scores[band][i]);
      }
#pragma unroll
    for (int kept = 4; kept > 0; kept /= 2)
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        // A query that the block lacks may get anything.
        const float lower = found[i], upper = kept + i < OWN_QUERIES ? found[kept + i] : lower;
        const bool keeps_upper = threadIdx.x & 4 * kept;
        found[i] = combine(keeps_upper ? upper : lower,
                           shuffle_xor(keeps_upper ? lower : upper, 4 * kept));
      }
    return found[0];
  }

 public:
  DEVICE KeyScores(const Pointers& p, const QueryBlock& block) : p(p), block(block) {
    const int line = threadIdx.x % 8, chunk = threadIdx.x / 32 % 4 * 2 + threadIdx.x / 8 % 2;
    first_weight = worked_out(WEIGHTS_OFFSET + group * BANDS * QUERY_SLAB_BYTES +
                              line * LINE_BYTES + (chunk ^ line) * 16);
  }

  DEVICE void work_out(const Copies& copies) {
    Scores inputs[BANDS][2 * OWN_QUERIES];
#pragma unroll
    for (int band = 0; band < BANDS; ++band)
#pragma unroll
      for (int i = 0; i < 2 * OWN_QUERIES; ++i)
        inputs[band][i].load(p, block.head, query_to_read(i), key_to_read(band, i));
    const ChunkAddress keys = copies.chunk(KEYS_OFFSET + group * BANDS * TILE_BYTES);
    wait_for_signal(copies.queries_filled(), 0);
    wait_for_signal(copies.keys_filled(group), 0);
    begin_multiplies();
#pragma unroll
    for (int chunk = 0; chunk < HEAD_SIZE / 8; chunk += 2)
#pragma unroll
      for (int band = 0; band < BANDS; ++band)
        multiply_lines<Element>(
            scores[band], keys + (chunk / 8 * SLAB_BYTES + band * TILE_BYTES) / 16 + chunk % 8,
            copies.chunk(chunk / 8 * QUERY_SLAB_BYTES) + chunk % 8);
    commit_multiplies();
    wait_for_multiplies<0>();
#pragma unroll
    for (int band = 0; band < BANDS; ++band)
#pragma unroll
      for (int i = 0; i < 2 * OWN_QUERIES; ++i) {
        float& score = scores[band][i];
        pin_register(score);
        const Index query = query_to_read(i), key = key_to_read(band, i);
        if (!is_only_scaled) score = inputs[band][i].apply(p, block.head, query, key, score);
        if (key_of(band, i) >= int(KEYS)) score = MINUS_INFINITY;
      }
  }

  DEVICE void raise_largest() const {
    const float largest = of_warp([](float x, float y) { return fmaxf(x, y); });
    raise_in_block(largest_scores() + lane_query(), ordered(bits_of(largest)));
  }

  DEVICE void add_to_totals() const {
    const float total = of_warp([](float x, float y) { return x + y; });
    add_in_block(totals() + lane_query(), total * TOTAL_UNITS + 0.5f);
  }

  DEVICE void put_weights() {
#pragma unroll
    for (int own = 0; own < OWN_QUERIES; ++own) {
      const float largest = float_from_bits(ordered(largest_scores()[in_block(own)]));
#pragma unroll
      for (Products& band : scores)
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float& x = band[own / 2 * 4 + 2 * half + own % 2];
          constexpr float FACTOR = SCORE_SCALE * LOG2_E;
          x = fast_exp2(is_only_scaled ? fmaf(x, FACTOR, -largest * FACTOR)
                                       : (x - largest) * LOG2_E);
        }
    }
#pragma unroll
    for (int band = 0; band < BANDS; ++band)
#pragma unroll
      for (int line = 0; line < BLOCK_QUERIES; line += 8) {
        const float* const x = scores[band] + line / 2;
        store_matrices_transposed(
            shared_memory() + first_weight + band * QUERY_SLAB_BYTES + line * LINE_BYTES,
            pack_halves<Element>(x[0], x[1]), pack_halves<Element>(x[2], x[3]));
      }
  }
};

// For 64 columns of the result.
DEVICE void sum_values(const Pointers& p, const QueryBlock& block, const Copies& copies, int slab) {
  Products sums = {};
  int own_totals[OWN_QUERIES];
#pragma unroll
  for (int own = 0; own < OWN_QUERIES; ++own) own_totals[own] = totals()[in_block(own)];
  const ChunkAddress values = copies.chunk(VALUES_OFFSET + slab * SLAB_BYTES);
  begin_multiplies();
#pragma unroll
  for (int key = 0; key < USED_KEYS; key += 16)
    multiply_transposed_lines<Element>(
        sums, values + key * LINE_BYTES / 16,
        copies.chunk(WEIGHTS_OFFSET + key / 64 * QUERY_SLAB_BYTES) + key % 64 / 8);
  commit_multiplies();
  float factors[OWN_QUERIES];
#pragma unroll
  for (int own = 0; own < OWN_QUERIES; ++own) {
    factors[own] = normaliser(own_totals[own] / TOTAL_UNITS);
    pin_register(factors[own]);
  }
  wait_for_multiplies<0>();
  pin_registers(sums);
#pragma unroll
  for (int i = 0; i < 2 * OWN_QUERIES; ++i) {
    const Index query = block.first_query + in_block(own_query(i)), column = slab * 64 + row_of(i);
    if ((!is_whole(p) && query >= QUERIES) || (VALUE_SIZE % 64 && column >= VALUE_SIZE)) continue;
    const float result = sums[i] * factors[own_query(i)];
    Epilogue epilogue;
    epilogue.load(p, block.head * QUERIES + query, column);
    epilogue.store(p, block.head * QUERIES + query, column, &result);
  }
}

KERNEL(THREADS)
run(const Arguments given, TENSOR_MAP_PARAMETER query_map, TENSOR_MAP_PARAMETER key_map,
    TENSOR_MAP_PARAMETER value_map) {
  const Pointers p(given);
  QueryBlock block(p, blockIdx.x, BLOCK_QUERIES);
  if (block.is_past_the_end || held_a_place(HEADS * CEIL_DIV(QUERIES, BLOCK_QUERIES))) return;
  if (is_whole(p)) block.first_query = LESSER(block.first_query, QUERIES - BLOCK_QUERIES);
  const Copies copies;
  const int group = warpgroup_index();
  const bool is_producer = same_in_warp(threadIdx.x / 32) == THREADS / 32 - 1;
  if (is_producer && elect_one_lane()) {
    prefetch_tensor_map(query_map), prefetch_tensor_map(key_map), prefetch_tensor_map(value_map);
    copies.create_signals();
  }
  // Finite, so that where every score is minus infinity, every weight is 0 rather than NaN.
  const int least = ordered(bits_of(MINUS_INFINITY) - 1);
  if (threadIdx.x < 32) largest_scores()[threadIdx.x] = least, totals()[threadIdx.x] = 0;
  KeyScores scores(p, block);
  sync_block();
  begin_dependent_work();
  if (is_producer && elect_one_lane()) copies.begin(p, block, query_map, key_map, value_map);
  sync_warp();

  scores.work_out(copies);
  scores.raise_largest();
  sync_block();
  scores.put_weights();
  scores.add_to_totals();
  wait_for_signal(copies.values_filled(), 0);
  clear_values<SLAB_BYTES>(shared_memory() + VALUES_OFFSET, KEYS, USED_KEYS);
  publish_stores();
  begin_storing();
  sync_block();
#pragma unroll
  for (int slab = 0; slab < VALUE_SLABS; ++slab)
    if (slab % GROUPS == group) sum_values(p, block, copies, slab);
}
