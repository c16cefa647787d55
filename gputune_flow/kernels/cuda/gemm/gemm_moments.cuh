// The sums of a matmul's left rows and of their squares, for an epilogue that reads their moments.
// The tensor cores work them out from a band of 16 rows, which they multiply by ones and by itself.
#include "gemm_slabs.cuh"

class BandMoments {
  static constexpr unsigned ONES = IS_SAME<Element, half_bits>     ? 0x3c003c00
                                   : IS_SAME<Element, bfloat_bits> ? 0x3f803f80
                                                                   : 0x3f800000;
  float sums[4] = {}, upper_squares[4] = {}, lower_squares[4] = {};

 public:
  DEVICE void add(const unsigned (&band)[4]) {
#if HAS_MOMENTS
    multiply_tile<Element>(sums, band, ONES, ONES);
    multiply_tile<Element>(upper_squares, band, band[0], band[2]);
    multiply_tile<Element>(lower_squares, band, band[1], band[3]);
#endif
  }

  // The squares are on the diagonals, and one lane of each four holds an element of those.
  DEVICE void put(TileResults& results, int warp_layer, int first_row) const {
    const int lane = threadIdx.x % 32, row = lane / 4;
    if (lane % 4 != row / 2) return;
    const float upper = row % 2 ? upper_squares[1] : upper_squares[0];
    const float lower = row % 2 ? lower_squares[3] : lower_squares[2];
    results.put_moments(warp_layer, first_row + row, sums[0], upper);
    results.put_moments(warp_layer, first_row + row + 8, sums[2], lower);
  }
};
