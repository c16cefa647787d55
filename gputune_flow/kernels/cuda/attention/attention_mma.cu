// Fused attention on mma.sync, in 16 bits or tf32. A warp takes 16 queries and WARP_KEYS keys of
// each step. When there are few queries, splitting the keys among warps and among SPLIT blocks keeps
// the GPU busy. The blocks meet in their cluster, or else in scratch and a second launch.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "running_softmax.cuh"
#include "visible_keys.cuh"
#include "inbox.cuh"

typedef ELEMENT_TYPE Element;

constexpr bool IS_16_BITS = sizeof(Element) == 2;
constexpr int CHUNK = 16 / sizeof(Element);
constexpr int BLOCK_QUERIES = 16 * QUERY_WARPS, BLOCK_KEYS = WARP_KEYS * KEY_WARPS;
constexpr int KEY_TILES = WARP_KEYS / 8;
constexpr int PADDED_HEAD = CEIL_DIV(HEAD_SIZE, 16) * 16;
constexpr int PADDED_VALUE = CEIL_DIV(VALUE_SIZE, 16) * 16;
// One more chunk to a line spreads the lines over the banks.
constexpr int HEAD_PITCH = PADDED_HEAD + CHUNK, VALUE_PITCH = PADDED_VALUE + CHUNK;
constexpr int STAGE_ELEMENTS = BLOCK_KEYS * (HEAD_PITCH + VALUE_PITCH);
// A partial row holds its sums, then its largest score and its total weight.
constexpr int PARTIAL_PITCH = PADDED_VALUE + 8;
// The SPLIT blocks finish the queries in turn, each from the partial rows of all warps.
constexpr int OWNED_QUERIES = BLOCK_QUERIES / SPLIT, LAYERS = SPLIT * KEY_WARPS;
constexpr int PARTIAL_FLOATS = LAYERS * OWNED_QUERIES * PARTIAL_PITCH;

// For a chunk that is not aligned, or has fewer than CHUNK elements `left`.
DEVICE void gather_chunk(Element* to, const Element* from, int left) {
  Pack<Element, CHUNK> chunk = {};
#pragma unroll
  for (int first = 0; first < CHUNK; first += ALIGNMENT) {
    if (first >= left) break;
    const auto piece = load_pack<ALIGNMENT>(from + first);
#pragma unroll
    for (int i = 0; i < ALIGNMENT; ++i) chunk.lanes[first + i] = piece.lanes[i];
  }
  store_pack<CHUNK>(to, chunk);
}

// Starts copying LINES lines of SIZE elements; the padding and lines past `count` become zeros.
template <int LINES, int SIZE, int PITCH>
DEVICE void copy_lines(Element* to, const Element* from, Index stride, Index first, Index count) {
  // A thread keeps its column, so that its addresses differ by constants.
  constexpr int ACROSS = LESSER(PITCH / CHUNK - 1, THREADS), DOWN = THREADS / ACROSS;
  const int own_line = threadIdx.x / ACROSS, own_start = threadIdx.x % ACROSS * CHUNK;
  if (THREADS % ACROSS && own_line >= DOWN) return;
  to += own_line * PITCH + own_start;
  from += (first + own_line) * stride + own_start;
#pragma unroll
  for (int line = 0; line < LINES; line += DOWN)
#pragma unroll
    for (int start = 0; start < PITCH - CHUNK; start += ACROSS * CHUNK) {
      if (line + DOWN > LINES && line + own_line >= LINES) continue;
      if (start > 0 && start + own_start >= PITCH - CHUNK) continue;
      const int left = first + own_line + line < count ? SIZE - start - own_start : 0;
      const Element* const chunk = from + line * int64(stride) + start;
      if constexpr (ALIGNMENT == CHUNK) copy_async(to + line * PITCH + start, chunk, left > 0);
      else gather_chunk(to + line * PITCH + start, chunk, left);
    }
}

DEVICE void load_fragment(unsigned (&fragment)[4], const Element* line) {
  load_matrices(fragment, line);
#pragma unroll
  for (unsigned& bits : fragment)
    bits = IS_16_BITS ? bits : round_to_tf32(float_from_bits(bits));
}

DEVICE void multiply_keys(float (&products)[KEY_TILES][4], const Element* queries,
                          const Element* keys, int lane) {
#pragma unroll
  for (int d = 0; d < PADDED_HEAD; d += 2 * CHUNK) {
    unsigned a[4], b[4];
    load_fragment(a, queries + lane % 16 * HEAD_PITCH + d + lane / 16 * CHUNK);
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; tile += 2) {
      const int key = tile * 8 + lane / 16 * 8 + lane % 8;
      load_fragment(b, keys + key * HEAD_PITCH + d + lane / 8 % 2 * CHUNK);
      multiply_tile<Element>(products[tile], a, b[0], b[1]);
      multiply_tile<Element>(products[tile + 1], a, b[2], b[3]);
    }
  }
}

template <typename Half>
DEVICE void multiply_values(float (&sums)[PADDED_VALUE / 8][4], const float (&w)[KEY_TILES][4],
                            const Half* values, int lane) {
#pragma unroll
  for (int tile = 0; tile < KEY_TILES; tile += 2) {
    unsigned a[4], b[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      a[i] = pack_halves<Half>(w[tile + i / 2][i % 2 * 2], w[tile + i / 2][i % 2 * 2 + 1]);
#pragma unroll
    for (int j = 0; j < PADDED_VALUE / 8; j += 2) {
      const int key = tile * 8 + lane % 16;
      load_matrices_transposed(b, values + key * VALUE_PITCH + (j + lane / 16) * 8);
      multiply_tile<Half>(sums[j], a, b[0], b[1]);
      multiply_tile<Half>(sums[j + 1], a, b[2], b[3]);
    }
  }
}

// A lane holds the weights of keys 2t and 2t + 1, where the instruction expects t and t + 4.
// Reading the values in that same order needs no shuffle.
DEVICE void multiply_values(float (&sums)[PADDED_VALUE / 8][4], const float (&w)[KEY_TILES][4],
                            const float* values, int lane) {
#pragma unroll
  for (int tile = 0; tile < KEY_TILES; ++tile) {
    const unsigned a[4] = {round_to_tf32(w[tile][0]), round_to_tf32(w[tile][2]),
                           round_to_tf32(w[tile][1]), round_to_tf32(w[tile][3])};
    const float* line = values + (tile * 8 + lane % 4 * 2) * VALUE_PITCH + lane / 4;
#pragma unroll
    for (int j = 0; j < PADDED_VALUE / 8; ++j)
      multiply_tile<float>(sums[j], a, round_to_tf32(line[j * 8]),
                           round_to_tf32(line[j * 8 + VALUE_PITCH]));
  }
}

DEVICE void wait_for_partials(const Pointers& p, Index first_owned) {
#if CLUSTERED
  const int queries = CEIL_DIV(ramp(int(QUERIES) - int(first_owned)), SPLIT);
  wait_for_floats(LESSER(queries, OWNED_QUERIES) * LAYERS * (PADDED_VALUE + 2));
#else
  sync_block();
#endif
}

DEVICE float* partials_of(const Pointers& p, Index block) {
#if USES_SCRATCH
  return p.scratch + block * PARTIAL_FLOATS;
#else
  return reinterpret_cast<float*>(shared_memory() + PARTIALS_OFFSET);
#endif
}

DEVICE void put_partial(const Pointers& p, int layer, int row, int column, float x, float y) {
  float* const to = partials_of(p, blockIdx.x / SPLIT * SPLIT + row % SPLIT) +
                    (layer * OWNED_QUERIES + row / SPLIT) * PARTIAL_PITCH + column;
#if CLUSTERED
  send_pair(row % SPLIT, to, x, y);
#else
  store_pack<2>(to, Pack<float, 2>{{x, y}});
#endif
}

// Merges what the warps found for each query, and runs the epilogue.
DEVICE void store_results(const Pointers& p, const QueryBlock& block) {
  const Index head = block.head, first_query = block.first_query + blockIdx.x % SPLIT;
  const float* const partials = partials_of(p, blockIdx.x);
  constexpr int ROW_PACKS = VALUE_SIZE / WIDTH, LAYER = OWNED_QUERIES * PARTIAL_PITCH;
  for (unsigned pack = threadIdx.x; pack < OWNED_QUERIES * ROW_PACKS; pack += THREADS) {
    const Index query = first_query + pack / ROW_PACKS * SPLIT, column = pack % ROW_PACKS * WIDTH;
    if (query >= QUERIES) return;
    Epilogue epilogue;
    epilogue.load(p, head * QUERIES + query, column);
    const float* partial = partials + pack / ROW_PACKS * PARTIAL_PITCH;
    float largest = MINUS_INFINITY, total = 0.0f, results[WIDTH] = {};
#pragma unroll
    for (int i = 0; i < LAYERS; ++i) largest = fmaxf(largest, partial[i * LAYER + PADDED_VALUE]);
#pragma unroll
    for (int i = 0; i < LAYERS; ++i) {
      const float weight = weight_of(partial[i * LAYER + PADDED_VALUE], largest);
      total += weight * partial[i * LAYER + PADDED_VALUE + 1];
      add_pack(results, partial + i * LAYER + column, weight);
    }
#pragma unroll
    for (float& result : results) result *= normaliser(total);
    epilogue.store(p, head * QUERIES + query, column, results);
  }
}

KERNEL(THREADS, RESIDENT_BLOCKS) INBOX_CLUSTER run(const Arguments given) {
  const Pointers p(given);
  const QueryBlock block(p, blockIdx.x / SPLIT, BLOCK_QUERIES);
  if (block.is_past_the_end) return;
  open_inbox();
  const Index head = block.head, first_query = block.first_query, part = blockIdx.x % SPLIT;
  const int lane = threadIdx.x % 32, warp_query = threadIdx.x / 32 % QUERY_WARPS * 16;
  const int key_warp = threadIdx.x / 32 / QUERY_WARPS;
  Element* const queries = reinterpret_cast<Element*>(shared_memory());
  const auto keys = [&](int step) {
    return queries + BLOCK_QUERIES * HEAD_PITCH + step % 2 * STAGE_ELEMENTS;
  };
  const auto values = [&](int step) { return keys(step) + BLOCK_KEYS * HEAD_PITCH; };
  // Element i of a tile belongs to the lane's row i / 2 and to its key i % 2.
  const auto query_of = [&](int i) -> Index {
    return LESSER(first_query + warp_query + i / 2 * 8 + lane / 4, QUERIES - 1);
  };

  begin_dependent_work();
  copy_lines<BLOCK_QUERIES, HEAD_SIZE, HEAD_PITCH>(queries, p.input0 + QUERY_HEAD_OFFSET,
                                                   QUERY_STRIDE, first_query, QUERIES);
  const VisibleKeys visible(p, head, first_query, BLOCK_QUERIES);
  const int steps = CEIL_DIV(visible.end - visible.first, SPLIT * BLOCK_KEYS);
  const auto first_key = [&](int step) -> Index {
    return visible.first + (step * SPLIT + part) * BLOCK_KEYS;
  };
  const auto load_step = [&](int step) {
    copy_lines<BLOCK_KEYS, HEAD_SIZE, HEAD_PITCH>(keys(step), p.input1 + KEY_HEAD_OFFSET,
                                                  KEY_STRIDE, first_key(step), KEYS);
    commit_copies();
    copy_lines<BLOCK_KEYS, VALUE_SIZE, VALUE_PITCH>(values(step), p.input2 + VALUE_HEAD_OFFSET,
                                                    VALUE_STRIDE, first_key(step), KEYS);
    commit_copies();
  };
  load_step(0);
  wait_for_inboxes();
  float sums[PADDED_VALUE / 8][4] = {}, totals[2] = {};
  float largest[2] = {MINUS_INFINITY, MINUS_INFINITY};

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const auto key_of = [&](int tile, int i) -> Index {
      return first_key(step) + key_warp * WARP_KEYS + tile * 8 + lane % 4 * 2 + i % 2;
    };
    Scores scores[KEY_TILES][4];
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; ++tile)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        scores[tile][i].load(p, head, query_of(i), LESSER(key_of(tile, i), KEYS - 1));

    wait_for_copies<1>();  // the keys; the values may still be on their way
    sync_block();
    if (step + 1 < steps) load_step(step + 1);
    float weights[KEY_TILES][4] = {}, raised[2] = {largest[0], largest[1]};
    multiply_keys(weights, queries + warp_query * HEAD_PITCH,
                  keys(step) + key_warp * WARP_KEYS * HEAD_PITCH, lane);
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; ++tile)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Index key = LESSER(key_of(tile, i), KEYS - 1);
        weights[tile][i] = scores[tile][i].apply(p, head, query_of(i), key, weights[tile][i]);
      }
    if ((HAS_BAND || SCANS_KEYS || KEYS % (SPLIT * BLOCK_KEYS)) && step + 1 == steps)
#pragma unroll
      for (int tile = 0; tile < KEY_TILES; ++tile)
#pragma unroll
        for (int i = 0; i < 4; ++i)
          if (key_of(tile, i) >= KEYS) weights[tile][i] = MINUS_INFINITY;
#pragma unroll
    for (const auto& tile : weights)
#pragma unroll
      for (int i = 0; i < 4; ++i) raised[i / 2] = fmaxf(raised[i / 2], tile[i]);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      raised[half] = fmaxf(raised[half], shuffle_xor(raised[half], 1));
      raised[half] = fmaxf(raised[half], shuffle_xor(raised[half], 2));
      const float decay = weight_of(largest[half], raised[half]);
      largest[half] = raised[half];
      totals[half] *= decay;
#pragma unroll
      for (int i = 2 * half; i < 2 * half + 2; ++i) {
#pragma unroll
        for (auto& tile : sums) tile[i] *= decay;
#pragma unroll
        for (auto& tile : weights) totals[half] += tile[i] = weight_of(tile[i], largest[half]);
      }
    }

    if (step + 1 < steps) wait_for_copies<2>();
    else wait_for_copies<0>();
    sync_block();
    multiply_values(sums, weights, values(step) + key_warp * WARP_KEYS * VALUE_PITCH, lane);
  }

  begin_storing();
  if (SPLIT == 1) sync_block();  // the partial rows overwrite the tiles
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp_query + half * 8 + lane / 4;
    const auto put = [&](int column, float first, float second) {
      if (SPLIT == 1 || first_query + row < QUERIES)
        put_partial(p, part * KEY_WARPS + key_warp, row, column, first, second);
    };
    totals[half] += shuffle_xor(totals[half], 1);
    totals[half] += shuffle_xor(totals[half], 2);
    if (lane % 4 == 0) put(PADDED_VALUE, largest[half], totals[half]);
#pragma unroll
    for (int j = 0; j < PADDED_VALUE / 8; ++j)
      put(j * 8 + lane % 4 * 2, sums[j][2 * half], sums[j][2 * half + 1]);
  }
  if (USES_SCRATCH) return;
  wait_for_partials(p, first_query + part);
  store_results(p, block);
  close_inbox();
}

#if USES_SCRATCH
KERNEL(THREADS) merge_parts(const Arguments given) {
  const Pointers p(given);
  const QueryBlock block(p, blockIdx.x / SPLIT, BLOCK_QUERIES);
  if (!block.is_past_the_end) store_results(p, block);
}
#endif
