// A few neighbouring elements, moved with the widest accesses that their alignment allows.
#include "scalars.cuh"

template <typename T, int COUNT>
struct alignas(LESSER(16, sizeof(T) * COUNT)) Pack {
  T lanes[COUNT];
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

template <int COUNT, typename T>
DEVICE void add_pack(T (&sums)[COUNT], const T* from, T weight = 1) {
  const auto pack = load_pack<COUNT>(from);
#pragma unroll
  for (int lane = 0; lane < COUNT; ++lane) sums[lane] += weight * pack.lanes[lane];
}
