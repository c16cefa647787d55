// The host version of primitives.cuh, signals.cuh and hopper.cuh.
#include "machine.h"

#define DEVICE inline
#define KERNEL(...) extern "C" void
#define TENSOR_MAP_PARAMETER const TensorMap&

typedef unsigned short half_bits;
enum class bfloat_bits : unsigned short {};
enum class float8_bits : unsigned char {};  // e4m3

template <typename First, typename Second>
constexpr bool IS_SAME = __is_same(First, Second);
template <typename Element>
constexpr Factors FACTORS = IS_SAME<Element, unsigned char> ? BYTES
                            : IS_SAME<Element, float8_bits> ? FLOAT8
                            : IS_SAME<Element, bfloat_bits> ? BFLOATS
                            : IS_SAME<Element, half_bits>   ? HALVES
                                                            : TF32;

extern "C" float fabsf(float), expf(float), logf(float), sqrtf(float), erff(float), tanhf(float),
    sinf(float), cosf(float), floorf(float), ceilf(float), rintf(float), powf(float, float),
    fmaxf(float, float), copysignf(float, float), exp2f(float), log1pf(float),
    fmodf(float, float), fmaf(float, float, float), fminf(float, float);

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_divide(float x, float y) { return x * (fabsf(y) > 0x1p126f ? 0 / y : 1 / y); }
inline float op_max(float x, float y) { return x > y || x != x ? x : y; }
inline float op_min(float x, float y) { return x < y || x != x ? x : y; }

inline float float_from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }
inline float half_to_float(half_bits bits) { return __builtin_bit_cast(_Float16, bits); }
inline half_bits float_to_half(float x) { return __builtin_bit_cast(half_bits, _Float16(x)); }
inline bfloat_bits float_to_bfloat(float);  // in scalars.cuh, as for the oldest cards
template <typename Half = half_bits>
unsigned pack_halves(float low, float high) {
  if (IS_SAME<Half, bfloat_bits>)
    return unsigned(float_to_bfloat(low)) | unsigned(float_to_bfloat(high)) << 16;
  return float_to_half(low) | unsigned(float_to_half(high)) << 16;
}
inline unsigned multiply_add_halves(unsigned x, unsigned y, unsigned z) {
  const auto part = [=](int shift) {
    return fmaf(half_to_float(x >> shift), half_to_float(y >> shift), half_to_float(z >> shift));
  };
  return pack_halves(part(0), part(16));
}
inline unsigned round_to_tf32(float x) {
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  return x == x ? bits + 0x1000 : bits;
}

inline unsigned masked_into(unsigned bits, unsigned mask, unsigned others) {
  return (bits & mask) | others;
}
inline unsigned larger_shorts(unsigned x, unsigned y) {
  return ((x > y ? x : y) & 0xffff0000) | ((x << 16 > y << 16 ? x : y) & 0xffff);
}
inline unsigned push_two_bytes(unsigned word, float low, float high) {
  const auto byte = [](float x) { return unsigned(rintf(fminf(fmaxf(x, 0), 255))); };
  return word << 16 | byte(high) << 8 | byte(low);
}
inline void load_past_cache(unsigned* to, const void* from) {
  struct alignas(16) Words { unsigned each[4]; };
  const Words words = *static_cast<const Words*>(from);
  __builtin_memcpy(to, words.each, sizeof words);
}
inline int add_byte_products(int sum, unsigned left, unsigned right) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += (unsigned char)(left >> shift) * (signed char)(right >> shift);
  return sum;
}

inline char* shared_memory() { return block_shared_memory(-1); }
inline void sync_warp() { shuffle(0, 0); }
inline float shuffle_xor(float value, int mask) { return shuffle(value, threadIdx.x ^ mask); }
inline int same_in_warp(int value) { return bits_of(shuffle(float_from_bits(value), 0)); }
inline unsigned low_bits(unsigned count) { return count < 32 ? (1u << count) - 1 : ~0u; }

template <int COUNT>
void sync_threads() { sync_first_threads(COUNT); }
template <bool THROUGH_L1 = false>
void copy_async(void* to, const void* from, bool valid) { start_copy(to, from, valid); }
template <int STILL_PENDING>
void wait_for_copies() { land_copies(STILL_PENDING); }

inline void load_matrices(unsigned (&to)[4], const void* row) {
  load_warp_matrices(to, row, false);
}
inline void load_matrices_transposed(unsigned (&to)[4], const void* row) {
  load_warp_matrices(to, row, true);
}
template <typename Element, typename Sum>
void multiply_tile(Sum (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiply_warp_tile(sums, a, b0, b1, FACTORS<Element>);
}

inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}
inline unsigned shared_memory_bytes() { return 0; }  // it only says when to call that
inline void prefetch_to_l2(const void*, unsigned) {}
inline void announce_to_cluster() { arrive_at_cluster_barrier(); }
inline void publish_to_cluster() { arrive_at_cluster_barrier(); }
inline void publish_signals_to_cluster() {}
#define IN_CLUSTERS_OF(blocks)
inline SharedAddress shared_address(void* pointer) { return static_cast<char*>(pointer); }
inline SharedAddress address_in_block(int rank, void* own) {
  return block_shared_memory(rank) + (shared_address(own) - shared_memory());
}
inline void store_in_block(int rank, float* to, float value) {
  *reinterpret_cast<float*>(address_in_block(rank, to)) = value;
}
inline void copy_to_block(int rank, void* to, const void* from, int bytes, SharedAddress signal) {
  copy_bytes(address_in_block(rank, to), from, bytes, address_in_block(rank, signal));
}
inline void send_to_block(int rank, float* to, float first, float second, SharedAddress signal) {
  alignas(16) const float pair[2] = {first, second};
  copy_to_block(rank, to, pair, sizeof pair, signal);
}
inline void send_to_block(int rank, float* to, float a, float b, float c, float d,
                          SharedAddress signal) {
  alignas(16) const float four[4] = {a, b, c, d};
  copy_to_block(rank, to, four, sizeof four, signal);
}

inline SharedAddress ring_address() { return shared_memory(); }
inline bool elect_one_lane() { return threadIdx.x % 32 == 0; }
typedef unsigned long ChunkAddress;
inline ChunkAddress chunk_address(SharedAddress byte) { return ChunkAddress(byte) / 16; }
inline int warpgroup_index() { return threadIdx.x / 128; }
template <int COUNT>
void give_up_registers() {}
template <int COUNT>
void claim_registers() {}
inline void publish_stores() {}
inline void raise_in_block(int* shared, int least) { *shared = *shared < least ? least : *shared; }
inline void add_in_block(int* shared, int term) { *shared += term; }
inline void idle_for(unsigned) {}
constexpr auto copy_passing_bytes = copy_bytes;
inline void publish_signals() {}
inline void prefetch_tensor_map(const TensorMap&) {}
inline void send_signal(SharedAddress signal) { expect_bytes(signal, 0); }
inline void copy_pixels(void* to, const TensorMap& map, int channel, int x, int y, int image,
                        int tap_x, int tap_y, SharedAddress signal) {
  copy_voxels(to, map, channel, x, y, 0, image, tap_x, tap_y, 0, signal);
}
inline void copy_rows(void* to, const TensorMap& map, int k, int row, SharedAddress signal) {
  copy_pixels(to, map, k, row, 0, 0, 0, 0, signal);
}
inline void begin_multiplies() {}
template <typename Word>
void pin_register(Word&) {}
template <int STILL_PENDING>
void wait_for_multiplies() { land_multiplies(STILL_PENDING); }
template <typename Element, typename Sum, int COUNT>
void multiply_lines(Sum (&sums)[COUNT], ChunkAddress left, ChunkAddress right, bool adds = true) {
  start_warpgroup_multiply(sums, COUNT, (const char*)(16 * left), (const char*)(16 * right),
                           FACTORS<Element>, adds, false);
}
template <typename Element, int COUNT>
void multiply_transposed_lines(float (&sums)[COUNT], ChunkAddress left, ChunkAddress right) {
  start_warpgroup_multiply(sums, COUNT, (const char*)(16 * left), (const char*)(16 * right),
                           FACTORS<Element>, true, true);
}
template <typename Element, typename Sum, int COUNT>
void multiply_held(Sum (&sums)[COUNT], const unsigned* left, ChunkAddress right) {
  start_multiply_held(sums, COUNT, left, (const char*)(16 * right), FACTORS<Element>, false);
}
template <typename Element>
void multiply_across_lines(float (&sums)[32], const unsigned* left, ChunkAddress right) {
  start_multiply_held(sums, 32, left, (const char*)(16 * right), FACTORS<Element>, true);
}
