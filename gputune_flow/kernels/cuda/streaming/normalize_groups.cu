// A group norm of images whose channels lie side by side. A block takes BAND channels, which are
// whole groups, of one of an image's PARTS; a thread keeps to one pack of them. One launch
// summarises the parts in scratch, and the next merges the summaries and normalises.
#include "constants.h"
#include "packs.cuh"
#include "operands.h"
#include "summary.cuh"

constexpr int BAND_PACKS = BAND / WIDTH, BAND_GROUPS = BAND / GROUP, BANDS = CHANNELS / BAND;
constexpr int LINES = THREADS / BAND_PACKS;  // the pixels that a block reads at once

struct Share {
  static constexpr Index STEP = Index(PARTS) * LINES * BATCH;
  const Index part = blockIdx.x % PARTS, band = blockIdx.x / PARTS % BANDS;
  const Index image = blockIdx.x / PARTS / BANDS;
  const int line = threadIdx.x / BAND_PACKS, channel = threadIdx.x % BAND_PACKS * WIDTH;
  const Index column = band * BAND + channel, first_pixel = part * LINES * BATCH + line;
  const bool works = line < LINES;

  // Past the image's end, its last pixel.
  DEVICE Index row_of(const Pointers& p, Index pixel) const {
    return image * PIXELS + LESSER(pixel, Index(PIXELS - 1));
  }

  DEVICE void read(const Pointers& p, Index first, float (&to)[BATCH][WIDTH]) const {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const Index row = row_of(p, first + i * LINES);
      const auto pack = load_pack<INPUT_ACCESS>(p.input0 + (INPUT_OFFSET), INPUT_STRIDE);
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) to[i][lane] = as_float(pack.lanes[lane]);
    }
  }

  DEVICE Summary& stored(const Pointers& p, int group, Index of_part) const {
    const Index among_all = (image * BANDS + band) * BAND_GROUPS + group;
    return reinterpret_cast<Summary*>(p.scratch)[among_all * PARTS + of_part];
  }
};

// TEAM threads of a warp merge the TERMS summaries of each of the band's groups.
template <int TERMS, typename Get, typename Put>
DEVICE void merge_groups(Get get, Put put) {
#pragma unroll 1
  for (int first = 0; first < BAND_GROUPS; first += THREADS / TEAM) {
    const int group = first + threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    Summary total = Summary::start();
#pragma unroll 4
    for (int term = member; term < TERMS; term += TEAM)
      total = Summary::combine(total, get(LESSER(group, BAND_GROUPS - 1), term));
#pragma unroll
    for (int mask = 1; mask < TEAM; mask *= 2)
      total = Summary::combine(total, shuffle_xor(total, mask));
    if (member == 0 && group < BAND_GROUPS) put(group, total);
  }
}

KERNEL(THREADS) summarise(const Arguments given) {
  const Pointers p(given);
  const Share share;
  if (SIZES_VARY && share.image >= IMAGES) return;
  begin_dependent_work();
  float count = 0.0f, means[WIDTH] = {}, spreads[WIDTH] = {};
#pragma unroll 1
  for (Index first = share.first_pixel; share.works && first < PIXELS; first += share.STEP) {
    float values[BATCH][WIDTH];
    share.read(p, first, values);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (first + i * LINES >= PIXELS) break;
      count += 1.0f;
      const float weight = 1.0f / count;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) {
        const float gap = values[i][lane] - means[lane];
        means[lane] += gap * weight;
        spreads[lane] += gap * (values[i][lane] - means[lane]);
      }
    }
  }
  begin_storing();
  Summary* const by_channel = reinterpret_cast<Summary*>(shared_memory());
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane)
    if (share.works)
      by_channel[(share.channel + lane) * LINES + share.line] = {count, means[lane], spreads[lane]};
  sync_block();
  merge_groups<GROUP * LINES>(
      [&](int group, int term) { return by_channel[group * GROUP * LINES + term]; },
      [&](int group, const Summary& total) { share.stored(p, group, share.part) = total; });
}

KERNEL(THREADS) run(const Arguments given) {
  const Pointers p(given);
  const Share share;
  if (SIZES_VARY && share.image >= IMAGES) return;
  begin_dependent_work();
  Summary* const totals = reinterpret_cast<Summary*>(shared_memory());
  merge_groups<PARTS>([&](int group, int part) { return share.stored(p, group, part); },
                      [&](int group, const Summary& total) { totals[group] = total; });
  sync_block();
  begin_storing();
  float means[WIDTH], factors[WIDTH];
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) {
    const Summary& total = totals[(share.channel + lane) / GROUP];
    means[lane] = total.centre;
    factors[lane] = rsqrtf(total.spread / total.count + EPSILON);
  }
#pragma unroll 1
  for (Index first = share.first_pixel; share.works && first < PIXELS; first += share.STEP) {
    float values[BATCH][WIDTH];
    Epilogue epilogues[BATCH];  // loaded before any store, so that they can share their constants
    share.read(p, first, values);
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      epilogues[i].load(p, share.row_of(p, first + i * LINES), share.column);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const Index pixel = first + i * LINES;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        values[i][lane] = (values[i][lane] - means[lane]) * factors[lane];
      if (pixel < PIXELS) epilogues[i].store(p, share.row_of(p, pixel), share.column, values[i]);
    }
  }
}
