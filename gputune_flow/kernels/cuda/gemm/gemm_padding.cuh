// Asynchronous copies can only put zeros around an image. Where a zero point belongs there, its
// share is added afterwards, from the sums of each tap's weights, which follow the packed weights.
// After a ReLU the zero point is 0, and this costs one branch.

DEVICE void add_padding(const Pointers& p, const Tile& tile, Index row, Index column, Result fill,
                        Pack<Result, WIDTH>& sums) {
#ifdef TAP_SUMS_OFFSET
  if (!fill) return;
  constexpr int TAPS = WINDOW_PLANES * WINDOW_HEIGHT * WINDOW_WIDTH;
  const auto line = LeftSide::line(p, tile, row - tile.first_row);
  const auto is_inside = [&](int tap) {
    Index offset;
    return LeftSide::locate(p, line, LeftSide::depth(p, tap * CHANNELS), offset);
  };
  if (!TRANSPOSED && is_inside(0) && is_inside(TAPS - 1)) return;
  const int* first = reinterpret_cast<const int*>(p.input1 + TAP_SUMS_OFFSET) + column;
#pragma unroll 1
  for (int tap = 0; tap < TAPS; ++tap)
    if (!is_inside(tap)) add_pack(sums.lanes, first + (tile.group * TAPS + tap) * COLUMNS, fill);
#endif
}
