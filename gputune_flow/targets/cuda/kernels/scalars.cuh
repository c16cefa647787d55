// Types and scalar functions that every template, and the generated expressions, rely on.
#include "primitives.cuh"

typedef long long int64;
typedef INDEX_TYPE Index;

#define MINUS_INFINITY float_from_bits(0xff800000u)
#define CEIL_DIV(x, y) (((x) + (y) - 1) / (y))
#define LESSER(x, y) ((x) < (y) ? (x) : (y))

DEVICE float as_float(float value) { return value; }
DEVICE float as_float(half_bits value) { return half_to_float(value); }

DEVICE float op_div(float x, float y) { return EXACT_DIVISION ? x / y : fast_divide(x, y); }
DEVICE float op_abs(float x) { return fabsf(x); }
DEVICE float op_exp(float x) { return expf(x); }
DEVICE float op_log(float x) { return logf(x); }
DEVICE float op_sqrt(float x) { return sqrtf(x); }
DEVICE float op_erf(float x) { return erff(x); }
DEVICE float op_tanh(float x) { return tanhf(x); }
DEVICE float op_sigmoid(float x) { return fast_divide(1.0f, 1.0f + fast_exp(-x)); }
DEVICE float op_sin(float x) { return sinf(x); }
DEVICE float op_cos(float x) { return cosf(x); }
DEVICE float op_floor(float x) { return floorf(x); }
DEVICE float op_ceil(float x) { return ceilf(x); }
DEVICE float op_round(float x) { return rintf(x); }
DEVICE float op_pow(float x, float y) { return powf(x, y); }

DEVICE Index wrap_position(int64 position, int64 size) {
  if (position < 0) position += size;
  return position < 0 ? 0 : LESSER(position, size - 1);
}

// The `overlap` knob: 0 runs after the previous kernel. 1 and 2 start beside it, and let the next
// kernel start when only the results remain to be stored (1), or at once (2).
DEVICE void begin_dependent_work() {
  if (OVERLAP > 0) wait_for_previous_kernel();
  if (OVERLAP == 2) let_next_kernel_start();
}

DEVICE void begin_storing() {
  if (OVERLAP == 1) let_next_kernel_start();
}
