// Runs a CUDA kernel on the host: one cluster at a time, its threads as fibers.
// Asynchronous work lands as late as the kernel allows, so a missing wait gives wrong values.
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "machine.h"

namespace {

constexpr int WARP = 32, STACK_BYTES = 64 << 10, GUARD_BYTES = 4096, NAN_BYTE = 0xff;

struct Barrier {
  int members = 0, arrived = 0, phase = 0;

  void release_if_full() {
    if (arrived > 0 && arrived == members) arrived = 0, ++phase;
  }
};

struct SignalState {
  Barrier barrier;
  long pending_bytes = 0;
};

struct AsyncGroups {
  std::deque<std::vector<std::function<void()>>> groups{1};  // the last is still open

  void land(size_t still_pending) {
    for (; groups.size() - 1 > still_pending; groups.pop_front())
      for (auto& work : groups.front()) work();
  }
};

struct Warp {
  Barrier barrier;
  uint32_t posted[2][WARP][6];  // two sets take turns, so one barrier an exchange is enough
};

struct Block {
  Barrier barrier;
  std::vector<Warp> warps;
  std::vector<char> memory;
  Barrier partial_barrier;

  char* shared() { return reinterpret_cast<char*>((uintptr_t(memory.data()) + 1023) & ~1023ul); }
};

struct Fiber {
  ucontext_t context;
  Block* block;
  unsigned thread;
  const Barrier* blocked_on = nullptr;
  int blocked_phase = 0, cluster_phase = 0;
  bool ended = false;
  AsyncGroups copies, multiplies;

  Warp& warp() { return block->warps[thread / WARP]; }
};

ucontext_t scheduler;
Fiber* self;
std::vector<Block> blocks;
Barrier cluster_barrier;
std::map<SharedAddress, SignalState> signals;
void (*kernel_body)();
const char* fault;

int arrive(Barrier& barrier) {
  const int phase = barrier.phase;
  ++barrier.arrived;
  barrier.release_if_full();
  return phase;
}

void wait(const Barrier& barrier, int phase) {
  self->blocked_on = &barrier;
  self->blocked_phase = phase;
  if (barrier.phase == phase) swapcontext(&self->context, &scheduler);
}

// Posts this lane's words, and returns every lane's.
auto& exchange(const void* words, size_t bytes) {
  Warp& warp = self->warp();
  auto& posted = warp.posted[warp.barrier.phase % 2];
  memcpy(posted[self->thread % WARP], words, bytes);
  wait(warp.barrier, arrive(warp.barrier));
  return posted;
}

template <typename T>
T read_as(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

int factors_in_word(Factors type) { return type == TF32 ? 1 : type <= BFLOATS ? 2 : 4; }

// The factors of a word are numbered from its low bits. The tensor cores truncate tf32.
float factor_in(uint32_t word, Factors type, int part, bool is_right = false) {
  word >>= 32 / factors_in_word(type) * part;
  if (type == BYTES) return is_right ? int(int8_t(word)) : int(uint8_t(word));
  if (type == HALVES) return read_as<_Float16>(&word);
  if (type == FLOAT8) {
    const int exponent = word >> 3 & 15, steps = (word & 7) + (exponent ? 8 : 0);
    const float size = (word & 0x7f) == 0x7f ? __builtin_nanf("") : (steps << exponent) / 1024.0f;
    return (word & 0x80 ? -size : size) * (exponent ? 1 : 2);
  }
  word = type == BFLOATS ? word << 16 : word & 0xffffe000;
  return read_as<float>(&word);
}

// Adds to one sum the products of a word from each side.
void add_products(void* sums, int index, uint32_t left, uint32_t right, Factors type) {
  for (int part = 0; part < factors_in_word(type); ++part) {
    const float product = factor_in(left, type, part) * factor_in(right, type, part, true);
    if (type == BYTES) static_cast<uint32_t*>(sums)[index] += int(product);
    else static_cast<float*>(sums)[index] += product;
  }
}

uintptr_t swizzled(uintptr_t address) { return address ^ (address >> 7 & 7) << 4; }

void require_aligned(const void* pointer) {
  if (uintptr_t(pointer) % 16) fault = "an address is not aligned to 16 bytes";
}

void run_fiber() {
  kernel_body();
  self->ended = true;
  for (Barrier* barrier : {&self->warp().barrier, &self->block->barrier, &cluster_barrier}) {
    --barrier->members;
    barrier->release_if_full();
  }
}

// Resumes the lowest thread that can run, so that early warps race far ahead of late ones.
void schedule(std::vector<Fiber>& fibers, unsigned first_block) {
  const auto can_run = [](const Fiber& f) {
    return !f.ended && (!f.blocked_on || f.blocked_on->phase != f.blocked_phase);
  };
  for (bool progress = true; progress;) {
    progress = false;
    for (size_t first = 0; first < fibers.size(); first += WARP)
      for (bool warp_progress = true; warp_progress; progress |= warp_progress) {
        warp_progress = false;
        for (self = &fibers[first]; self != &fibers[first] + WARP; ++self) {
          if (!can_run(*self)) continue;
          threadIdx.x = self->thread;
          blockIdx.x = first_block + (self->block - blocks.data());
          swapcontext(&scheduler, &self->context);
          warp_progress = true;
        }
      }
  }
  if (cluster_barrier.members) fault = "threads wait for each other for ever";
}

}  // namespace

extern "C" {

ThreadIndex threadIdx, blockIdx;

// Called by -fsanitize=alignment.
void __ubsan_handle_type_mismatch_v1(void*, void*) { fault = "a misaligned access"; }

char* block_shared_memory(int rank) { return (rank < 0 ? *self->block : blocks.at(rank)).shared(); }
void arrive_at_cluster_barrier() { self->cluster_phase = arrive(cluster_barrier); }
void wait_for_cluster() { wait(cluster_barrier, self->cluster_phase); }
void sync_block() { wait(self->block->barrier, arrive(self->block->barrier)); }
float shuffle(float value, int lane) { return read_as<float>(exchange(&value, 4)[lane % WARP]); }

unsigned vote(bool is_set) {
  const uint32_t own = is_set;
  const auto& all = exchange(&own, 4);
  unsigned bits = 0;
  for (int lane = 0; lane < WARP; ++lane) bits |= all[lane][0] << lane;
  return bits;
}

void sync_first_threads(int count) {
  Barrier& barrier = self->block->partial_barrier;
  barrier.members = count;
  wait(barrier, arrive(barrier));
}

void start_copy(void* to, const void* from, bool valid) {
  require_aligned(to);
  require_aligned(from);
  memset(to, NAN_BYTE, 16);
  self->copies.groups.back().push_back([=] { valid ? memcpy(to, from, 16) : memset(to, 0, 16); });
}

void commit_copies() { self->copies.groups.emplace_back(); }
void land_copies(int groups_still_pending) { self->copies.land(groups_still_pending); }
void commit_multiplies() { self->multiplies.groups.emplace_back(); }
void land_multiplies(int groups_still_pending) { self->multiplies.land(groups_still_pending); }

void load_warp_matrices(unsigned* to, const void* row, bool transposed) {
  require_aligned(row);
  const auto& rows = exchange(row, 16);
  const int lane = self->thread % WARP;
  for (int matrix = 0; matrix < 4; ++matrix) {
    uint16_t pair[2];
    for (int i = 0; i < 2; ++i) {
      const int line = lane / 4, position = lane % 4 * 2 + i;
      const uint32_t* words = rows[matrix * 8 + (transposed ? position : line)];
      const char* bytes = reinterpret_cast<const char*>(words);
      pair[i] = read_as<uint16_t>(bytes + 2 * (transposed ? line : position));
    }
    to[matrix] = read_as<unsigned>(pair);
  }
}

void store_matrices_transposed(void* line, unsigned first, unsigned second) {
  const uint32_t own[2] = {first, second};
  const auto& all = exchange(own, sizeof own);
  const int lane = self->thread % WARP, column = lane % 8;
  if (lane >= 16) return;
  require_aligned(line);
  for (int row = 0; row < 8; ++row)
    static_cast<uint16_t*>(line)[row] = all[4 * row + column / 2][lane / 8] >> column % 2 * 16;
}

// As the PTX manual lays out m16n8k8, k16 and k32: a row or column is eight words deep. Lane
// 4 * g + t has words t and t + 4 of column g, and of rows g and g + 8, in the order (g, t),
// (g + 8, t), (g, t + 4), (g + 8, t + 4). Its sums are columns 2t and 2t + 1 of those rows.
void multiply_warp_tile(void* sums, const unsigned* a, unsigned b0, unsigned b1, Factors type) {
  const uint32_t own[6] = {a[0], a[1], a[2], a[3], b0, b1};
  const auto& all = exchange(own, sizeof own);
  const int lane = self->thread % WARP;
  for (int i = 0; i < 4; ++i)
    for (int word = 0; word < 8; ++word) {
      const uint32_t left = all[lane / 4 * 4 + word % 4][word / 4 * 2 + i / 2];
      const uint32_t right = all[(lane % 4 * 2 + i % 2) * 4 + word % 4][4 + word / 4];
      add_products(sums, i, left, right, type);
    }
}

void create_signal(SharedAddress signal, int arrivals) { signals[signal] = {{arrivals}}; }

void expect_bytes(SharedAddress signal, int bytes) {
  SignalState& state = signals.at(signal);
  state.pending_bytes += bytes;
  ++state.barrier.arrived;
  if (!state.pending_bytes) state.barrier.release_if_full();
}

void wait_for_signal(SharedAddress signal, int lap_parity) {
  const Barrier& barrier = signals.at(signal).barrier;
  if (barrier.phase % 2 == lap_parity) wait(barrier, barrier.phase);
}

void copy_bytes(void* to, const void* from, int bytes, SharedAddress signal) {
  require_aligned(from);
  memcpy(to, from, bytes);
  SignalState& state = signals.at(signal);
  if (!(state.pending_bytes -= bytes)) state.barrier.release_if_full();
}

void copy_voxels(void* to, const TensorMap& map, int channel, int x, int y, int z, int image,
                 int tap_x, int tap_y, int tap_z, SharedAddress signal) {
  if (uintptr_t(to) % 1024) fault = "swizzled lines are not aligned to 1,024 bytes";
  std::vector<char> box(map.lines * 128);
  for (int line = 0; line < map.lines; ++line) {
    for (int byte = 0; byte < 128; byte += map.itemsize) {
      const long at[5] = {channel + byte / map.itemsize, x + tap_x, y + tap_y, z + tap_z, image};
      bool inside = true;
      for (int axis = 0; axis < 5; ++axis) inside &= at[axis] >= 0 && at[axis] < map.shape[axis];
      if (!inside) continue;
      const char* from = map.data + at[0] * map.itemsize + at[1] * map.strides[0] +
                         at[2] * map.strides[1] + at[3] * map.strides[2] + at[4] * map.strides[3];
      uint32_t bits = 0;
      memcpy(&bits, from, map.itemsize);
      if (map.itemsize == 4) bits += 0x1000;
      memcpy(&box[swizzled(line * 128 + byte)], &bits, map.itemsize);
    }
    if ((x += map.steps[0]) < map.shape[1] + map.upper_corner[0]) continue;
    x = map.lower_corner[0];
    if ((y += map.steps[1]) < map.shape[2] + map.upper_corner[1]) continue;
    y = map.lower_corner[1];
    if ((z += map.steps[2]) >= map.shape[3] + map.upper_corner[2]) z = map.lower_corner[2], ++image;
  }
  copy_bytes(to, box.data(), box.size(), signal);
}

void start_warpgroup_multiply(void* sums, int count, const char* left, const char* right,
                              Factors type, bool adds, bool left_across_lines) {
  if (left_across_lines && uintptr_t(left) % 1024)
    fault = "swizzled lines are not aligned to 1,024 bytes";
  const auto word_of = [](const char* lines, int line, int word) {
    const uintptr_t address = swizzled(uintptr_t(lines) + line * 128 + word * 4);
    return read_as<uint32_t>(reinterpret_cast<void*>(address));
  };
  const auto left_word = [=](int row, int word) -> uint32_t {
    if (!left_across_lines) return word_of(left, row, word);
    const auto half = [&](int k) { return word_of(left, k, row / 2) >> row % 2 * 16 & 0xffff; };
    return half(2 * word) | half(2 * word + 1) << 16;
  };
  const int lane = self->thread % WARP, first_row = self->thread / WARP % 4 * 16 + lane / 4;
  self->multiplies.groups.back().push_back([=] {
    if (!adds) memset(sums, 0, count * 4);
    for (int i = 0; i < count; ++i)
      for (int word = 0; word < 8; ++word)
        add_products(sums, i, left_word(first_row + i / 2 % 2 * 8, word),
                     word_of(right, i / 4 * 8 + lane % 4 * 2 + i % 2, word), type);
  });
}

void start_multiply_held(void* sums, int count, const unsigned* left, const char* right,
                         Factors type, bool across_lines) {
  if (uintptr_t(right) % 1024 >= (across_lines ? 1 : 128))
    fault = "swizzled lines are not aligned to 1,024 bytes";
  const auto& all = exchange(left, 16);
  const int lane = self->thread % WARP;
  uint32_t rows[2][8];
  for (int row = 0; row < 2; ++row)
    for (int word = 0; word < 8; ++word)
      rows[row][word] = all[lane / 4 * 4 + word % 4][word / 4 * 2 + row];
  const auto half_of = [=](int column, int k) -> uint32_t {
    const int byte = across_lines ? k * 128 + column * 2 : column * 128 + k * 2;
    return read_as<uint16_t>(reinterpret_cast<void*>(swizzled(uintptr_t(right) + byte)));
  };
  self->multiplies.groups.back().push_back([=] {
    for (int i = 0; i < count; ++i)
      for (int word = 0; word < 8; ++word) {
        const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        const uint32_t halves = half_of(column, 2 * word) | half_of(column, 2 * word + 1) << 16;
        add_products(sums, i, rows[i / 2 % 2][word], halves, type);
      }
  });
}

// Returns what went wrong, or null.
const char* run_grid(void (*body)(), unsigned grid, int threads, int cluster, int shared_bytes) {
  static std::vector<char> stacks;
  if (stacks.size() < size_t(threads) * cluster * STACK_BYTES)
    stacks.resize(size_t(threads) * cluster * STACK_BYTES);
  kernel_body = body;
  fault = threads % WARP || grid % cluster ? "the launch has a partial warp or cluster" : nullptr;
  for (unsigned first_block = 0; first_block < grid && !fault; first_block += cluster) {
    const std::vector<char> memory(1024 + shared_bytes + GUARD_BYTES, NAN_BYTE);
    blocks.assign(cluster, {{threads}, std::vector<Warp>(threads / WARP, {{WARP}}), memory});
    cluster_barrier = {threads * cluster};
    std::vector<Fiber> fibers(threads * cluster);
    for (size_t i = 0; i < fibers.size(); ++i) {
      fibers[i].block = &blocks[i / threads];
      fibers[i].thread = i % threads;
      getcontext(&fibers[i].context);
      fibers[i].context.uc_stack = {&stacks[i * STACK_BYTES], 0, STACK_BYTES};
      fibers[i].context.uc_link = &scheduler;
      makecontext(&fibers[i].context, run_fiber, 0);
    }
    schedule(fibers, first_block);
    for (Block& block : blocks)
      if (memcmp(block.shared() + shared_bytes, memory.data(), GUARD_BYTES))
        fault = "a write past the end of shared memory";
  }
  return fault;
}
}
