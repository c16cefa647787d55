// A few neighbouring elements, moved with the widest accesses that their alignment allows.
#include "scalars.cuh"

template <typename T, int COUNT>
struct alignas(LESSER(16, sizeof(T) * COUNT)) Pack {
  T lanes[COUNT];
  DEVICE T operator[](int lane) const { return lanes[lane]; }
};

// One access moves PIECE elements, which is 1 unless the stride is 1.
template <int COUNT, int PIECE = COUNT, typename T>
DEVICE Pack<T, COUNT> load_pack(const T* from, Index stride = 1) {
  Pack<T, COUNT> pack;
#pragma unroll
  for (int first = 0; first < COUNT; first += PIECE) {
    const auto piece = *reinterpret_cast<const Pack<T, PIECE>*>(from + first * stride);
#pragma unroll
    for (int i = 0; i < PIECE; ++i) pack.lanes[first + i] = piece.lanes[i];
  }
  return pack;
}

template <int COUNT, int PIECE = COUNT, typename T>
DEVICE void store_pack(T* to, const Pack<T, COUNT>& pack, Index stride = 1) {
#pragma unroll
  for (int first = 0; first < COUNT; first += PIECE) {
    Pack<T, PIECE> piece;
#pragma unroll
    for (int i = 0; i < PIECE; ++i) piece.lanes[i] = pack.lanes[first + i];
    *reinterpret_cast<Pack<T, PIECE>*>(to + first * stride) = piece;
  }
}

// Bytes and halves stay whole words until they are used. The compiler would take them apart, and
// so wait for the load, wherever they cross a branch.
template <typename T, int COUNT>
struct PackedWords {
  Pack<unsigned, COUNT * sizeof(T) / 4> words;

  DEVICE auto operator[](int lane) const {
    const unsigned word = words.lanes[lane * sizeof(T) / 4], shift = lane * sizeof(T) % 4 * 8;
    // op_dequantize_byte adds BYTE_BASE back, and so has a float from the one instruction.
    if constexpr (sizeof(T) == 1)
      return int(add_byte_products(bits_of(BYTE_BASE), word, 1u << shift) - bits_of(BYTE_BASE));
    else
      return T((unsigned short)(word >> shift));
  }
};

template <typename T>
constexpr bool IS_IN_WORDS = sizeof(T) == 2 || IS_SAME<T, unsigned char>;

// The same as load_pack, for elements that are only read.
template <int COUNT, int PIECE, typename T>
DEVICE auto load_held(const T* from, Index stride) {
  constexpr int PIECE_WORDS = PIECE * sizeof(T) / 4;
  if constexpr (PIECE_WORDS > 0 && IS_IN_WORDS<T>)
    return PackedWords<T, COUNT>{load_pack<COUNT * sizeof(T) / 4, PIECE_WORDS>(
        reinterpret_cast<const unsigned*>(from))};
  else
    return load_pack<COUNT, PIECE>(from, stride);
}

// The same again, for a residual: no other thread reads those elements.
template <int COUNT, int PIECE, typename T>
DEVICE auto load_once(const T* from, Index stride) {
  if constexpr (COUNT == PIECE && COUNT * sizeof(T) == 16 && IS_IN_WORDS<T>) {
    PackedWords<T, COUNT> held;
    load_past_cache(held.words.lanes, from);
    return held;
  } else {
    return load_held<COUNT, PIECE>(from, stride);
  }
}

template <typename T, int COUNT, int PIECE>
using Held = decltype(load_held<COUNT, PIECE>((const T*)nullptr, 0));

template <int COUNT, int PIECE, typename Byte>
DEVICE void store_rounded(Byte* to, const Pack<float, COUNT>& pack, Index /* stride */) {
  Pack<unsigned, COUNT / 4> words;
#pragma unroll
  for (int word = 0; word < COUNT / 4; ++word) {
    const float* x = pack.lanes + 4 * word;
    if constexpr (IS_SAME<Byte, float8_bits>)
      words.lanes[word] = unsigned(float8_pair(x[2], x[3])) << 16 | float8_pair(x[0], x[1]);
    else
      words.lanes[word] = push_two_bytes(push_two_bytes(0, x[2], x[3]), x[0], x[1]);
  }
  store_pack<COUNT / 4, PIECE / 4>(reinterpret_cast<unsigned*>(to), words);
}

template <int COUNT, typename T>
DEVICE void add_pack(T (&sums)[COUNT], const T* from, T weight = 1) {
  const auto pack = load_pack<COUNT>(from);
#pragma unroll
  for (int lane = 0; lane < COUNT; ++lane) sums[lane] += weight * pack.lanes[lane];
}
