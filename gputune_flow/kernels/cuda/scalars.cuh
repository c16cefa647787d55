// Types and scalar functions that every template, and the generated expressions, rely on.
#include "primitives.cuh"
#include "signals.cuh"

typedef long long int64;
typedef INDEX_TYPE Index;

#define MINUS_INFINITY float_from_bits(0xff800000u)
#define CEIL_DIV(x, y) (((x) + (y) - 1) / (y))
#define LESSER(x, y) ((x) < (y) ? (x) : (y))

template <typename Size>
DEVICE Size ramp(Size size) { return size > 0 ? size : 0; }

DEVICE float bfloat_to_float(bfloat_bits upper) { return float_from_bits(unsigned(upper) << 16); }

// Rounds to that many of a float's high bits, with ties to even.
template <int KEPT>
DEVICE unsigned high_bits_of(float value) {
  const unsigned bits = bits_of(value), is_odd = bits >> (32 - KEPT) & 1;
  return (bits + (0x7fffffffu >> KEPT) + is_odd) >> (32 - KEPT);
}

// Later cards have instructions for these conversions.
#if __CUDA_ARCH__ < 800
DEVICE bfloat_bits float_to_bfloat(float x) {
  return bfloat_bits(x != x ? 0x7fff : high_bits_of<16>(x));
}
#endif

#if __CUDA_ARCH__ < 890
DEVICE float float8_to_float(float8_bits bits) {
  const unsigned sign = unsigned(bits) & 0x80, size = unsigned(bits) & 0x7f;
  return 256.0f * half_to_float(size == 0x7f ? 0x7fff : sign << 8 | size << 7);
}

DEVICE float8_bits float_to_float8(float x) {
  const float size = fminf(fabsf(x), 448.0f);
  const unsigned code = size < 0x1p-6f ? rintf(size * 512) : high_bits_of<12>(size * 0x1p-120f);
  return float8_bits(x != x ? 0x7f : (bits_of(x) >> 24 & 0x80) | code);
}

DEVICE unsigned short float8_pair(float low, float high) {
  return unsigned(float_to_float8(high)) << 8 | unsigned(float_to_float8(low));
}
#endif

DEVICE float as_float(float value) { return value; }
DEVICE float as_float(half_bits value) { return half_to_float(value); }
DEVICE float as_float(bfloat_bits value) { return bfloat_to_float(value); }
DEVICE float as_float(float8_bits value) { return float8_to_float(value); }

// A factor or a pooled value, in the type that its sums have.
template <typename Stored>
DEVICE float widened(Stored value) { return as_float(value); }
DEVICE int widened(unsigned char code) { return code; }
DEVICE int widened(signed char code) { return code; }

// The exchanges between threads move any 32 bits.
DEVICE int shuffle_xor(int value, int mask) {
  return bits_of(shuffle_xor(float_from_bits(value), mask));
}
DEVICE float as_float_bits(float value) { return value; }
DEVICE float as_float_bits(int value) { return float_from_bits(value); }

constexpr float LOG2_E = 1.442695041f;
DEVICE float fast_exp(float x) { return fast_exp2(x * LOG2_E); }

// An integer in the order of the floats, with both zeros equal and NaN above all.
DEVICE int64 float_rank(float x) {
  const int magnitude = bits_of(x) & 0x7fffffffu;
  return x != x ? 0x7fffffff : x < 0 ? -magnitude : magnitude;
}

// The fast division takes the reciprocal of a huge divisor for 0. A constant one folds this away.
DEVICE float op_div(float x, float y) {
  if (FULL_PRECISION) return x / y;
  const float scale = fabsf(y) > 0x1p126f ? 0.25f : 1.0f;
  return fast_divide(x * scale, y * scale);
}

DEVICE float op_exact_div(float x, float y) { return x / y; }
DEVICE float op_abs(float x) { return fabsf(x); }
DEVICE float op_exp(float x) { return expf(x); }
DEVICE float op_log(float x) { return logf(x); }
DEVICE float op_log1p(float x) { return log1pf(x); }
DEVICE float op_sqrt(float x) { return sqrtf(x); }
DEVICE float op_rsqrt(float x) { return rsqrtf(x); }
DEVICE float op_root(float x) { return x == MINUS_INFINITY ? -x : sqrtf(x + 0.0f); }
DEVICE float op_fmod(float x, float y) { return fmodf(x, y); }
DEVICE float op_tanh(float x) { return tanhf(x); }
DEVICE float op_sigmoid(float x) { return fast_divide(1.0f, 1.0f + fast_exp(-x)); }
DEVICE float op_sin(float x) { return sinf(x); }
DEVICE float op_cos(float x) { return cosf(x); }
DEVICE float op_floor(float x) { return floorf(x); }
DEVICE float op_ceil(float x) { return ceilf(x); }
DEVICE float op_round(float x) { return rintf(x); }
DEVICE float op_pow(float x, float y) { return powf(x, y); }

// erf(|x| * slope) in a third of erff's instructions. The polynomial is a minimax fit of
// -log2(erfc(x)) / x, into which a constant slope folds; the result is within 1e-6 of erf.
DEVICE float erf_of_size(float x, float slope) {
  const float size = fabsf(x), square = slope * slope;
  float fit = 0.0029441905f * square * square * slope * size - 0.029590154f * square * square;
  fit = (fit * size + 0.14866576f * square * slope) * size + 0.9185093f * square;
  return 1.0f - fast_exp2(-size * (fit * size + 1.627889f * slope));
}

DEVICE float op_erf(float x) { return FULL_PRECISION ? erff(x) : copysignf(erf_of_size(x, 1), x); }

// x / 2 * (1 + erf(x * slope)), for a slope above 0. Halved first, the largest floats stay finite.
DEVICE float op_gelu(float x, float slope) {
  const float half = 0.5f * x;
  return fmaf(fabsf(half), erf_of_size(x, slope), half);
}

DEVICE int op_max(int x, int y) { return x > y ? x : y; }
DEVICE float op_dequantize(int code, float scale, float zero) { return (code - zero) * scale; }

// x / scale for a normal scale, with no branch. Neighbours share the reciprocal, whose two parts
// hold 44 bits, so the quotient is exact at a tie. They have one sign, so infinities stay.
DEVICE float steps_in(float x, float scale) {
  const float reciprocal = fast_divide(1.0f, scale), most = reciprocal * (1 - 0x1p-22f);
  return fmaf(x, most, x * (fmaf(-most, scale, 1.0f) * reciprocal));
}

// Beside ROUNDER a float has no fraction, and its low bits are the integer. The conversion
// instructions would run at an eighth of the rate of these additions.
constexpr float ROUNDER = 0x1.8p23f;

DEVICE float rounded_plus(float x, float zero) { return x + ROUNDER - (ROUNDER - zero); }

DEVICE int nearest_integer(float x) { return bits_of(x + ROUNDER) - bits_of(ROUNDER); }

DEVICE int op_quantize(float x, float zero, float lowest, float highest) {
  return nearest_integer(fminf(fmaxf(x, lowest - zero), highest - zero)) + nearest_integer(zero);
}

// For a code that op_quantize has just made with this zero point: the integer arithmetic cancels.
DEVICE float op_dequantize_made(int code, float scale, float zero) {
  return (float_from_bits(code - nearest_integer(zero) + bits_of(ROUNDER)) - ROUNDER) * scale;
}

constexpr float BYTE_BASE = 0x1p23f;  // the same as ROUNDER, for what is never negative

DEVICE float op_dequantize_byte(int code, float scale, float zero) {
  return (float_from_bits(code + bits_of(BYTE_BASE)) - (BYTE_BASE + zero)) * scale;
}

// As exact in one instruction, since a scale times BYTE_BASE is.
DEVICE float op_dequantize_from_zero(int code, float scale, float /* zero */) {
  return fmaf(float_from_bits(code + bits_of(BYTE_BASE)), scale, -BYTE_BASE * scale);
}

DEVICE Index wrap_position(int64 position, int64 size) {
  if (position < 0) position += size;
  return position < 0 ? 0 : LESSER(position, size - 1);
}

// From sm_90 a kernel starts beside the one before it, and waits for it. It lets the next one start
// then, at once (so that several may be loading their weights), not before its blocks end, or
// when only its results remain to be stored. These are `overlap` 2, 3, 4 and 1.
enum Moment { AFTER_WAITING, AT_ONCE, AT_THE_END, AT_STORING };

// The launch tells it by its shared memory's size, so that all four share one binary.
DEVICE void reach(Moment moment) {
  if (shared_memory_bytes() % 4 == moment) let_next_kernel_start();
}

// The assembler would put arithmetic off until its result is needed, which is after the wait for
// the previous kernel. It does not move a shuffle. Whole warps must call this.
template <typename Integer>
DEVICE Integer worked_out(Integer value) {
  return sizeof(value) == 4 ? shuffle_xor(int(value), 0) : value;
}

DEVICE void begin_dependent_work() {
  reach(AT_ONCE);
  wait_for_previous_kernel();
  reach(AFTER_WAITING);
}

DEVICE void begin_storing() { reach(AT_STORING); }

// Whether this block is a placeholder, as overlap.py describes them. If so, it has kept its SM for
// about as long as the next kernel's blocks take to arrive.
DEVICE bool held_a_place(Index working_blocks) {
  if (SIZES_VARY || blockIdx.x < working_blocks) return false;
  begin_dependent_work();
  idle_for(1500);
  return true;
}
