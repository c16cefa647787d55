// A tile of a conv that a window follows. The block makes PATCH_HEIGHT by PATCH_WIDTH results,
// whose windows span a region of the conv's image. The tile's rows are the pixels of that region
// that lie inside the image, line after line.

constexpr int span_of(int results, int step, int taps, int dilation) {
  return (results - 1) * step + (taps - 1) * dilation + 1;
}

constexpr int REGION_HEIGHT = span_of(PATCH_HEIGHT, THEN_STEP_Y, THEN_HEIGHT, THEN_DILATION_Y);
constexpr int REGION_WIDTH = span_of(PATCH_WIDTH, THEN_STEP_X, THEN_WIDTH, THEN_DILATION_X);

// The last patch of a line or a column overlaps the one before it, so that every patch is whole.
struct Patch {
  Index image;
  int first_y, first_x;  // of its results
  int top, left;         // of its region, which may start in the padding

  DEVICE explicit Patch(Index first_row) {
    constexpr int DOWN = CEIL_DIV(OUTPUT_HEIGHT, PATCH_HEIGHT);
    constexpr int ACROSS = CEIL_DIV(OUTPUT_WIDTH, PATCH_WIDTH);
    const Index number = first_row / BLOCK_ROWS;
    image = number / (DOWN * ACROSS);
    first_y = LESSER(number / ACROSS % DOWN * PATCH_HEIGHT, OUTPUT_HEIGHT - PATCH_HEIGHT);
    first_x = LESSER(number % ACROSS * PATCH_WIDTH, OUTPUT_WIDTH - PATCH_WIDTH);
    top = first_y * THEN_STEP_Y - THEN_PAD_Y;
    left = first_x * THEN_STEP_X - THEN_PAD_X;
  }

  // Where a row of the tile lies in the image.
  DEVICE int y_of(unsigned row) const { return ramp(top) + row / INSIDE_WIDTH; }
  DEVICE int x_of(unsigned row) const { return ramp(left) + row % INSIDE_WIDTH; }

  DEVICE bool holds(int y, int x) const {
    return y < LESSER(top + REGION_HEIGHT, RESULT_HEIGHT) &&
           x < LESSER(left + REGION_WIDTH, RESULT_WIDTH);
  }

  DEVICE bool has_padding() const {
    return top < 0 || left < 0 || !holds(top + REGION_HEIGHT - 1, left + REGION_WIDTH - 1);
  }
};
