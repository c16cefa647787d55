// Conv and matmul as one problem: GROUPS products of [ROWS, DEPTH] by [COLUMNS, DEPTH].
// A side splits an element's address into a line (row or column) and a depth, so that a kernel
// works each out once and combines them many times.

#define ROW_TILES Index(CEIL_DIV(ROWS, BLOCK_ROWS))
#define COLUMN_TILES Index(CEIL_DIV(COLUMNS, BLOCK_COLUMNS))
#define TILES (GROUPS * ROW_TILES * COLUMN_TILES)

// The blocks of a cluster share a tile, so they all give the same answer.
DEVICE bool is_past_the_end(const Pointers& p) { return SIZES_VARY && blockIdx.x / SPLIT >= TILES; }

struct Tile {
  Index group, first_row, first_column;
  int part;  // which of the SPLIT parts of the depth

  DEVICE explicit Tile(const Pointers& p, Index number = blockIdx.x) {
    const Index tile = number / SPLIT;
    part = number % SPLIT;
    // Neighbours run on SMs that share a path to L2, where their reads of one line count once. So
    // tiles are numbered across the SHARERS, down a stack, across the matrix, and then down it.
    const Index stack = ROWS_FIRST ? ROW_TILES : STACKED_TILES;
    const Index column = tile / SHARERS / stack * SHARERS + tile % SHARERS;
    first_column = column % COLUMN_TILES * BLOCK_COLUMNS;
    first_row = (column / COLUMN_TILES * stack + tile / SHARERS % stack) % ROW_TILES * BLOCK_ROWS;
    group = GROUPS == 1 ? 0 : tile / COLUMN_TILES / ROW_TILES;
  }
};

// Lines past the end repeat the last one: their results are never stored.
struct RightSide {
  typedef Index Line;
  typedef Index Depth;
  static constexpr bool CONTIGUOUS = RIGHT_CONTIGUOUS, REREAD = false;

  static DEVICE auto data(const Pointers& p) { return p.input1; }
  static DEVICE Line line(const Pointers& p, const Tile& tile, int index) {
    const Index group = tile.group, column = LESSER(tile.first_column + index, COLUMNS - 1);
    return RIGHT_LINE_OFFSET;
  }
  static DEVICE Depth depth(const Pointers& p, Index k) { return RIGHT_DEPTH_OFFSET; }
  static DEVICE bool locate(const Pointers& p, Line line, Depth depth, Index& offset) {
    offset = line + depth;
    return true;
  }
};

#if IS_CONV

// A row is a pixel of the result; the depth runs over the window's taps, then the channels.
// An image is a volume of one plane, so its z is always 0.
struct LeftSide {
  struct Line {
    Index offset;
    int z, y, x;
  };
  typedef Line Depth;
  static constexpr bool CONTIGUOUS = LEFT_CONTIGUOUS, REREAD = TAPS_THROUGH_L1;

#ifdef IMAGE_IN_SCRATCH
  static DEVICE auto data(const Pointers& p) { return decltype(p.input0)(p.scratch); }
#else
  static DEVICE auto data(const Pointers& p) { return p.input0; }
#endif

  static DEVICE Line line(const Pointers& p, const Tile& tile, int index) {
#ifdef PATCH_HEIGHT
    const Patch patch(tile.first_row);
    const int y = LESSER(patch.y_of(index), RESULT_HEIGHT - 1) * STEP_Y - PAD_Y;
    const int x = LESSER(patch.x_of(index), RESULT_WIDTH - 1) * STEP_X - PAD_X;
    const Line found = positioned(p, IMAGE_OFFSET + patch.image * IMAGE_STRIDE, 0, y, x);
    return {worked_out(found.offset), 0, y, x};
#else
    const Index row = LESSER(tile.first_row + index, ROWS - 1);
    const Index image = row / (RESULT_PLANES * RESULT_HEIGHT * RESULT_WIDTH);
    const int z = row / (RESULT_HEIGHT * RESULT_WIDTH) % RESULT_PLANES;
    const int y = row / RESULT_WIDTH % RESULT_HEIGHT, x = row % RESULT_WIDTH;
    const Index offset =
        IMAGE_OFFSET + image * IMAGE_STRIDE + tile.group * CHANNELS * CHANNEL_STRIDE;
    if (TRANSPOSED) return {offset, z + PAD_Z, y + PAD_Y, x + PAD_X};
    return positioned(p, offset, z * STEP_Z - PAD_Z, y * STEP_Y - PAD_Y, x * STEP_X - PAD_X);
#endif
  }

  static DEVICE Depth depth(const Pointers& p, Index k) {
    const Index tap = k / CHANNELS, offset = k % CHANNELS * CHANNEL_STRIDE;
    const Index line = tap / WINDOW_WIDTH, plane = IS_VOLUME ? line / WINDOW_HEIGHT : 0;
    const int z = plane * DILATION_Z, y = (line - plane * WINDOW_HEIGHT) * DILATION_Y;
    const int x = tap % WINDOW_WIDTH * DILATION_X;
    if (TRANSPOSED) return {offset, -z, -y, -x};
    return positioned(p, offset, z, y, x);
  }

  static DEVICE bool locate(const Pointers& p, const Line& line, const Depth& depth,
                            Index& offset) {
    // A negative position wraps, and so is outside.
    const unsigned z = line.z + depth.z, y = line.y + depth.y, x = line.x + depth.x;
    offset = line.offset + depth.offset;
    if (!TRANSPOSED)
      return !READS_PADDING ||
             ((!IS_VOLUME || z < IMAGE_PLANES) && y < IMAGE_HEIGHT && x < IMAGE_WIDTH);
    offset += position(p, z / STEP_Z, y / STEP_Y, x / STEP_X);
    return (!IS_VOLUME || (z % STEP_Z == 0 && z / STEP_Z < IMAGE_PLANES)) && y % STEP_Y == 0 &&
           x % STEP_X == 0 && y / STEP_Y < IMAGE_HEIGHT && x / STEP_X < IMAGE_WIDTH;
  }

  static DEVICE Index position(const Pointers& p, Index z, Index y, Index x) {
    return z * Z_STRIDE + y * Y_STRIDE + x * X_STRIDE;
  }

  static DEVICE Line positioned(const Pointers& p, Index offset, int z, int y, int x) {
    return {Index(offset + Index(z) * Z_STRIDE + Index(y) * Y_STRIDE + Index(x) * X_STRIDE), z, y,
            x};
  }
};

DEVICE Index result_row(const Pointers& p, Index group, Index row) { return row; }
DEVICE Index result_column(const Pointers& p, Index group, Index column) {
  return group * COLUMNS + column;
}

#else

struct LeftSide : RightSide {
  static constexpr bool CONTIGUOUS = LEFT_CONTIGUOUS;

  static DEVICE auto data(const Pointers& p) { return p.input0; }
  static DEVICE Line line(const Pointers& p, const Tile& tile, int index) {
    const Index row = tile.group * ROWS + LESSER(tile.first_row + index, ROWS - 1);
    return LEFT_LINE_OFFSET;
  }
  static DEVICE Depth depth(const Pointers& p, Index k) { return LEFT_DEPTH_OFFSET; }
};

DEVICE Index result_row(const Pointers& p, Index group, Index row) { return group * ROWS + row; }
DEVICE Index result_column(const Pointers& p, Index group, Index column) { return column; }

#endif

// One element; `outside` in the padding, and where the depth is not `wanted`.
template <typename Side>
DEVICE Result read_element(const Pointers& p, const typename Side::Line& line,
                           const typename Side::Depth& depth, bool wanted, Result outside = 0) {
  Index offset;
  const bool valid = Side::locate(p, line, depth, offset) && wanted;
  // Loading always, from a safe address, leaves no branch between a thread's many loads.
  const Result value = widened(Side::data(p)[valid ? offset : 0]);
  return valid ? value : outside;
}
