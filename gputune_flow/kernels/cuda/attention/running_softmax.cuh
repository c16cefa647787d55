// Softmax over scores that arrive in parts: weights are relative to the largest score so far.

// While every score is minus infinity, every weight is 0 rather than NaN.
DEVICE float weight_of(float score, float largest) {
  return fast_exp(score - (largest == MINUS_INFINITY ? 0.0f : largest));
}

// For an empty row this is infinity, which makes its results NaN, as a plain softmax does.
DEVICE float normaliser(float total) {
  return EMPTY_ROWS_ZERO && total == 0.0f ? 0.0f : op_div(1.0f, total);
}

// Under a causal mask the last queries take the longest, so their blocks start first: those of all
// heads, if the cache holds all heads' keys.
struct QueryBlock {
  Index head, first_query;
  bool is_past_the_end;

  DEVICE QueryBlock(const Pointers& p, Index number, int queries) {
    const Index count = CEIL_DIV(QUERIES, queries);
    head = HEADS_TAKE_TURNS ? number % HEADS : number / count;
    first_query = (count - 1 - (HEADS_TAKE_TURNS ? number / HEADS : number % count)) * queries;
    is_past_the_end = SIZES_VARY && number >= HEADS * count;
  }
};
