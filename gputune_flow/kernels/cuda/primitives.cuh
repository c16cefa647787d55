// Every line of PTX that the portable templates use. The tests have a host version of this file.

#define DEVICE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

typedef unsigned short half_bits;
enum class bfloat_bits : unsigned short {};
enum class float8_bits : unsigned char {};  // e4m3

template <typename First, typename Second>
constexpr bool IS_SAME = false;
template <typename Type>
constexpr bool IS_SAME<Type, Type> = true;

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char block_memory[];
  return block_memory;
}

DEVICE unsigned shared_memory_bytes() {
  unsigned bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

DEVICE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE void sync_warp() { __syncwarp(); }
DEVICE void sync_block() { __syncthreads(); }

DEVICE void idle_for(unsigned cycles) {
  for (const unsigned start = clock(); unsigned(clock()) - start < cycles;) {}
}

// A barrier for the block's first COUNT threads alone.
template <int COUNT>
DEVICE void sync_threads() { asm volatile("bar.sync 1, %0;" :: "n"(COUNT) : "memory"); }

DEVICE float shuffle(float value, int lane) { return __shfl_sync(~0u, value, lane); }
DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
DEVICE unsigned vote(bool is_set) { return __ballot_sync(~0u, is_set); }
// Shows the compiler that every lane has this value.
DEVICE int same_in_warp(int value) { return __shfl_sync(~0u, value, 0); }

DEVICE void raise_in_block(int* shared, int least) { atomicMax(shared, least); }
DEVICE void add_in_block(int* shared, int term) { atomicAdd(shared, term); }

// The lowest `count` bits, or all 32.
DEVICE unsigned low_bits(unsigned count) { return __funnelshift_lc(~0u, 0, count); }

// (bits & mask) | others. The compiler would take two instructions for two constants.
DEVICE unsigned masked_into(unsigned bits, unsigned mask, unsigned others) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(others));
  return bits;
}

DEVICE float float_from_bits(unsigned bits) { return __uint_as_float(bits); }
DEVICE unsigned bits_of(float value) { return __float_as_uint(value); }
DEVICE float fast_divide(float x, float y) { return __fdividef(x, y); }

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float half_to_float(half_bits bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE half_bits float_to_half(float value) {
  half_bits bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Sixteen bytes that are read only once, and so should push nothing out of L1.
DEVICE void load_past_cache(unsigned* to, const void* from) {
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}

// Adds the four products of one word's unsigned bytes and another's signed ones.
DEVICE int add_byte_products(int sum, unsigned left, unsigned right) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
  return sum;
}

// Of each half of the words, as an unsigned integer.
DEVICE unsigned larger_shorts(unsigned x, unsigned y) {
#if __CUDA_ARCH__ >= 900
  asm("max.u16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
#else
  asm("vmax2.u32.u32.u32 %0, %0, %1, %0;" : "+r"(x) : "r"(y));
#endif
  return x;
}

// Rounds to even and saturates; NaN gives 0. From sm_89, each pair takes one instruction.
DEVICE unsigned push_two_bytes(unsigned word, float low, float high) {
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
      : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  return word;
}

// Unlike fmaxf and fminf, these pass NaN on.
DEVICE float op_max(float x, float y) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
#else
  return x > y || x != x ? x : y;
#endif
}

DEVICE float op_min(float x, float y) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
#else
  return x < y || x != x ? x : y;
#endif
}

#if __CUDA_ARCH__ >= 800

// Here and below, a half is a float16 or a bfloat16.
template <typename Half = half_bits>
DEVICE unsigned pack_halves(float low, float high) {
  unsigned bits;
  if constexpr (IS_SAME<Half, bfloat_bits>)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

DEVICE bfloat_bits float_to_bfloat(float value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bfloat_bits(bits);
}

DEVICE unsigned multiply_add_halves(unsigned x, unsigned y, unsigned z) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
  return x;
}

// The tensor cores would truncate, and that bias adds up over a deep network.
DEVICE unsigned round_to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// Starts a 16-byte copy to shared memory; writes zeros instead where not `valid`.
template <bool THROUGH_L1 = false>
DEVICE void copy_async(void* to, const void* from, bool valid) {
  const int bytes = valid ? 16 : 0;
  if (THROUGH_L1)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int STILL_PENDING>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(STILL_PENDING) : "memory");
}

// Four 8x8 matrices of 16-bit values; each lane gives the address of one 16-byte row.
DEVICE void load_matrices(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)) : "memory");
}

DEVICE void load_matrices_transposed(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)) : "memory");
}

// A 16x8 tile of sums, over 32 bytes of depth: 8 tf32 values, 16 halves or 32 of 8 bits.
#define MMA(shape_and_types, bind)                                                         \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}," \
      " {%0, %1, %2, %3};"                                                                 \
      : bind(sums[0]), bind(sums[1]), bind(sums[2]), bind(sums[3])                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <typename Element, typename Sum>
DEVICE void multiply_tile(Sum (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (IS_SAME<Element, unsigned char>)
    MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  else if constexpr (IS_SAME<Element, float8_bits>)
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  else if constexpr (IS_SAME<Element, bfloat_bits>)
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  else if constexpr (IS_SAME<Element, half_bits>)
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  else
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
}

#endif

#if __CUDA_ARCH__ >= 890

DEVICE float float8_to_float(float8_bits bits) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((unsigned short)bits));
  return half_to_float(halves);
}

DEVICE unsigned short float8_pair(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float8_bits float_to_float8(float x) { return float8_bits(float8_pair(x, 0) & 0xff); }

#endif

#if __CUDA_ARCH__ >= 900

// Dependent launch: until it has waited, a kernel may touch nothing but constants.
DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

DEVICE void prefetch_to_l2(const void* from, unsigned bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
}

#else

DEVICE void wait_for_previous_kernel() {}
DEVICE void let_next_kernel_start() {}
DEVICE void prefetch_to_l2(const void*, unsigned) {}

#endif
