// The sums of a matmul's left rows and of their squares, from the slabs that wgmma reads. Shared
// memory has little time to spare beside it, so the SHARERS blocks of a cluster, which have the
// same rows, each sum some of them. A warpgroup of HELPERS spares the multiplying ones this work.
#include "gemm_slabs.cuh"

#if HAS_MOMENTS

class SlabMoments {
  static constexpr int SUMMERS = HELPERS ? 128 * HELPERS : THREADS;  // the block's last threads
  static constexpr int OWN_ROWS = CEIL_DIV(BLOCK_ROWS, SHARERS), ROOM = SUMMERS / OWN_ROWS;
  static constexpr int TEAM = ROOM >= 8 ? 8 : ROOM >= 4 ? 4 : ROOM >= 2 ? 2 : 1;  // for one row
  static constexpr int CHUNKS = LINE_CHUNKS / TEAM;
  static_assert(ROOM > 0, "each row needs a thread");

  const int own_row = (threadIdx.x + SUMMERS - THREADS) / TEAM, member = threadIdx.x % TEAM;
  const int row = blockIdx.x % SHARERS * OWN_ROWS + own_row;
  const bool has_row = own_row < OWN_ROWS && row < BLOCK_ROWS;
  float sums[2] = {}, squares[2] = {};
  // Added a step late, so that the products never wait for their load.
  Held<Element, CHUNK_DEPTH, CHUNK_DEPTH> chunks[CHUNKS] = {};

  DEVICE void add_chunks() {
#pragma unroll
    for (const auto& values : chunks)
#pragma unroll
      for (int k = 0; k < CHUNK_DEPTH; ++k) {
        const float x = as_float(values[k]);
        sums[k % 2] += x, squares[k % 2] += x * x;
      }
  }

 public:
  // The order of a line's chunks does not matter, so neighbouring rows take other banks.
  DEVICE void add_slab(const char* slab) {
    add_chunks();
    pin_register(sums[0]);  // releasing a stage waits for no load, so its chunks must be in use
#pragma unroll
    for (int i = 0; i < CHUNKS; ++i) {
      const int chunk = CHUNKS * member + (i ^ row % CHUNKS);
      const int offset = (has_row ? row : 0) * LINE_BYTES + chunk * 16;
      const auto first = reinterpret_cast<const Element*>(slab + offset);
      chunks[i] = load_held<CHUNK_DEPTH, CHUNK_DEPTH>(first, 1);
    }
  }

  // Call this once the last slab is added, and `put` once the results have begun.
  DEVICE void share(TileResults& results) {
    add_chunks();
    sums[0] += sums[1], squares[0] += squares[1];
#pragma unroll
    for (int mask = 1; mask < TEAM; mask *= 2)
      sums[0] += shuffle_xor(sums[0], mask), squares[0] += shuffle_xor(squares[0], mask);
#if SHARERS > 1
    for (int partner = member; has_row && partner < SHARERS; partner += TEAM)
      results.send_moments(partner, row, sums[0], squares[0]);
#endif
  }

  DEVICE void put(TileResults& results) const {
    if (SHARERS == 1 && has_row && member == 0) results.put_moments(0, row, sums[0], squares[0]);
  }
};

#else

struct SlabMoments {
  DEVICE void add_slab(const char*) {}
  DEVICE void share(TileResults&) {}
  DEVICE void put(TileResults&) const {}
};

#endif
