// The PTX for Hopper's copy engine and warpgroup multiply. The tests have a host version of it.

// The shuffles show the compiler that a value is the same in every lane, and keep it from working
// the value out again at every use.
DEVICE SharedAddress ring_address() { return __shfl_sync(~0u, shared_address(shared_memory()), 0); }
DEVICE int warpgroup_index() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }

DEVICE bool elect_one_lane() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// A whole warpgroup keeps only COUNT registers a thread, or waits until it can have as many.
template <int COUNT>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}
template <int COUNT>
DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}

struct alignas(64) TensorMap {
  char opaque[128];
};
#define TENSOR_MAP_PARAMETER const __grid_constant__ TensorMap

DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

DEVICE void copy_bytes(SharedAddress to, const void* from, int bytes, SharedAddress signal) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               :: "r"(to), "l"(from), "r"(bytes), "r"(signal)
               : "memory");
}

// The same for bytes that L2 should give up before any others.
DEVICE void copy_passing_bytes(SharedAddress to, const void* from, int bytes,
                               SharedAddress signal) {
  asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
               " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1], %2, [%3], policy; }"
               :: "r"(to), "l"(from), "r"(bytes), "r"(signal)
               : "memory");
}

// The map's box of a matrix, as swizzled lines. What lies outside the matrix becomes zeros.
DEVICE void copy_rows(SharedAddress to, const TensorMap& map, int k, int row,
                      SharedAddress signal) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];"
               :: "r"(to), "l"(&map), "r"(k), "r"(row), "r"(signal)
               : "memory");
}

// The same for one tap of successive windows, the first of which has its corner at (x, y).
DEVICE void copy_pixels(SharedAddress to, const TensorMap& map, int channel, int x, int y,
                        int image, unsigned short tap_x, unsigned short tap_y,
                        SharedAddress signal) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image),
                  "r"(signal), "h"(tap_x), "h"(tap_y) : "memory");
}

DEVICE void copy_voxels(SharedAddress to, const TensorMap& map, int channel, int x, int y, int z,
                        int image, unsigned short tap_x, unsigned short tap_y, unsigned short tap_z,
                        SharedAddress signal) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};"
               :: "r"(to), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image),
                  "r"(signal), "h"(tap_x), "h"(tap_y), "h"(tap_z) : "memory");
}

// Two 8x8 matrices of 16-bit values. The first 16 lanes each give the address for one column.
DEVICE void store_matrices_transposed(void* line, unsigned first, unsigned second) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               :: "r"(shared_address(line)), "r"(first), "r"(second) : "memory");
}

DEVICE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_PENDING>
DEVICE void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(STILL_PENDING) : "memory");
}

// Keeps the compiler from reading a sum before the wait that precedes this call.
DEVICE void pin_register(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
DEVICE void pin_register(int& value) { asm volatile("" : "+r"(value) :: "memory"); }
DEVICE void pin_register(unsigned& value) { asm volatile("" : "+r"(value) :: "memory"); }

// A place in shared memory as wgmma wants it, counted in 16-byte chunks.
typedef unsigned ChunkAddress;
DEVICE ChunkAddress chunk_address(SharedAddress byte) { return (byte & 0x3ffff) >> 4; }

// Describes lines of 128 swizzled bytes, whose groups of eight lie 1,024 bytes apart.
DEVICE unsigned long long describe_lines(ChunkAddress first) {
  return 1ull << 62 | (1024ull >> 4) << 32 | (first + (1u << 16));
}

// The instruction names every register, so each width needs its own text.
#define SUMS_4 "%0, %1, %2, %3"
#define SUMS_8 SUMS_4 ", %4, %5, %6, %7"
#define SUMS_12 SUMS_8 ", %8, %9, %10, %11"
#define SUMS_16 SUMS_12 ", %12, %13, %14, %15"
#define SUMS_24 SUMS_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define SUMS_32 SUMS_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SUMS_40 SUMS_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define SUMS_48 SUMS_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define SUMS_56 SUMS_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define SUMS_64 SUMS_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_72 SUMS_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define SUMS_80 SUMS_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define SUMS_88 SUMS_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define SUMS_96 SUMS_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define SUMS_104 SUMS_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define SUMS_112 SUMS_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define SUMS_120 SUMS_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define SUMS_128 SUMS_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR(as, i) as(sums[i]), as(sums[i + 1]), as(sums[i + 2]), as(sums[i + 3])
#define EIGHT(as, i) FOUR(as, i), FOUR(as, i + 4)
#define THIRTY_TWO(as, i) EIGHT(as, i), EIGHT(as, i + 8), EIGHT(as, i + 16), EIGHT(as, i + 24)
#define BIND_4(as) FOUR(as, 0)
#define BIND_8(as) EIGHT(as, 0)
#define BIND_12(as) BIND_8(as), FOUR(as, 8)
#define BIND_16(as) BIND_8(as), EIGHT(as, 8)
#define BIND_24(as) BIND_16(as), EIGHT(as, 16)
#define BIND_32(as) THIRTY_TWO(as, 0)
#define BIND_40(as) BIND_32(as), EIGHT(as, 32)
#define BIND_48(as) BIND_40(as), EIGHT(as, 40)
#define BIND_64(as) BIND_32(as), THIRTY_TWO(as, 32)
#define BIND_96(as) BIND_64(as), THIRTY_TWO(as, 64)
#define BIND_128(as) BIND_96(as), THIRTY_TWO(as, 96)

// Only halves take the options that say which sides are transposed.
#define FOR_ELEMENT(INSTRUCTION, transposed, ...)                             \
  if constexpr (IS_SAME<Element, half_bits>)                                  \
    INSTRUCTION("k16.f32.f16.f16", ", 1, 1" transposed, "+f", __VA_ARGS__);   \
  else if constexpr (IS_SAME<Element, bfloat_bits>)                           \
    INSTRUCTION("k16.f32.bf16.bf16", ", 1, 1" transposed, "+f", __VA_ARGS__); \
  else if constexpr (IS_SAME<Element, unsigned char>)                         \
    INSTRUCTION("k32.s32.u8.s8", "", "+r", __VA_ARGS__);                      \
  else if constexpr (IS_SAME<Element, float8_bits>)                           \
    INSTRUCTION("k32.f32.e4m3.e4m3", ", 1, 1", "+f", __VA_ARGS__);            \
  else                                                                        \
    INSTRUCTION("k8.f32.tf32.tf32", ", 1, 1", "+f", __VA_ARGS__);

#define WGMMA(depth_and_types, options, as, columns, count, second, third)                    \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #third ", 0;"                          \
               " wgmma.mma_async.sync.aligned.m64n" #columns depth_and_types " {" SUMS_##count \
               "}, %" #count ", %" #second ", adds" options "; }"                              \
               : BIND_##count(as)                                                              \
               : "l"(describe_lines(left)), "l"(describe_lines(right)), "r"(int(adds)))

// Starts a product of 64 rows and `columns` columns, over 32 bytes of depth. It adds to the sums,
// or replaces them.
#define DEFINE_PRODUCT(name, transposed, columns, count, second, third)                           \
  template <typename Element, typename Sum>                                                       \
  DEVICE void name(Sum (&sums)[count], ChunkAddress left, ChunkAddress right, bool adds = true) { \
    FOR_ELEMENT(WGMMA, transposed, columns, count, second, third)                                 \
  }
#define DEFINE_MULTIPLY(...) DEFINE_PRODUCT(multiply_lines, ", 0, 0", __VA_ARGS__)
// The depth of the left halves runs across 16 lines of 64 rows.
#define DEFINE_TRANSPOSED(...) DEFINE_PRODUCT(multiply_transposed_lines, ", 1, 0", __VA_ARGS__)

DEFINE_TRANSPOSED(8, 4, 5, 6)
DEFINE_TRANSPOSED(16, 8, 9, 10)
DEFINE_TRANSPOSED(24, 12, 13, 14)
DEFINE_TRANSPOSED(32, 16, 17, 18)
DEFINE_MULTIPLY(8, 4, 5, 6)
DEFINE_MULTIPLY(16, 8, 9, 10)
DEFINE_MULTIPLY(24, 12, 13, 14)
DEFINE_MULTIPLY(32, 16, 17, 18)
DEFINE_MULTIPLY(48, 24, 25, 26)
DEFINE_MULTIPLY(64, 32, 33, 34)
DEFINE_MULTIPLY(80, 40, 41, 42)
DEFINE_MULTIPLY(96, 48, 49, 50)
DEFINE_MULTIPLY(128, 64, 65, 66)
DEFINE_MULTIPLY(192, 96, 97, 98)
DEFINE_MULTIPLY(256, 128, 129, 130)

#define WGMMA_HELD(depth_and_types, options, as, columns, count, operands)                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns depth_and_types " {" SUMS_##count \
               "}, " operands ", 1" options ";"                                                \
               : BIND_##count(as)                                                              \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(describe_lines(right)))

// Starts adding a product whose left side is in four registers, laid out as for mma.sync.
#define DEFINE_HELD(name, columns, count, operands, transposed)                    \
  template <typename Element, typename Sum>                                        \
  DEVICE void name(Sum (&sums)[count], const unsigned* left, ChunkAddress right) { \
    FOR_ELEMENT(WGMMA_HELD, transposed, columns, count, operands)                  \
  }

DEFINE_HELD(multiply_held, 32, 16, "{%16, %17, %18, %19}, %20", ", 0")
DEFINE_HELD(multiply_held, 64, 32, "{%32, %33, %34, %35}, %36", ", 0")
DEFINE_HELD(multiply_held, 96, 48, "{%48, %49, %50, %51}, %52", ", 0")
DEFINE_HELD(multiply_held, 128, 64, "{%64, %65, %66, %67}, %68", ", 0")
// The depth of these halves runs across 16 lines of 64 columns.
DEFINE_HELD(multiply_across_lines, 64, 32, "{%32, %33, %34, %35}, %36", ", 1")
