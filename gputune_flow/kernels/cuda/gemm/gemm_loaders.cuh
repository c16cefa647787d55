// Copies slabs of the operands into shared memory, for mma.sync.
#include "gemm_fragments.cuh"

#define STEPS CEIL_DIV(PART_SLABS, STAGE_SLABS)
constexpr int STEP_DEPTH = SPLIT * STAGE_SLABS * SLAB_DEPTH;  // of all parts together
constexpr int MOST_STEPS = CEIL_DIV(MOST_DEPTH, STEP_DEPTH);
constexpr bool WHOLE_STEPS = !DEPTH_VARIES && MOST_DEPTH % STEP_DEPTH == 0;

DEVICE void convert(float value, float& to) { to = value; }
DEVICE void convert(float value, half_bits& to) { to = float_to_half(value); }
DEVICE void convert(float value, bfloat_bits& to) { to = float_to_bfloat(value); }
DEVICE void convert(float value, float8_bits& to) { to = float_to_float8(value); }
DEVICE void convert(int code, unsigned char& to) { to = code; }

// The chunks of a line that are loaded: a template may leave out those that no multiply reads.
#ifndef LOADED_CHUNKS
#define LOADED_CHUNKS LINE_CHUNKS
#endif

// Copies LINES lines of one side. Where a chunk is not contiguous in memory, or has another type,
// it is gathered element by element; then neighbouring threads take neighbouring lines.
template <typename Side, int LINES>
class SlabLoader {
  static constexpr int PASS_LINES = THREADS / LOADED_CHUNKS, PASSES = CEIL_DIV(LINES, PASS_LINES);
  const int chunk = Side::CONTIGUOUS ? threadIdx.x % LOADED_CHUNKS : threadIdx.x / PASS_LINES;
  const int first_line = Side::CONTIGUOUS ? threadIdx.x / LOADED_CHUNKS : threadIdx.x % PASS_LINES;
  typename Side::Line lines[PASSES];

 public:
  DEVICE SlabLoader(const Pointers& p, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < PASSES; ++i) lines[i] = Side::line(p, tile, first_line + i * PASS_LINES);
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
        const bool valid = Side::locate(p, lines[i], Side::depth(p, k), offset) &&
                           (WHOLE_STEPS || (wanted && k < DEPTH));
        if (in_tile) copy_async<Side::REREAD>(place, Side::data(p) + (valid ? offset : 0), valid);
      } else {
        Pack<Element, CHUNK_DEPTH> pack;
#pragma unroll
        for (int j = 0; j < CHUNK_DEPTH; ++j)
          convert(read_element<Side>(p, lines[i], Side::depth(p, k + j), wanted && k + j < DEPTH),
                  pack.lanes[j]);
        if (in_tile) *reinterpret_cast<decltype(pack)*>(place) = pack;
      }
    }
  }
};

class PackedLoader {
  const Tile& tile;

 public:
  DEVICE PackedLoader(const Tile& tile) : tile(tile) {}

  DEVICE void load(const Pointers& p, char* to, Index slab, bool wanted) const {
    const char* from = packed_slab(p, tile, wanted ? slab : 0);
#pragma unroll
    for (int first = 0; first < RIGHT_SLAB_BYTES; first += THREADS * 16) {
      const unsigned byte = first + threadIdx.x * 16;
      if (first + THREADS * 16 <= RIGHT_SLAB_BYTES || byte < RIGHT_SLAB_BYTES)
        copy_async(to + byte, from + byte, wanted);
    }
  }
};

DEVICE char* stage_of(unsigned step) {
  return shared_memory() + step % STAGES * (STAGE_SLABS * SLAB_BYTES);
}

// Starts loading one side's slabs for a step.
template <typename Loader>
DEVICE void load_step(const Pointers& p, const Tile& tile, const Loader& loader, int side_offset,
                      int step) {
#pragma unroll
  for (int i = 0; i < STAGE_SLABS; ++i) {
    const int index = step * STAGE_SLABS + i, slab = tile.part * PART_SLABS + index;
    const bool wanted = WHOLE_STEPS || (index < PART_SLABS && slab < ALL_SLABS);
    loader.load(p, stage_of(step) + i * SLAB_BYTES + side_offset, slab, wanted);
  }
}
