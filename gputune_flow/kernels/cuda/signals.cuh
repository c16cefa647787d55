// The PTX for clusters and for signals, from sm_90. The tests have a host version of it.
#if __CUDA_ARCH__ >= 900

typedef unsigned SharedAddress;

// A signal is 8 bytes of shared memory that count arrivals and copied bytes, lap after lap.
DEVICE void create_signal(SharedAddress signal, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(signal), "r"(arrivals) : "memory");
}

// Makes this thread's stores to shared memory visible to the copy engine and to wgmma.
DEVICE void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void publish_signals() { publish_stores(); }

DEVICE void send_signal(SharedAddress signal) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(signal) : "memory");
}

// Arrives, and holds the lap open until that many bytes have been copied.
DEVICE void expect_bytes(SharedAddress signal, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(signal), "r"(bytes) : "memory");
}

// Traps after 2^33 cycles, some seconds, so that no fault can leave a kernel spinning.
DEVICE void wait_for_signal(SharedAddress signal, int lap_parity) {
  asm volatile(R"({
    .reg .pred done, late;
    .reg .u64 deadline, now;
    mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;
    @done bra DONE;
    mov.u64 deadline, %%clock64;
    add.u64 deadline, deadline, 0x200000000;
  AGAIN:
    mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;
    @done bra DONE;
    mov.u64 now, %%clock64;
    setp.gt.u64 late, now, deadline;
    @!late bra AGAIN;
    trap;
  DONE:
  })" :: "r"(signal), "r"(lap_parity) : "memory");
}

// Spares each of the cluster's barriers a look at how the kernel was launched.
#define IN_CLUSTERS_OF(blocks) __cluster_dims__(blocks, 1, 1)

DEVICE void publish_signals_to_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void announce_to_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void publish_to_cluster() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

// The same place in the shared memory of block `rank` of the cluster.
DEVICE SharedAddress address_in_block(int rank, SharedAddress own) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(own) : "r"(rank));
  return own;
}

DEVICE void store_in_block(int rank, float* to, float value) {
  asm volatile("st.shared::cluster.f32 [%0], %1;"
               :: "r"(address_in_block(rank, shared_address(to))), "f"(value) : "memory");
}

// That block's own `signal` counts the bytes once they are there.
DEVICE void send_to_block(int rank, float* to, float first, float second, SharedAddress signal) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
               :: "r"(address_in_block(rank, shared_address(to))), "f"(first), "f"(second),
                  "r"(address_in_block(rank, signal)) : "memory");
}

DEVICE void send_to_block(int rank, float* to, float a, float b, float c, float d,
                          SharedAddress signal) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
               " [%0], {%1, %2, %3, %4}, [%5];"
               :: "r"(address_in_block(rank, shared_address(to))), "f"(a), "f"(b), "f"(c), "f"(d),
                  "r"(address_in_block(rank, signal)) : "memory");
}

// The same for a run of this block's shared memory, which the copy engine takes there.
DEVICE void copy_to_block(int rank, void* to, const void* from, int bytes, SharedAddress signal) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               :: "r"(address_in_block(rank, shared_address(to))), "r"(shared_address(from)),
                  "r"(bytes), "r"(address_in_block(rank, signal)) : "memory");
}

#endif
