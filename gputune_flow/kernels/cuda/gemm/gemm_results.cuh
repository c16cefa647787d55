// From a block's partial sums to stored results. The sums pass through shared memory, which adds
// up the warps that split the depth and gives each thread a run of columns for the epilogue.
// Blocks that split the depth meet in their cluster, or else in scratch and a second launch.
#include "gemm_operands.cuh"
#include "gemm_padding.cuh"

// The copy engine is slower to start than single stores, but far faster with many. Such sums take
// the operands' place, so that the next kernel has room to start.
#define SENDS_BANDS (CLUSTERED && !SENDS_FROM_REGISTERS)
#define INBOX_OPENS_LATE SENDS_BANDS
#include "inbox.cuh"

#define MEETS_IN_SCRATCH (SPLIT > 1 && USES_SCRATCH)

#if MEETS_IN_SCRATCH
DEVICE Result* scratch_sums(const Pointers& p) { return reinterpret_cast<Result*>(p.scratch); }
#endif

class TileResults {
  static constexpr int OWNERS = CLUSTERED ? SPLIT : 1;  // each finishes a band of the tile's rows
  static constexpr int OWNED_ROWS = CEIL_DIV(BLOCK_ROWS, OWNERS);
  static constexpr int LAYERS = OWNERS * WARPS_DEEP;
  static constexpr int PITCH = BLOCK_COLUMNS + 8;  // spreads rows over the banks; holds moments
  static constexpr int BAND = WARPS_DEEP * OWNED_ROWS * PITCH;  // what one block has for one owner
  static constexpr int ROW_PACKS = BLOCK_COLUMNS / WIDTH;
  static constexpr int PASSES = CEIL_DIV(OWNED_ROWS * ROW_PACKS, THREADS);
  // Integers have several constants for each column, which only passes of the same columns share.
  static constexpr bool IS_BULKY = IS_SAME<Result, int> && (DOWN_ROWS || THREADS % ROW_PACKS);
  static constexpr int BATCH = IS_BULKY ? 1 : CEIL_DIV(PASSES, CEIL_DIV(PASSES, 4));
  // Big tiles need their registers for the sums.
  static constexpr bool FETCH_EARLY =
      !MEETS_IN_SCRATCH && BLOCK_ROWS * BLOCK_COLUMNS * WARPS_DEEP <= 40 * THREADS;

  struct Place {
    int shared_offset;
    Index row, column;  // within the group
  };

  const Pointers& p;
  const Tile& tile;
  Result* const partials = reinterpret_cast<Result*>(shared_memory() + PARTIALS_OFFSET);
  Result* const outbox = reinterpret_cast<Result*>(shared_memory());
  Epilogue epilogues[BATCH];
  Result fill;

  DEVICE int first_owned_row() const { return CLUSTERED ? tile.part * OWNED_ROWS : 0; }

  DEVICE int owned_rows() const {
    const bool is_whole = !SIZES_VARY && ROWS % BLOCK_ROWS == 0;
    const int rows = is_whole ? BLOCK_ROWS : LESSER(ROWS - tile.first_row, BLOCK_ROWS);
    return ramp(LESSER(rows - first_owned_row(), OWNED_ROWS));
  }

  // A thread past the tile's edge repeats the work of one at the edge, so passes need no branch.
  DEVICE Place place(int pass) const {
    const unsigned pack = pass * THREADS + threadIdx.x;
    const bool is_whole = COLUMNS % BLOCK_COLUMNS == 0;
    const int columns =
        is_whole ? BLOCK_COLUMNS : LESSER(COLUMNS - tile.first_column, BLOCK_COLUMNS);
    // Where the output's rows are neighbours in memory, as with channels first, so are threads'.
    const int down = DOWN_ROWS ? pack % OWNED_ROWS : pack / ROW_PACKS;
    const int across = (DOWN_ROWS ? pack / OWNED_ROWS : pack % ROW_PACKS) * WIDTH;
    const int owned_row = LESSER(down, ramp(owned_rows() - 1));
    const int tile_column = LESSER(across, columns - WIDTH);
    const Index row = tile.first_row + first_owned_row() + owned_row;
    return {owned_row * PITCH + tile_column, CLUSTERED ? LESSER(row, ROWS - 1) : row,
            tile.first_column + tile_column};
  }

  DEVICE bool has_work(int pass) const {
    constexpr int PACKS = OWNED_ROWS * ROW_PACKS;
    return PACKS % (BATCH * THREADS) == 0 || pass * THREADS + threadIdx.x / 32 * 32 < PACKS;
  }

  // They follow the row's sums, unless other blocks may send them while the operands are there.
  DEVICE Result* moments_of(int row) const {
    if (SHARERS == 1) return partials + row * PITCH + BLOCK_COLUMNS;
    return reinterpret_cast<Result*>(shared_memory() + INBOX_SIGNAL_OFFSET) - 2 * (row + 1);
  }

  DEVICE void fetch(int first_pass, bool constants, bool activations) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const Place at = place(first_pass + i);
      const Index row = result_row(p, tile.group, at.row);
      const Index column = result_column(p, tile.group, at.column);
      if (constants) epilogues[i].load_constants(p, row, column);
      if (activations) epilogues[i].load_activations(p, row, column);
    }
  }

  DEVICE void store(const Place& at, const Epilogue& epilogue) const {
    auto sums = load_pack<WIDTH>(partials + at.shared_offset);
#pragma unroll
    for (int layer = 1; layer < LAYERS; ++layer)
      add_pack(sums.lanes, partials + layer * OWNED_ROWS * PITCH + at.shared_offset);
    if (!MEETS_IN_SCRATCH || tile.part == 0) add_padding(p, tile, at.row, at.column, fill, sums);
#if MEETS_IN_SCRATCH
    const Index row = (tile.part * GROUPS + tile.group) * ROWS + at.row;
    store_pack<WIDTH>(scratch_sums(p) + row * COLUMNS + at.column, sums);
#elif HAS_MOMENTS
    const int row = at.shared_offset / PITCH;
    float moments[2] = {};
#pragma unroll
    for (int layer = 0; layer < LAYERS; ++layer)
      add_pack(moments, moments_of(layer * OWNED_ROWS + row), 1.0f / DEPTH);
    epilogue.store(p, result_row(p, tile.group, at.row), at.column, sums.lanes, moments[0],
                   moments[1]);
#else
    epilogue.store(p, result_row(p, tile.group, at.row), result_column(p, tile.group, at.column),
                   sums.lanes);
#endif
  }

 public:
  // Make it before the wait for the previous kernel: a bias may have to come from memory.
  DEVICE TileResults(const Pointers& p, const Tile& tile) : p(p), tile(tile) {
    if (FETCH_EARLY) fetch(0, true, false);
  }

  // Call before the main loop, which then hides the latency of a residual.
  DEVICE void fetch_epilogue_inputs() {
    fill = FILL;
    wait_for_inboxes();
    if (FETCH_EARLY) fetch(0, false, true);
  }

  DEVICE void begin() {
    begin_storing();
    open_late_inbox();
    if (!CLUSTERED || SENDS_BANDS) sync_threads<THREADS>();  // the sums overwrite the operands
  }

  // Hands in the sums of two neighbouring columns. Each layer must do so once for all of the tile.
  DEVICE void put(int warp_layer, unsigned row, int column, Result first, Result second) {
    if (row >= BLOCK_ROWS) return;
    const int owner = CLUSTERED ? row / OWNED_ROWS : 0;
    const int offset = ((warp_layer - owner) * OWNED_ROWS + row) * PITCH + column;
#if CLUSTERED && !SENDS_BANDS
    if (tile.first_row + row < ROWS)
      send_pair(owner, reinterpret_cast<float*>(partials + tile.part * BAND + offset),
                as_float_bits(first), as_float_bits(second));
#else
    Result* const bands = CLUSTERED && owner != tile.part ? outbox : partials;
    store_pack<2>(bands + owner * BAND + offset, Pack<Result, 2>{{first, second}});
#endif
  }

  // Hands in the sums of a left row's elements, and of their squares.
  DEVICE void put_moments(int warp_layer, unsigned row, Result sum, Result squares) {
    put(warp_layer, row, BLOCK_COLUMNS, sum, squares);
  }

#if SHARERS > 1
  // The same, for a block of the cluster that has the same rows. It needs no `begin`.
  DEVICE void send_moments(int partner, unsigned row, float sum, float squares) {
    send_pair(partner, moments_of(row), sum, squares);
  }
#endif

  DEVICE void finish() {
#if SENDS_BANDS
    publish_stores();
    sync_threads<THREADS>();
    wait_for_late_inboxes();
    // Each block starts with another owner.
    if (threadIdx.x == 0)
#pragma unroll
      for (int step = 1; step < SPLIT; ++step) {
        const int owner = (tile.part + step) % SPLIT;
        send_floats(owner, partials + tile.part * BAND, outbox + owner * BAND, BAND);
      }
    wait_for_floats((SPLIT - 1) * BAND);
#elif CLUSTERED
    wait_for_floats(owned_rows() * LAYERS * (BLOCK_COLUMNS + 2 * HAS_MOMENTS));
#else
    sync_threads<THREADS>();
#endif
#if SHARERS > 1
    wait_for_floats(2 * BLOCK_ROWS);
#endif
#pragma unroll 1
    for (int first_pass = 0; first_pass < PASSES; first_pass += BATCH) {
      if (CLUSTERED && owned_rows() == 0) break;
      if (!MEETS_IN_SCRATCH && (first_pass > 0 || !FETCH_EARLY)) fetch(first_pass, true, true);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (i < BATCH - 1 || has_work(first_pass + i)) store(place(first_pass + i), epilogues[i]);
    }
    close_inbox();
  }
};

#if MEETS_IN_SCRATCH
KERNEL(THREADS) add_parts(const Arguments given) {
  const Pointers p(given);
  const Index elements = Index(GROUPS) * ROWS * COLUMNS;
  const Index element = (Index(blockIdx.x) * THREADS + threadIdx.x) * WIDTH;
  if (element >= elements) return;
  Result sums[WIDTH] = {};
#pragma unroll
  for (int part = 0; part < SPLIT; ++part)
    add_pack(sums, scratch_sums(p) + part * elements + element);
  const Index group = element / COLUMNS / ROWS;
  const Index row = result_row(p, group, element / COLUMNS % ROWS);
  const Index column = result_column(p, group, element % COLUMNS);
  Epilogue epilogue;
  epilogue.load(p, row, column);
  epilogue.store(p, row, column, sums);
}
#endif
