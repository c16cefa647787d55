// An epilogue alone: arithmetic, casts, layout changes and lookups.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"

#define ROW_PACKS Index(COLUMNS / WIDTH)

KERNEL(THREADS) run(const Arguments given) {
  const Pointers p(given);
  const Index pack = Index(blockIdx.x) * THREADS + threadIdx.x;
#if BAND
  // For a transposition: a warp takes a patch that fills whole sectors along both axes, and the
  // warps cross a band of rows before they start on the next.
  constexpr int BAND_WARPS = BAND / WARP_ROWS;
  const Index warp = pack / 32, lane = pack % 32, patches = CEIL_DIV(ROW_PACKS, WARP_PACKS);
  const Index row = warp / BAND_WARPS / patches * BAND + warp % BAND_WARPS * WARP_ROWS +
                    lane % WARP_ROWS;
  const Index column = (warp / BAND_WARPS % patches * WARP_PACKS + lane / WARP_ROWS) * WIDTH;
  if (row >= ROWS || column >= COLUMNS) return;
#else
  // Going down the rows suits a transposition: then it is the reads that are coalesced.
  const Index row = DOWN_ROWS ? pack % ROWS : pack / ROW_PACKS;
  const Index column = (DOWN_ROWS ? pack / ROWS : pack % ROW_PACKS) * WIDTH;
  if (pack >= ROWS * ROW_PACKS) return;
#endif
  Epilogue epilogue;
  epilogue.load_constants(p, row, column);
  begin_dependent_work();
  epilogue.load_activations(p, row, column);
  begin_storing();
  epilogue.store(p, row, column, nullptr);
}
