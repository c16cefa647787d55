// A ring of slabs in shared memory, which the copy engine fills and wgmma reads.
#include "gemm_slabs.cuh"

static_assert(BLOCK_ROWS % 8 == 0, "the swizzle repeats every eight lines");
// Of a slab, as far as the depth reaches.
constexpr int USED_CHUNKS = LESSER(LINE_CHUNKS, CEIL_DIV(MOST_DEPTH, CHUNK_DEPTH));

struct Ring {
  const SharedAddress start = ring_address();

  DEVICE SharedAddress slab(int stage) const { return start + stage * SLAB_BYTES; }
  DEVICE SharedAddress filled(int stage) const { return start + SIGNALS_OFFSET + stage * 8; }
  DEVICE SharedAddress drained(int stage) const { return filled(STAGES + stage); }

  DEVICE void create_signals(int reading_warps) const {
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      create_signal(filled(stage), 1);
      if (reading_warps) create_signal(drained(stage), reading_warps);
    }
  }
};

DEVICE void copy_right(const Pointers& p, const Tile& tile, const Ring& ring, int step, int stage) {
  expect_bytes(ring.filled(stage), SLAB_BYTES);
  const char* weights = packed_slab(p, tile, tile.part * PART_SLABS + step);
  const SharedAddress to = ring.slab(stage) + LEFT_SLAB_BYTES;
  // Where all blocks run at once, nothing reads the weights again until the next inference.
  if (IS_ONE_WAVE) copy_passing_bytes(to, weights, RIGHT_SLAB_BYTES, ring.filled(stage));
  else copy_bytes(to, weights, RIGHT_SLAB_BYTES, ring.filled(stage));
}

DEVICE void copy_left(const Pointers& p, const TensorMap& map, const Tile& tile, const Ring& ring,
                      int step, int stage) {
  const Index k = (tile.part * PART_SLABS + step) * SLAB_DEPTH;
#if WINDOWED
  const auto corner = LeftSide::line(p, tile, 0), tap = LeftSide::depth(p, k);
  const int image = tile.first_row / (RESULT_PLANES * RESULT_HEIGHT * RESULT_WIDTH);
  const int channel = tile.group * CHANNELS + k % CHANNELS;
  if constexpr (IS_VOLUME)
    copy_voxels(ring.slab(stage), map, channel, corner.x, corner.y, corner.z, image, tap.x, tap.y,
                tap.z, ring.filled(stage));
  else
    copy_pixels(ring.slab(stage), map, channel, corner.x, corner.y, image, tap.x, tap.y,
                ring.filled(stage));
#else
  copy_rows(ring.slab(stage), map, k, tile.group * ROWS + tile.first_row, ring.filled(stage));
#endif
}
