// A conv of few channels and few filters in each group. For each row of the window, a block holds
// the strip of the image that its pixels read. Neighbouring pixels share their taps there, so it
// loads a fraction of what im2col would.
#include "constants.h"
#if REWRITES
#undef TAP_SUMS_OFFSET  // the strips hold the true padding
#endif
#include "packs.cuh"
#if WARPGROUPS
#include "hopper.cuh"
#endif
#include "operands.h"
#include "gemm_loaders.cuh"
#if REWRITES
#include "gemm_runs.cuh"
#endif
#include "gemm_warp_results.cuh"

constexpr int STRIPS = WINDOW_PLANES * WINDOW_HEIGHT, TAP_CHUNKS = CHANNELS / CHUNK_DEPTH;
constexpr int DEPTH_CHUNKS = STRIPS * WINDOW_WIDTH * TAP_CHUNKS;
static_assert(BLOCK_ROWS == THREADS / 128 * 64 * BANDS, "four warps share each band of 64 rows");

// A strip is a part of a chain of image lines, with one line for each line of results.
#define CHAINED_CHUNKS ((RESULT_WIDTH - 1) * STEP_CHUNKS + WINDOW_CHUNKS)

DEVICE Index window_of(const Pointers& p, Index row) {
  row = LESSER(row, ROWS - 1);
  return row / RESULT_WIDTH * CHAINED_CHUNKS + row % RESULT_WIDTH * STEP_CHUNKS;
}

DEVICE char* strip_chunk(int strip, int chunk) {
  return shared_memory() + STRIPS_OFFSET + (strip * STRIP_CHUNKS + chunk) * 16;
}

// One chunk of the image's line at z and y. A negative position has wrapped, and so is outside.
DEVICE void load_chunk(const Pointers& p, const Tile& tile, char* to, Index image, Index z, Index y,
                       Index chunk, Result fill) {
#if REWRITES
  store_pack<CHUNK_DEPTH>(reinterpret_cast<Element*>(to),
                          rewritten_chunk(p, image, z, y, chunk * CHUNK_DEPTH, fill));
#else
  const Index x = chunk / PIXEL_CHUNKS - PAD_X, channel = chunk % PIXEL_CHUNKS * CHUNK_DEPTH;
  const Index offset = IMAGE_OFFSET + image * IMAGE_STRIDE + LeftSide::position(p, z, y, x) +
                       tile.group * CHANNELS + channel;
  const bool inside = z < IMAGE_PLANES && y < IMAGE_HEIGHT && x < IMAGE_WIDTH;
  if (channel < CHANNELS) copy_async<true>(to, p.input0 + (inside ? offset : 0), inside);
#endif
}

DEVICE void load_strips(const Pointers& p, const Tile& tile) {
  const Index first = window_of(p, tile.first_row);
  const Index end = window_of(p, tile.first_row + BLOCK_ROWS - 1) + WINDOW_CHUNKS;
  const Result fill = FILL;
#pragma unroll 1
  for (Index chunk = first + threadIdx.x; chunk < end; chunk += THREADS) {
    const Index line = chunk / CHAINED_CHUNKS, plane = line / RESULT_HEIGHT;
    const Index z = plane % RESULT_PLANES * STEP_Z - PAD_Z;
    const Index y = line % RESULT_HEIGHT * STEP_Y - PAD_Y;
#pragma unroll 8
    for (int strip = 0; strip < STRIPS; ++strip)
      load_chunk(p, tile, strip_chunk(strip, chunk - first), plane / RESULT_PLANES,
                 z + strip / WINDOW_HEIGHT * DILATION_Z, y + strip % WINDOW_HEIGHT * DILATION_Y,
                 chunk % CHAINED_CHUNKS, fill);
  }
}

// Past the depth the weights are zeros, and any chunk of the window will do.
DEVICE const char* in_first_window(int chunk) {
  const int tap = LESSER(chunk, DEPTH_CHUNKS - 1) / TAP_CHUNKS;
  return strip_chunk(tap / WINDOW_WIDTH,
                     tap % WINDOW_WIDTH * DILATION_X * PIXEL_CHUNKS + chunk % TAP_CHUNKS);
}

typedef unsigned Pixels[BANDS][4];  // 32 bytes of depth, as the tensor cores take them

DEVICE void load_pixels(Pixels& pixels, const int (&windows)[BANDS], int chunk) {
  const char* left = threadIdx.x % 32 < 16 ? in_first_window(chunk) : in_first_window(chunk + 1);
#pragma unroll
  for (int band = 0; band < BANDS; ++band) {
    load_matrices(pixels[band], left + windows[band] * 16);
    round_for_tensor_cores(pixels[band]);
  }
}

#if WARPGROUPS

DEVICE void multiply(BandSums (&sums)[BANDS], const int (&windows)[BANDS]) {
  const ChunkAddress weights = chunk_address(ring_address());
  publish_stores();
  sync_block();
  Pixels pixels[2];  // one is loaded while the tensor cores read the other
#pragma unroll
  for (int chunk = 0; chunk < DEPTH_CHUNKS; chunk += 2) {
    const int offset = chunk / LINE_CHUNKS * (RIGHT_SLAB_BYTES / 16) + chunk % LINE_CHUNKS;
    load_pixels(pixels[chunk / 2 % 2], windows, chunk);
    begin_multiplies();
#pragma unroll
    for (int band = 0; band < BANDS; ++band)
      multiply_held<Element>(sums[band], pixels[chunk / 2 % 2][band], weights + offset);
    commit_multiplies();
    wait_for_multiplies<1>();
  }
  wait_for_multiplies<0>();
#pragma unroll
  for (BandSums& band : sums)
#pragma unroll
    for (Result& sum : band) pin_register(sum);
}

#else

DEVICE void multiply(BandSums (&sums)[BANDS], const int (&windows)[BANDS]) {
  const int lane = threadIdx.x % 32;
  sync_block();
#pragma unroll
  for (int chunk = 0; chunk < DEPTH_CHUNKS; chunk += 2) {
    const char* right = shared_memory() + chunk / LINE_CHUNKS * RIGHT_SLAB_BYTES +
                        swizzled(lane / 16 * 8 + lane % 8, chunk % LINE_CHUNKS + lane / 8 % 2);
    Pixels pixels;
    unsigned weights[4];
    load_pixels(pixels, windows, chunk);
#pragma unroll
    for (int j = 0; j < LESSER(BLOCK_COLUMNS, COLUMNS) / 8; ++j) {
      if (j % 2 == 0) load_matrices(weights, right + j * 8 * LINE_BYTES);
#pragma unroll
      for (int band = 0; band < BANDS; ++band)
        multiply_tile<Element>(reinterpret_cast<Result(&)[4]>(sums[band][4 * j]), pixels[band],
                               weights[j % 2 * 2], weights[j % 2 * 2 + 1]);
    }
  }
}

#endif

// A block keeps its weights, and takes every ROW_BLOCKS-th tile of their column.
KERNEL(THREADS, RESIDENT_BLOCKS) run(const Arguments given) {
  const Pointers p(given);
  Tile next(p, 0);
  next.first_column = blockIdx.x % COLUMN_TILES * BLOCK_COLUMNS;
  next.first_row = blockIdx.x / COLUMN_TILES % ROW_BLOCKS * BLOCK_ROWS;
  next.group = GROUPS == 1 ? 0 : blockIdx.x / COLUMN_TILES / ROW_BLOCKS;
  if (SIZES_VARY && next.first_row >= ROWS) return;
#pragma unroll
  for (int slab = 0; slab < ALL_SLABS; ++slab)
    PackedLoader(next).load(p, shared_memory() + slab * RIGHT_SLAB_BYTES, slab, true);
  begin_dependent_work();
  if (!REWRITES) load_strips(p, next);

  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 128 * 64 * BANDS + threadIdx.x / 32 % 4 * 16;
#pragma unroll 1
  for (bool is_last = false; !is_last;) {
    const Tile tile = next;
    next.first_row += ROW_BLOCKS * BLOCK_ROWS;
    is_last = TAKES_ONE_TILE || next.first_row >= ROWS;
    if (REWRITES) load_strips(p, tile);  // through the registers, which the sums will need
    commit_copies();
    WarpResults results(p, tile, warp_row);
    int windows[BANDS];
#pragma unroll
    for (int band = 0; band < BANDS; ++band)
      windows[band] = window_of(p, tile.first_row + warp_row + band * 64 + lane % 16) -
                      window_of(p, tile.first_row);
    BandSums sums[BANDS] = {};
    wait_for_copies<0>();
    multiply(sums, windows);
    if (is_last) begin_storing();
    else sync_block();
    if (!REWRITES && !is_last) load_strips(p, next);
    results.store(sums);
  }
}
