// The keys that a block's queries can see, as workloads/attention_mask.py describes them.

class VisibleKeys {
  static constexpr int WORDS = CEIL_DIV(MOST_KEYS, 32);
  static constexpr int BATCH = LESSER(CEIL_DIV(MOST_KEYS, THREADS), 8);  // loads in flight

  const Pointers& p;
  // A bit for each key, and then a word that is set if the block needs the true scores.
  unsigned* const words = reinterpret_cast<unsigned*>(shared_memory() + MASK_OFFSET);

  // Of the 32 keys from `key` on, those before `end`.
  static DEVICE unsigned bits_before(int end, int key) { return low_bits(ramp(end - key)); }

  DEVICE unsigned unhidden_bits(int key) const {
    if (!SCANS_KEYS) return bits_before(KEYS, key);
    return key < int(KEYS) ? words[key / 32] : 0;
  }

  DEVICE unsigned band_bits(int query, int key) const {
    if (!HAS_BAND) return ~0u;
    return ~bits_before(band_start(query), key) & bits_before(band_end(query), key);
  }

  DEVICE int band_start(int query) const { return query + int(LOWEST_DISTANCE); }
  DEVICE int band_end(int query) const { return query + int(HIGHEST_DISTANCE) + 1; }

  DEVICE bool sees_a_key(int query) const {
    const int last = LESSER(band_end(query), end);
    for (int key = first + ramp(band_start(query) - first) / 32 * 32; key < last; key += 32)
      if (unhidden_bits(key) & band_bits(query, key)) return true;
    return false;
  }

  // Fills the words. Returns whether each of this thread's keys is either visible or hidden.
  DEVICE bool scan(Index head) {
    bool is_mask = true;
#pragma unroll 1
    for (int start = 0; start < int(KEYS); start += BATCH * THREADS) {
      const auto key_of = [&](int i) -> int { return start + i * THREADS + threadIdx.x; };
      KeyBias biases[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) biases[i].load(p, head, 0, LESSER(key_of(i), KEYS - 1));
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const float bias = biases[i].apply(p, head, 0, LESSER(key_of(i), KEYS - 1), 0.0f);
        const bool exists = key_of(i) < int(KEYS);
        const unsigned bits = vote(exists && bias == 0.0f);
        is_mask &= bias == 0.0f || bias <= HIDING_BIAS;
        if (exists && threadIdx.x % 32 == 0) words[key_of(i) / 32] = bits;
      }
    }
    return is_mask;
  }

 public:
  int first, end;  // no key outside them has any weight; `first` is a multiple of 32
  bool is_regular = false;  // hidden keys have no weight, and no other key has a bias

  // Every thread of the block calls this.
  DEVICE VisibleKeys(const Pointers& p, Index head, int first_query, int queries) : p(p) {
    const int last_query = LESSER(first_query + queries, int(QUERIES)) - 1;
    first = HAS_BAND ? ramp(band_start(first_query)) / 32 * 32 : 0;
    end = HAS_BAND ? LESSER(band_end(last_query), int(KEYS)) : int(KEYS);
    if constexpr (SCANS_KEYS) {
      if (threadIdx.x == 0) words[WORDS] = 0;
      const bool is_mask = scan(head);
      sync_block();
#pragma unroll 1
      while (first < end && !words[first / 32]) first += 32;
#pragma unroll 1
      while (first < end && !words[(end - 1) / 32]) end = (end - 1) / 32 * 32;
      const int query = first_query + threadIdx.x;
      const bool needs_all = !MASK_IS_INFINITE && query <= last_query && !sees_a_key(query);
      if (!is_mask || needs_all) words[WORDS] = 1;
      sync_block();
      is_regular = !same_in_warp(words[WORDS]);
      first = same_in_warp(first), end = same_in_warp(end);
    } else if constexpr (!MASK_READS_INPUTS) {
      const bool all_see_a_key = band_end(first_query) > 0 && band_start(last_query) < int(KEYS) &&
                                 band_start(0) < band_end(0);
      is_regular = KeyBias().apply(p, head, 0, 0, 0.0f) == 0.0f && (!HAS_BAND || all_see_a_key);
    }
    if (!is_regular) first = 0, end = KEYS;
    if (first >= end) first = 0, end = 1;  // no template takes an empty run
  }

  // For a regular block. Puts minus infinity in place of the hidden products of a warp's 16 queries
  // and the keys from `key` on, which lie in registers as the tensor cores leave them.
  template <int COUNT>
  DEVICE void hide(float (&products)[COUNT], int warp_query, int key) const {
    unsigned unhidden[COUNT / 16], common = ~0u;
#pragma unroll
    for (int word = 0; word < COUNT / 16; ++word)
      common &= unhidden[word] = unhidden_bits(key + 32 * word);
    const bool is_in_band =
        band_start(warp_query + 15) <= key && key + 2 * COUNT <= band_end(warp_query);
    if (common == ~0u && (!HAS_BAND || is_in_band)) return;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int word = 0; word < COUNT / 16; ++word)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int query = warp_query + half * 8 + lane / 4;
        const unsigned bits = (unhidden[word] & band_bits(query, key + 32 * word)) >> lane % 4 * 2;
#pragma unroll
        for (int i = 0; i < 8; ++i)
          if (!(bits >> (i / 2 * 8 + i % 2) & 1))
            products[16 * word + i / 2 * 4 + 2 * half + i % 2] = MINUS_INFINITY;
      }
  }
};
