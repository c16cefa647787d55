// Takes the place of gemm_results.cuh where a depthwise conv or a pool follows the conv. The
// activated sums stay in shared memory, with the padding around them, and the window reads them
// there. All that needs no image is done first, while the previous kernel still runs.
//
// The template says which sums a thread has: SUM_ROWS rows from first_sum_row(), SUM_ROW_STEP
// apart, each with SUM_PAIRS pairs of columns from first_sum_column(), SUM_PAIR_STEP apart.
#include "gemm_patch.cuh"
#include "gemm_operands.cuh"
#include "inbox.cuh"

constexpr int PITCH = BLOCK_COLUMNS + 8;  // of a pixel; spreads neighbours over the banks
constexpr int REGION_PIXELS = REGION_HEIGHT * REGION_WIDTH;

DEVICE float* region() { return reinterpret_cast<float*>(shared_memory() + REGION_OFFSET); }

// A thread takes WIDTH channels of OWN_LINES by OWN_PIXELS results. Its share is whole too.
class PatchWindow {
  static constexpr int PACKS = BLOCK_COLUMNS / WIDTH, TAPS = THEN_HEIGHT * THEN_WIDTH;
  static constexpr int RUNS = CEIL_DIV(PATCH_WIDTH, OWN_PIXELS);
  static constexpr int STACKS = CEIL_DIV(PATCH_HEIGHT, OWN_LINES), RESULTS = OWN_LINES * OWN_PIXELS;
  static constexpr int READ_LINES = span_of(OWN_LINES, THEN_STEP_Y, THEN_HEIGHT, THEN_DILATION_Y);
  static constexpr int SPAN = span_of(OWN_PIXELS, THEN_STEP_X, THEN_WIDTH, THEN_DILATION_X);
  static_assert(PACKS * RUNS * STACKS <= THREADS, "one pass takes the whole patch");

  const Pointers& p;
  bool has_work;
  unsigned first_read;
  Index first_row, channel;
  Pack<float, WIDTH> weights[TAPS];
  Epilogue epilogues[RESULTS];

  DEVICE Index row(int i) const {
    return first_row + i / OWN_PIXELS * OUTPUT_WIDTH + i % OWN_PIXELS;
  }

  DEVICE void take(float (&totals)[WIDTH], const Pack<float, WIDTH>& pixel, int tap) const {
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      const float term = IS_DEPTHWISE ? pixel[lane] * weights[tap][lane] : pixel[lane];
      totals[lane] = tap == 0 ? term : IS_MAX ? op_max(totals[lane], term) : totals[lane] + term;
    }
  }

 public:
  DEVICE PatchWindow(const Pointers& p, const Tile& tile) : p(p) {
    const Patch patch(tile.first_row);
    const unsigned column = threadIdx.x % PACKS * WIDTH, run = threadIdx.x / PACKS;
    const unsigned y = LESSER(run / RUNS * OWN_LINES, PATCH_HEIGHT - OWN_LINES);
    const unsigned x = LESSER(run % RUNS * OWN_PIXELS, PATCH_WIDTH - OWN_PIXELS);
    has_work = run < RUNS * STACKS && tile.first_column + column < COLUMNS;
    channel = worked_out(LESSER(tile.first_column + column, COLUMNS - WIDTH));
    first_read = worked_out((y * THEN_STEP_Y * REGION_WIDTH + x * THEN_STEP_X) * PITCH + column);
    const Index line = patch.image * OUTPUT_HEIGHT + patch.first_y + y;
    first_row = worked_out(line * OUTPUT_WIDTH + patch.first_x + x);
#if IS_DEPTHWISE
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      const auto stored = load_pack<WIDTH>(p.input3 + tap * COLUMNS + channel);
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) weights[tap].lanes[lane] = as_float(stored[lane]);
    }
#endif
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) epilogues[i].load_constants(p, row(i), channel);
  }

  DEVICE void fetch_epilogue_inputs() {
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) epilogues[i].load_activations(p, row(i), channel);
  }

  DEVICE void store_results() const {
    if (!has_work) return;
    float totals[RESULTS][WIDTH];
#pragma unroll
    for (int line = 0; line < READ_LINES; ++line) {
      Pack<float, WIDTH> span[SPAN];  // the compiler drops those that no tap reads
#pragma unroll
      for (int x = 0; x < SPAN; ++x)
        span[x] = load_pack<WIDTH>(region() + first_read + (line * REGION_WIDTH + x) * PITCH);
#pragma unroll
      for (int i = 0; i < RESULTS; ++i) {
        const int down = line - i / OWN_PIXELS * THEN_STEP_Y, tap_line = down / THEN_DILATION_Y;
        if (down < 0 || down % THEN_DILATION_Y || tap_line >= THEN_HEIGHT) continue;
#pragma unroll
        for (int tap = 0; tap < THEN_WIDTH; ++tap)
          take(totals[i], span[i % OWN_PIXELS * THEN_STEP_X + tap * THEN_DILATION_X],
               tap_line * THEN_WIDTH + tap);
      }
    }
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) epilogues[i].store(p, row(i), channel, totals[i]);
  }
};

class TileResults {
  static constexpr int LAYER_THREADS = THREADS / WARPS_DEEP, SUMS = SUM_ROWS * SUM_PAIRS * 2;

  PatchWindow window;
  unsigned places[SUM_ROWS];  // in the region, or past its end for a row that is not of it
  float biases[SUM_PAIRS][2], sums[SUMS];
  int handed_in = 0;

  // The warps that split the depth hand their sums to the first, in the operands' space.
  DEVICE void add_layers() {
    const auto place = [](int thread, int first) {
      return reinterpret_cast<float*>(shared_memory()) + first * (THREADS - LAYER_THREADS) +
             4 * (thread - LAYER_THREADS);
    };
    if (threadIdx.x >= LAYER_THREADS)
#pragma unroll
      for (int first = 0; first < SUMS; first += 4) {
        const float* own = sums + first;
        store_pack<4>(place(threadIdx.x, first), Pack<float, 4>{{own[0], own[1], own[2], own[3]}});
      }
    sync_block();
    if (threadIdx.x < LAYER_THREADS)
#pragma unroll
      for (int first = 0; first < SUMS; first += 4)
#pragma unroll
        for (int layer = 1; layer < WARPS_DEEP; ++layer) {
          const auto other = load_pack<4>(place(threadIdx.x + layer * LAYER_THREADS, first));
#pragma unroll
          for (int lane = 0; lane < 4; ++lane) sums[first + lane] += other[lane];
        }
  }

 public:
  DEVICE TileResults(const Pointers& p, const Tile& tile) : window(p, tile) {
#pragma unroll
    for (int j = 0; j < 2 * SUM_PAIRS; ++j) {
      const Index column = tile.first_column + first_sum_column() + j / 2 * SUM_PAIR_STEP + j % 2;
      const Index channel = COLUMNS % BLOCK_COLUMNS ? LESSER(column, COLUMNS - 1) : column;
      biases[j / 2][j % 2] = as_float(p.input2[BIAS_OFFSET + channel * BIAS_STRIDE]);
    }
    const Patch patch(tile.first_row);
#pragma unroll
    for (int i = 0; i < SUM_ROWS; ++i) {
      const int row = first_sum_row() + i * SUM_ROW_STEP, y = patch.y_of(row), x = patch.x_of(row);
      const int pixel = (y - patch.top) * REGION_WIDTH + x - patch.left;
      const int start = (patch.holds(y, x) ? pixel : REGION_PIXELS) * PITCH;
      places[i] = worked_out(start + first_sum_column());
    }
    const float padding = IS_MAX ? MINUS_INFINITY : 0.0f;
    if (patch.has_padding())
      for (int first = 4 * threadIdx.x; first < REGION_PIXELS * PITCH; first += 4 * THREADS)
        store_pack<4>(region() + first, Pack<float, 4>{{padding, padding, padding, padding}});
  }

  DEVICE void fetch_epilogue_inputs() { window.fetch_epilogue_inputs(); }

  DEVICE void begin() {
    begin_storing();
    if (WARPS_DEEP > 1) sync_block();
  }

  // The sums come row after row, so their order tells their places.
  DEVICE void put(int, unsigned, int, float first, float second) {
    sums[handed_in++] = first;
    sums[handed_in++] = second;
  }

  DEVICE void put_moments(int, unsigned, float, float) { static_assert(!HAS_MOMENTS, "of a conv"); }

  DEVICE void finish() {
    if constexpr (WARPS_DEEP > 1) add_layers();
    if (WARPS_DEEP == 1 || threadIdx.x < LAYER_THREADS)
#pragma unroll
      for (int i = 0; i < SUM_ROWS; ++i)
#pragma unroll
        for (int j = 0; j < SUM_PAIRS; ++j) {
          const float* pair = sums + (i * SUM_PAIRS + j) * 2;
          const Pack<float, 2> made = {
              {activated(pair[0] + biases[j][0]), activated(pair[1] + biases[j][1])}};
          if (places[i] < REGION_PIXELS * PITCH)
            store_pack<2>(region() + places[i] + j * SUM_PAIR_STEP, made);
        }
    sync_block();
    window.store_results();
  }
};
