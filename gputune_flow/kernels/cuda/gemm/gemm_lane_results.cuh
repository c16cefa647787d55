// From a warpgroup's sums to stored results, with no barrier. The weights were packed in an order
// that leaves each lane runs of neighbouring columns. Blocks that split the depth own the runs in
// turn, and a lane sends the sums of each to the same lane of its owner.
#include "gemm_slabs.cuh"

class LaneResults {
  // A run is in both of the lane's rows. Four sums in a row are two of its columns.
  static constexpr int RUNS = GROUP_COLUMNS / (4 * WIDTH), OWNED = CEIL_DIV(RUNS, SPLIT);
  typedef Pack<Result, 4> Four;

  const Pointers& p;
  const Tile& tile;
  const int first_row, first_column;  // in the tile
  Epilogue epilogues[2][OWNED];
  Result fill;

  DEVICE int run_of(int owned) const { return owned * SPLIT + tile.part; }
  DEVICE Index row_of(int half) const { return tile.first_row + first_row + half * 8; }
  DEVICE Index column_of(int owned) const {
    return tile.first_column + first_column + run_of(owned) * 4 * WIDTH;
  }
  DEVICE bool has_row(int half) const {
    const bool is_whole = !SIZES_VARY && ROWS % BLOCK_ROWS == 0;
    return (BLOCK_ROWS % 64 == 0 || first_row + half * 8 < BLOCK_ROWS) &&
           (is_whole || row_of(half) < ROWS);
  }
  DEVICE bool has_column(int owned) const {
    return ((owned + 1) * SPLIT <= RUNS || run_of(owned) < RUNS) &&
           (COLUMNS % BLOCK_COLUMNS == 0 || column_of(owned) < COLUMNS);
  }

  template <typename Load>
  DEVICE void fetch(Load load) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int i = 0; i < OWNED; ++i)
        load(epilogues[half][i], result_row(p, tile.group, has_row(half) ? row_of(half) : 0),
             result_column(p, tile.group, has_column(i) ? column_of(i) : 0));
  }

  // A warp's lanes lie side by side, which the way between SMs needs for its speed.
  static DEVICE Result* inbox(int part, int first_sum) {
    return reinterpret_cast<Result*>(shared_memory() + PARTIALS_OFFSET) +
           (part * OWNED * 2 * WIDTH + first_sum) * THREADS + 4 * threadIdx.x;
  }

  // Leaves the totals of the block's own runs at the start of the sums.
  DEVICE void meet(Result* sums) const {
#if CLUSTERED
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
#pragma unroll
      for (int first = 0; first < 2 * WIDTH; first += 4) {
        const Result* const own = sums + run * 2 * WIDTH + first;
        Result* const to = inbox(tile.part, run / SPLIT * 2 * WIDTH + first);
        if (run % SPLIT == tile.part) store_pack<4>(to, Four{{own[0], own[1], own[2], own[3]}});
        else send_four(run % SPLIT, to, own);
      }
    wait_for_floats((SPLIT - 1) * ((RUNS + SPLIT - 1 - tile.part) / SPLIT) * 2 * WIDTH * THREADS);
#pragma unroll
    for (int first = 0; first < OWNED * 2 * WIDTH; first += 4)
#pragma unroll
      for (int part = 0; part < SPLIT; ++part) {
        const Four sent = load_pack<4>(inbox(part, first));
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[first + i] = part ? sums[first + i] + sent[i] : sent[i];
      }
#endif
  }

 public:
  // Make it before the wait for the previous kernel: a bias may have to come from memory.
  DEVICE LaneResults(const Pointers& p, const Tile& tile, int lane_row, int group_column)
      : p(p), tile(tile), first_row(lane_row),
        first_column(group_column + threadIdx.x % 4 * WIDTH) {
    fetch([&](Epilogue& each, Index row, Index column) { each.load_constants(p, row, column); });
  }

  DEVICE void fetch_epilogue_inputs() {
    fill = FILL;
    wait_for_inboxes();
    fetch([&](Epilogue& each, Index row, Index column) { each.load_activations(p, row, column); });
  }

  DEVICE void store(Result* sums) const {
    begin_storing();
    meet(sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!has_row(half)) break;
#pragma unroll
      for (int i = 0; i < OWNED; ++i) {
        if (!has_column(i)) break;
        Pack<Result, WIDTH> run;
#pragma unroll
        for (int at = 0; at < WIDTH; ++at)
          run.lanes[at] = sums[i * 2 * WIDTH + at / 2 * 4 + half * 2 + at % 2];
        add_padding(p, tile, row_of(half), column_of(i), fill, run);
        epilogues[half][i].store(p, result_row(p, tile.group, row_of(half)),
                                 result_column(p, tile.group, column_of(i)), run.lanes);
      }
    }
    sync_warp();
    close_inbox();
  }
};
