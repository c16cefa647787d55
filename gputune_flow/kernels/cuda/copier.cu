// Many copies in one launch. A decoder's step has two for each layer on its way in, and two on its
// way out; asking the driver for each would take longer than the step.
typedef unsigned long long Address;

struct Copy {
  Address to, from, bytes;
};

struct Copies {
  Copy each[64];  // devices/cuda/copier.py fills it
};

struct alignas(16) Chunk {
  unsigned words[4];
};

constexpr int IN_FLIGHT = 4;  // loads of a thread; one from the host takes over a microsecond

template <typename Unit>
__device__ void copy_units(const Copy& copy, Address first_byte, Address end_byte) {
  const Address step = Address(blockDim.x) * sizeof(Unit);
  for (Address at = first_byte + blockIdx.x * IN_FLIGHT * step + threadIdx.x * sizeof(Unit);
       at < end_byte; at += gridDim.x * IN_FLIGHT * step) {
    Unit units[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (at + i * step < end_byte) units[i] = *reinterpret_cast<Unit*>(copy.from + at + i * step);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (at + i * step < end_byte) *reinterpret_cast<Unit*>(copy.to + at + i * step) = units[i];
  }
}

__device__ Address bytes_in_chunks(const Copy& copy) {
  return (copy.to | copy.from) % sizeof(Chunk) ? 0 : copy.bytes / sizeof(Chunk) * sizeof(Chunk);
}

__device__ void share_in(const Copy& copy) {
  copy_units<Chunk>(copy, 0, bytes_in_chunks(copy));
  copy_units<char>(copy, bytes_in_chunks(copy), copy.bytes);
}

extern "C" __global__ void copy_all(const __grid_constant__ Copies copies) {
  share_in(copies.each[blockIdx.y]);
}

// In the host's memory: see devices/gate.py.
struct alignas(128) GateLine {
  unsigned is_set;
};

struct GatedCopies : Copies {
  GateLine* gate;
  Address earlier_copies;  // those of other launches
};

__device__ bool is_let_through(GateLine* gate, Address copy) {
  constexpr long long PATIENCE = 1 << 21;  // cycles
  const long long deadline = clock64() + PATIENCE;
  do {
    unsigned is_set;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(is_set) : "l"(gate + 1 + copy) : "memory");
    if (is_set) return true;
  } while (clock64() < deadline);
  gate->is_set = 1;
  return false;
}

extern "C" __global__ void __launch_bounds__(1024)
copy_through_gate(const __grid_constant__ GatedCopies copies) {
  const Copy& copy = copies.each[blockIdx.y];
  const Address unit = bytes_in_chunks(copy) ? sizeof(Chunk) : 1;
  if (blockIdx.x * IN_FLIGHT * blockDim.x * unit >= copy.bytes) return;
  const Address number = copies.earlier_copies + blockIdx.y;
  if (__syncthreads_and(threadIdx.x > 0 || is_let_through(copies.gate, number))) share_in(copy);
}
