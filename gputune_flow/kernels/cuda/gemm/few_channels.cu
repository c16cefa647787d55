// gemm_mma on a copy of the image in scratch, in which the pixels under one row of the window are
// one aligned run: channels last, and with the padding at both ends of a line.
#include "constants.h"
#undef USES_SCRATCH
#define USES_SCRATCH 1
#define IMAGE_IN_SCRATCH
#include "gemm_mma.cu"

KERNEL(STAGING_THREADS) stage(const Arguments given) {
  const Pointers p(given);
  const Index first = (Index(blockIdx.x) * STAGING_THREADS + threadIdx.x) * CHUNK_DEPTH;
  const Index line = first / LINE_PITCH;
  if (line >= SOURCE_LINES) return;
  const auto* source = reinterpret_cast<const SOURCE_TYPE*>(p.input0) + SOURCE_LINE_OFFSET;
  begin_dependent_work();
  Pack<Element, CHUNK_DEPTH> pack;
#pragma unroll
  for (int i = 0; i < CHUNK_DEPTH; ++i) {
    const Index place = first % LINE_PITCH + i, channel = place % PIXEL_PITCH;
    const Index x = place / PIXEL_PITCH - SOURCE_PAD;  // negative wraps, and so is outside
    const bool inside = channel < SOURCE_CHANNELS && x < SOURCE_WIDTH;
    const Index offset = inside ? channel * SOURCE_CHANNEL_STRIDE + x * SOURCE_X_STRIDE : 0;
    const Result value = widened(source[offset]);
    convert(inside ? value : FILL, pack.lanes[i]);
  }
  begin_storing();
  store_pack<CHUNK_DEPTH>(reinterpret_cast<Element*>(p.scratch) + first, pack);
}
