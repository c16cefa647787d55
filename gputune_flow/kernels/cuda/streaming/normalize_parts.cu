// Norms and softmax of long rows, each cut into PARTS. One launch summarises the parts in scratch;
// the next merges a row's summaries and normalises its own part. No block waits for another.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "team_reduce.cuh"
#include "summary.cuh"

constexpr int BATCH = LESSER(8, 32 / WIDTH);  // the packs that a thread loads at once

// A block takes one part of SIDE_BY_SIDE rows. Neighbouring threads take neighbouring rows, which
// coalesces the accesses to an operand whose rows interleave in memory.
template <int SIDE_BY_SIDE>
struct Share {
  static constexpr int MEMBERS = THREADS / SIDE_BY_SIDE;
  static constexpr Index STEP = Index(PARTS) * BATCH * MEMBERS * WIDTH;
  const Index part = blockIdx.x % PARTS, first_row = Index(blockIdx.x / PARTS) * SIDE_BY_SIDE;
  const Index wanted_row = first_row + threadIdx.x % SIDE_BY_SIDE;
  const Index member = threadIdx.x / SIDE_BY_SIDE;
  const Index first_column = (part * BATCH * MEMBERS + member) * WIDTH;

  static DEVICE Index column_of(Index first, int pack) { return first + pack * MEMBERS * WIDTH; }

  static DEVICE void read(const Pointers& p, Index row, Index first, float (&to)[BATCH][WIDTH]) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const Index column = LESSER(column_of(first, i), COLUMNS - WIDTH);
      const auto pack = load_pack<INPUT_ACCESS>(p.input0 + (INPUT_OFFSET), INPUT_STRIDE);
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) to[i][lane] = as_float(pack.lanes[lane]);
    }
  }

  static DEVICE Summary over_row(const Summary& own) {
    Summary total[1] = {own};
    Summary* exchange = reinterpret_cast<Summary*>(shared_memory());
    reduce_over_team<Summary, SIDE_BY_SIDE, MEMBERS>(total, exchange);
    return total[0];
  }
};

DEVICE Summary& stored_summary(const Pointers& p, Index row, Index part) {
  return reinterpret_cast<Summary*>(p.scratch)[row * PARTS + part];
}

KERNEL(THREADS) summarise(const Arguments given) {
  const Pointers p(given);
  const Share<INPUT_BAND> share;
  if (SIZES_VARY && share.first_row >= ROWS) return;
  const Index row = LESSER(share.wanted_row, ROWS - 1);
  begin_dependent_work();
  Summary total = Summary::start();
#pragma unroll 1
  for (Index first = share.first_column; first < COLUMNS; first += share.STEP) {
    float values[BATCH][WIDTH];
    share.read(p, row, first, values);
    const auto each_value = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
#pragma unroll
        for (float x : values[i])
          if (share.column_of(first, i) < COLUMNS) visit(x);
    };
    Summary own = Summary::start();
    each_value([&](float x) {
      own.count += 1.0f;
      if (MODE != RMS) own.centre = EXPONENTIAL ? op_max(own.centre, x) : own.centre + x;
    });
    if (MODE == LAYER) own.centre /= own.count;
    each_value([&](float x) { own.spread += Summary::term(x, own.centre); });
    total = Summary::combine(total, own);
  }
  begin_storing();
  total = share.over_row(total);
  if (share.member == 0 && share.wanted_row < ROWS) stored_summary(p, row, share.part) = total;
}

KERNEL(THREADS) run(const Arguments given) {
  const Pointers p(given);
  const Share<BAND> share;
  if (SIZES_VARY && share.first_row >= ROWS) return;
  const Index row = LESSER(share.wanted_row, ROWS - 1);
  begin_dependent_work();
  Summary total = Summary::start();
  for (Index part = share.member; part < PARTS; part += share.MEMBERS)
    total = Summary::combine(total, stored_summary(p, row, part));
  total = share.over_row(total);
  begin_storing();
  if (share.wanted_row >= ROWS) return;
  float factor = MODE == SOFTMAX ? 1.0f / total.spread : logf(total.spread);
  if (!EXPONENTIAL) factor = rsqrtf(total.spread * (1.0f / COLUMNS) + EPSILON);

#pragma unroll 1
  for (Index first = share.first_column; first < COLUMNS; first += share.STEP) {
    float values[BATCH][WIDTH];
    share.read(p, row, first, values);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const Index column = share.column_of(first, i);
      Epilogue epilogue;
      epilogue.load(p, row, LESSER(column, COLUMNS - WIDTH));
#pragma unroll
      for (float& x : values[i]) {
        x -= total.centre;
        x = MODE == LOG_SOFTMAX ? x - factor : (MODE == SOFTMAX ? fast_exp(x) : x) * factor;
      }
      if (column < COLUMNS) epilogue.store(p, row, column, values[i]);
    }
  }
}
