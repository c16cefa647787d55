// What the host version of the primitives needs from the emulated GPU in machine.cpp.

struct ThreadIndex {
  unsigned x;
};

extern "C" {
extern ThreadIndex threadIdx, blockIdx;

char* block_shared_memory(int rank);  // -1 is the calling thread's own block
void arrive_at_cluster_barrier();
void wait_for_cluster();
void sync_block();
float shuffle(float value, int lane);
void start_copy(void* to, const void* from, bool valid);
void commit_copies();
void land_copies(int groups_still_pending);
void load_warp_matrices(unsigned* to, const void* row, bool transposed);
void multiply_warp_tile(float* sums, const unsigned* a, unsigned b0, unsigned b1, bool halves);
void start_warpgroup_multiply(float* sums, int count, const char* left, const char* right);
void commit_multiplies();
void land_multiplies(int groups_still_pending);
}
