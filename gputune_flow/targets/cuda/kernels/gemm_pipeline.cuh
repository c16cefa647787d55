// Feeds the tensor cores: a ring of STAGES tiles of both operands in shared memory.
// The depth is cut into slabs of 128 bytes. A slab holds one line after another, each as eight
// 16-byte chunks in swizzled order, which ldmatrix and wgmma both read without bank conflicts.
#include "gemm_results.cuh"

typedef ELEMENT_TYPE Element;

constexpr int LINE_BYTES = 128, LINE_CHUNKS = 8;
constexpr int CHUNK_DEPTH = 16 / sizeof(Element), SLAB_DEPTH = LINE_CHUNKS * CHUNK_DEPTH;
constexpr int ALL_SLABS = CEIL_DIV(DEPTH, SLAB_DEPTH), PART_SLABS = CEIL_DIV(ALL_SLABS, SPLIT);
constexpr int STEPS = CEIL_DIV(PART_SLABS, STAGE_SLABS);
constexpr int LEFT_SLAB_BYTES = BLOCK_ROWS * LINE_BYTES;
constexpr int SLAB_BYTES = LEFT_SLAB_BYTES + BLOCK_COLUMNS * LINE_BYTES;
constexpr bool WHOLE_STEPS = DEPTH == SPLIT * STEPS * STAGE_SLABS * SLAB_DEPTH;

DEVICE int swizzled(int line, int chunk) { return line * LINE_BYTES + (chunk ^ (line & 7)) * 16; }

DEVICE void convert(float value, float& to) { to = value; }
DEVICE void convert(float value, half_bits& to) { to = float_to_half(value); }

// Copies LINES lines of one side. Where a chunk is not contiguous in memory, or has another type,
// it is gathered element by element; then neighbouring threads take neighbouring lines.
template <typename Side, int LINES>
class SlabLoader {
  static constexpr int PASS_LINES = THREADS / LINE_CHUNKS, PASSES = CEIL_DIV(LINES, PASS_LINES);
  const int chunk = Side::CONTIGUOUS ? threadIdx.x % LINE_CHUNKS : threadIdx.x / PASS_LINES;
  const int first_line = Side::CONTIGUOUS ? threadIdx.x / LINE_CHUNKS : threadIdx.x % PASS_LINES;
  typename Side::Line lines[PASSES];

 public:
  DEVICE SlabLoader(const Tile& tile) {
#pragma unroll
    for (int i = 0; i < PASSES; ++i) lines[i] = Side::line(tile, first_line + i * PASS_LINES);
  }

  DEVICE void load(const Pointers& p, char* to, Index slab, bool wanted) const {
    const Index k = slab * SLAB_DEPTH + chunk * CHUNK_DEPTH;
#pragma unroll
    for (int i = 0; i < PASSES; ++i) {
      const int line = first_line + i * PASS_LINES;
      const bool in_tile = (i + 1) * PASS_LINES <= LINES || line < LINES;
      char* const place = to + swizzled(line, chunk);
      if constexpr (Side::CONTIGUOUS) {
        Index offset;
        const bool valid = Side::locate(lines[i], Side::depth(k), offset) &&
                           (WHOLE_STEPS || (wanted && k < DEPTH));
        if (in_tile) copy_async<Side::REREAD>(place, Side::data(p) + (valid ? offset : 0), valid);
      } else {
        Pack<Element, CHUNK_DEPTH> pack;
#pragma unroll
        for (int j = 0; j < CHUNK_DEPTH; ++j)
          convert(read_element<Side>(p, lines[i], Side::depth(k + j), wanted && k + j < DEPTH),
                  pack.lanes[j]);
        if (in_tile) *reinterpret_cast<decltype(pack)*>(place) = pack;
      }
    }
  }
};

// Constant weights were packed as swizzled slabs, so a tile's share of a slab is one plain run.
class PackedLoader {
  static constexpr Index PACKED_SLAB_BYTES = Index(CEIL_DIV(COLUMNS, 8)) * 8 * LINE_BYTES;
  static constexpr int TILE_BYTES = BLOCK_COLUMNS * LINE_BYTES;
  const Tile& tile;

  DEVICE const char* source(const Pointers& p, Index slab) const {
    return reinterpret_cast<const char*>(p.input1) + tile.first_column * int64(LINE_BYTES) +
           (tile.group * ALL_SLABS + slab) * int64(PACKED_SLAB_BYTES);
  }

 public:
  DEVICE PackedLoader(const Tile& tile) : tile(tile) {}

  DEVICE void load(const Pointers& p, char* to, Index slab, bool wanted) const {
    const char* from = source(p, wanted ? slab : 0);
#pragma unroll
    for (int first = 0; first < TILE_BYTES; first += THREADS * 16) {
      const int byte = first + threadIdx.x * 16;
      if (first + THREADS * 16 <= TILE_BYTES || byte < TILE_BYTES)
        copy_async(to + byte, from + byte, wanted);
    }
  }

  // The blocks that share these columns each fetch some of the slabs that the ring cannot hold yet.
  DEVICE void prefetch(const Pointers& p, int skipped_slabs) const {
    constexpr Index ROW_TILES = CEIL_DIV(ROWS, BLOCK_ROWS);
    const Index index = skipped_slabs + tile.first_row / BLOCK_ROWS + threadIdx.x * ROW_TILES;
    const Index slab = tile.part * PART_SLABS + index;
    if (index < PART_SLABS && slab < ALL_SLABS) prefetch_to_l2(source(p, slab), TILE_BYTES);
  }
};

// Calls `multiply(stage, refill)` for each step through the depth. It must call `refill()`, and may
// go on reading a stage for LAG further steps; `before_reading` runs ahead of each step's barrier.
template <int LAG, typename Fence, typename Multiply>
DEVICE void run_pipeline(const Pointers& p, const Tile& tile, TileResults& results,
                         Fence before_reading, Multiply multiply) {
  constexpr int AHEAD = STEPS <= STAGES ? STEPS : STAGES - 1 - LAG;
  static_assert(AHEAD >= 1, "the ring needs a stage to fill besides those being read");
  const SlabLoader<LeftSide, BLOCK_ROWS> left(tile);
#if RIGHT_PACKED
  const PackedLoader right(tile);
#else
  const SlabLoader<RightSide, BLOCK_COLUMNS> right(tile);
#endif
  const auto stage = [](unsigned step) {
    return shared_memory() + step % STAGES * (STAGE_SLABS * SLAB_BYTES);
  };
  const auto load = [&](const auto& loader, int side_offset, int step) {
#pragma unroll
    for (int i = 0; i < STAGE_SLABS; ++i) {
      const int index = step * STAGE_SLABS + i, slab = tile.part * PART_SLABS + index;
      const bool wanted = WHOLE_STEPS || (index < PART_SLABS && slab < ALL_SLABS);
      loader.load(p, stage(step) + i * SLAB_BYTES + side_offset, slab, wanted);
    }
  };

#if RIGHT_PACKED
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) load(right, LEFT_SLAB_BYTES, step);
  if (AHEAD < STEPS) right.prefetch(p, AHEAD * STAGE_SLABS);
#endif
  begin_dependent_work();
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) {
    load(left, 0, step);
    if (!RIGHT_PACKED) load(right, LEFT_SLAB_BYTES, step);
    commit_copies();
  }
  results.fetch_epilogue_inputs();

#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    wait_for_copies<AHEAD - 1>();
    before_reading();
    sync_block();
    multiply(stage(step), [&] {
      if (AHEAD < STEPS && step + AHEAD < STEPS) {
        load(left, 0, step + AHEAD);
        load(right, LEFT_SLAB_BYTES, step + AHEAD);
      }
      commit_copies();
    });
  }
}
