// How the blocks of a cluster hand each other partial sums. A block counts the bytes that arrive,
// which spares them the fence of a barrier: that takes over half a microsecond.

#define CLUSTERED (SPLIT > 1 && !USES_SCRATCH)

#ifndef INBOX_OPENS_LATE
#define INBOX_OPENS_LATE false
#endif

#if CLUSTERED
#define PARTNERS SPLIT
#elif SHARERS > 1
#define PARTNERS SHARERS
#endif

#ifndef STACKED_TILES
#define STACKED_TILES 1
#endif

#ifdef PARTNERS

// A cluster holds the partners of each tile of a stack, which keeps those tiles near each other.
#define INBOX_CLUSTER IN_CLUSTERS_OF(PARTNERS * STACKED_TILES)

DEVICE int rank_of(int partner) {
  return blockIdx.x / PARTNERS % STACKED_TILES * PARTNERS + partner;
}

DEVICE SharedAddress inbox_signal() {
  return shared_address(shared_memory() + INBOX_SIGNAL_OFFSET);
}

// Every thread calls these four in order, and then it may send. An inbox that lies where the
// operands do opens late: when every thread has read its last of them.
DEVICE void open_inbox() {
  if (threadIdx.x == 0) {
    create_signal(inbox_signal(), 1);
    publish_signals_to_cluster();
  }
  if (!INBOX_OPENS_LATE) announce_to_cluster();
}

DEVICE void wait_for_inboxes() {
  if (!INBOX_OPENS_LATE) wait_for_cluster();
}

DEVICE void open_late_inbox() {
  if (INBOX_OPENS_LATE) announce_to_cluster();
}

DEVICE void wait_for_late_inboxes() {
  if (INBOX_OPENS_LATE) wait_for_cluster();
}

DEVICE void send_pair(int partner, float* to, float first, float second) {
  send_to_block(rank_of(partner), to, first, second, inbox_signal());
}

template <typename Sum>
DEVICE void send_four(int partner, Sum* to, const Sum* sums) {
  const auto bits = [&](int i) { return as_float_bits(sums[i]); };
  send_to_block(rank_of(partner), reinterpret_cast<float*>(to), bits(0), bits(1), bits(2), bits(3),
                inbox_signal());
}

DEVICE void send_floats(int partner, void* to, const void* from, int count) {
  copy_to_block(rank_of(partner), to, from, 4 * count, inbox_signal());
}

DEVICE void wait_for_floats(int count) {
  if (threadIdx.x == 0) expect_bytes(inbox_signal(), 4 * count);
  wait_for_signal(inbox_signal(), 0);
  announce_to_cluster();
}

// Every thread calls this last: a block must stay until what it has sent has arrived.
DEVICE void close_inbox() { wait_for_cluster(); }

// The rest, for a warp that neither sends nor receives: the cluster's barriers count it too.
DEVICE void sit_out_inbox() {
  sync_warp();
  open_late_inbox();
  wait_for_late_inboxes();
  announce_to_cluster();
  close_inbox();
}

#else

#define INBOX_CLUSTER

DEVICE void open_inbox() {}
DEVICE void wait_for_inboxes() {}
DEVICE void open_late_inbox() {}
DEVICE void close_inbox() {}
DEVICE void sit_out_inbox() {}

#endif
