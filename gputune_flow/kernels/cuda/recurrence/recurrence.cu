// The steps of an LSTM or a GRU, for one direction and a few rows of the batch. The SPLIT blocks of
// a cluster share out the hidden units, and hand each other the new state through shared memory.
// A team of threads shares the sums of one unit's gates.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"

constexpr int CHUNK = 4;  // terms of each gate that a thread takes at once
constexpr int UNITS = CEIL_DIV(HIDDEN, SPLIT), CHUNKS = CEIL_DIV(HIDDEN, TEAM * CHUNK);
constexpr int PITCH = CHUNKS * TEAM * CHUNK, STATE_FLOATS = ROWS * PITCH;
static_assert(ROWS <= TEAM && TEAM <= 32, "each row ends up with a member of a team, in one warp");

// A thread's first chunks stay in registers, and the next in shared memory. Any more are reread.
class Weights {
  typedef Pack<WEIGHT_TYPE, CHUNK> Stored;
  const Stored* const packed;
  Stored* const cached =
      reinterpret_cast<Stored*>(shared_memory() + 2 * STATE_FLOATS * sizeof(float)) + threadIdx.x;
  Pack<float, CHUNK> held[HELD_CHUNKS > 0 ? HELD_CHUNKS : 1][GATES];

  static DEVICE int place(int chunk, int gate) { return (chunk * GATES + gate) * THREADS; }

  static DEVICE Pack<float, CHUNK> widened(const Stored stored) {
    Pack<float, CHUNK> wide;
#pragma unroll
    for (int k = 0; k < CHUNK; ++k) wide.lanes[k] = as_float(stored.lanes[k]);
    return wide;
  }

 public:
  DEVICE Weights(const Pointers& p, int direction, int part)
      : packed(reinterpret_cast<const Stored*>(p.input1) +
               place((direction * SPLIT + part) * CHUNKS, 0) + threadIdx.x) {
#pragma unroll
    for (int i = 0; i < HELD_CHUNKS * GATES; ++i)
      held[i / GATES][i % GATES] = widened(packed[place(0, i)]);
#pragma unroll 4
    for (int i = 0; i < CACHED_CHUNKS * GATES; ++i)
      cached[place(0, i)] = packed[place(HELD_CHUNKS, i)];
  }

  DEVICE void multiply(const float* state, float (&sums)[ROWS][GATES]) const {
    const auto add = [&](int chunk, auto weights_of) {
      Pack<float, CHUNK> values[ROWS];
#pragma unroll
      for (int row = 0; row < ROWS; ++row)
        values[row] =
            load_pack<CHUNK>(state + row * PITCH + (chunk * TEAM + threadIdx.x % TEAM) * CHUNK);
#pragma unroll
      for (int gate = 0; gate < GATES; ++gate) {
        const Pack<float, CHUNK> weights = weights_of(gate);
#pragma unroll
        for (int k = 0; k < CHUNK; ++k)
#pragma unroll
          for (int row = 0; row < ROWS; ++row)
            sums[row][gate] += values[row].lanes[k] * weights.lanes[k];
      }
    };
#pragma unroll
    for (int chunk = 0; chunk < HELD_CHUNKS; ++chunk)
      add(chunk, [&](int gate) { return held[chunk][gate]; });
#pragma unroll 2
    for (int i = 0; i < CACHED_CHUNKS; ++i)
      add(HELD_CHUNKS + i, [&](int gate) { return widened(cached[place(i, gate)]); });
#pragma unroll 2
    for (int chunk = HELD_CHUNKS + CACHED_CHUNKS; chunk < CHUNKS; ++chunk)
      add(chunk, [&](int gate) { return widened(packed[place(chunk, gate)]); });
  }
};

// Leaves the totals of row `member % ROWS` in sums[0]. Each exchange halves the rows that a member
// still adds up.
template <int MASK = TEAM / 2>
DEVICE void add_over_team(float (&sums)[ROWS][GATES]) {
  if constexpr (MASK > 0) {
    const bool takes_upper = threadIdx.x & MASK;
#pragma unroll
    for (int row = 0; row < LESSER(MASK, ROWS); ++row)
#pragma unroll
      for (int gate = 0; gate < GATES; ++gate) {
        const float lower = sums[row][gate], upper = sums[(row + MASK) % ROWS][gate];
        sums[row][gate] =
            (takes_upper ? upper : lower) + shuffle_xor(takes_upper ? lower : upper, MASK);
      }
    add_over_team<MASK / 2>(sums);
  }
}

#if SPLIT > 1
DEVICE void send(int part, float* to, float value) { store_in_block(part, to, value); }
DEVICE void publish_state() { publish_to_cluster(); }
DEVICE void wait_for_state() { wait_for_cluster(); }
#else
DEVICE void send(int, float* to, float value) { *to = value; }
DEVICE void publish_state() {}
DEVICE void wait_for_state() { sync_block(); }
#endif

KERNEL(THREADS, 1) run(const Arguments given) {
  const Pointers p(given);
  const int part = blockIdx.x % SPLIT, direction = blockIdx.x / SPLIT % DIRECTIONS;
  const Index first_row = blockIdx.x / (SPLIT * DIRECTIONS) * ROWS;
  if (SIZES_VARY && first_row >= BATCH) return;  // as do all blocks of the cluster
  const int own_row = threadIdx.x % ROWS, twin = threadIdx.x % TEAM / ROWS;
  const int wanted_unit = part * UNITS + threadIdx.x / TEAM, unit = LESSER(wanted_unit, HIDDEN - 1);
  const bool has_unit = threadIdx.x / TEAM < UNITS && wanted_unit < HIDDEN;
  const bool stores = has_unit && twin == 0 && first_row + own_row < BATCH;
  const Index row = LESSER(first_row + own_row, BATCH - 1), steps = STEPS;
  const auto time_of = [&](Index step) { return REVERSE || direction ? steps - 1 - step : step; };
  const Weights weights(p, direction, part);
  begin_dependent_work();

  // Two copies of the hidden state take turns, so one barrier a step is enough.
  float* const states = reinterpret_cast<float*>(shared_memory());
  for (int i = threadIdx.x; i < 2 * STATE_FLOATS; i += THREADS) {
    const Index from = LESSER(first_row + i / PITCH, BATCH - 1);
    states[i] = i < STATE_FLOATS && i % PITCH < HIDDEN ? INPUT2(from, direction, i % PITCH) : 0.0f;
  }
  float hidden = INPUT2(row, direction, unit), cell = INPUT3(row, direction, unit);
  float gates[GATES], is_active = 1.0f;
  const auto fetch = [&](Index time) {
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate)
      gates[gate] = INPUT0(row, direction, time, gate * HIDDEN + unit);
#if MASKED
    is_active = INPUT4(row, time);
#endif
  };
  fetch(time_of(0));
  publish_state();
  wait_for_state();

#pragma unroll 1
  for (Index step = 0; step < steps; ++step) {
    float sums[ROWS][GATES] = {};
    weights.multiply(states + step % 2 * STATE_FLOATS, sums);
    add_over_team(sums);
    if (is_active > 0.0f) advance(gates, sums[0], &hidden, &cell);
    float* const next = states + (step + 1) % 2 * STATE_FLOATS + own_row * PITCH + unit;
    for (int to = twin; has_unit && to < SPLIT; to += TEAM / ROWS) send(to, next, hidden);
    publish_state();

    fetch(time_of(LESSER(step + 1, steps - 1)));
    const Index result_row = (row * DIRECTIONS + direction) * steps + time_of(step);
#pragma unroll
    for (int kind = 0; kind <= GIVES_CELLS; ++kind) {
      Epilogue epilogue;
      epilogue.load(p, result_row, kind * HIDDEN + unit);
      const float result = kind ? cell : hidden;
      if (stores) epilogue.store(p, result_row, kind * HIDDEN + unit, &result);
    }
    wait_for_state();
  }
  begin_storing();
}
