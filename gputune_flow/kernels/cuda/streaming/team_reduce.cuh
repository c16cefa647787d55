// Combines values over a team of threads.

struct Sum {
  static DEVICE float start() { return 0.0f; }
  static DEVICE float combine(float x, float y) { return x + y; }
};

struct Max {
  static DEVICE float start() { return MINUS_INFINITY; }
  static DEVICE float combine(float x, float y) { return op_max(x, y); }
};

DEVICE int64 shuffle_xor(int64 value, int mask) {
  const unsigned low = bits_of(shuffle_xor(float_from_bits(value), mask));
  const unsigned high = bits_of(shuffle_xor(float_from_bits(value >> 32), mask));
  return (unsigned long long)high << 32 | low;
}

// A team is MEMBERS threads whose ids lie SPACING apart; both are powers of two. Every member gets
// the result. The whole block must call this, each time with its own COUNT * THREADS values.
template <typename Operation, int SPACING, int MEMBERS = TEAM, int COUNT, typename Value>
DEVICE void reduce_over_team(Value (&values)[COUNT], Value* exchange) {
  constexpr int SPAN = MEMBERS * SPACING, OUTER_SPACING = SPACING > 32 ? SPACING : 32;
#pragma unroll
  for (int mask = SPACING; mask < LESSER(SPAN, 32); mask *= 2)
#pragma unroll
    for (Value& value : values) value = Operation::combine(value, shuffle_xor(value, mask));
  if (SPAN <= OUTER_SPACING) return;

#pragma unroll
  for (int i = 0; i < COUNT; ++i) exchange[i * THREADS + threadIdx.x] = values[i];
  sync_block();
  const int first = threadIdx.x / SPAN * SPAN + threadIdx.x % OUTER_SPACING;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    values[i] = exchange[i * THREADS + first];
#pragma unroll
    for (int other = OUTER_SPACING; other < SPAN; other += OUTER_SPACING)
      values[i] = Operation::combine(values[i], exchange[i * THREADS + first + other]);
  }
}
