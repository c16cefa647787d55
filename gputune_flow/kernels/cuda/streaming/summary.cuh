// What a norm or a softmax needs to know of its values, in a form that parts can be merged in.

enum Mode { LAYER, RMS, SOFTMAX, LOG_SOFTMAX };
constexpr bool EXPONENTIAL = MODE == SOFTMAX || MODE == LOG_SOFTMAX;

// Of some values: their mean and squared deviations, or their largest and the sum of exponentials.
struct Summary {
  float count, centre, spread;

  static DEVICE Summary start() { return {0.0f, EXPONENTIAL ? MINUS_INFINITY : 0.0f, 0.0f}; }

  static DEVICE float term(float x, float centre) {
    if (EXPONENTIAL) return centre == MINUS_INFINITY ? 0.0f : fast_exp(x - centre);
    return (x - centre) * (x - centre);
  }

  static DEVICE Summary combine(const Summary& a, const Summary& b) {
    const float count = a.count + b.count;
    if (EXPONENTIAL) {
      const float top = op_max(a.centre, b.centre);
      return {count, top, a.spread * term(a.centre, top) + b.spread * term(b.centre, top)};
    }
    const float share = b.count / fmaxf(count, 1.0f), gap = b.centre - a.centre;
    return {count, a.centre + gap * share, a.spread + b.spread + gap * share * a.count * gap};
  }
};

DEVICE Summary shuffle_xor(const Summary& own, int mask) {
  return {shuffle_xor(own.count, mask), shuffle_xor(own.centre, mask),
          shuffle_xor(own.spread, mask)};
}
