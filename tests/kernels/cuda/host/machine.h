// What the host version of the primitives needs from the emulated GPU in machine.cpp.

struct ThreadIndex {
  unsigned x;
};

typedef char* SharedAddress;

// A matrix is an image one pixel high, and an image one plane. Axes: channel, x, y, z, image.
struct TensorMap {
  const char* data;
  long itemsize, lines, shape[5], strides[4], steps[3], lower_corner[3], upper_corner[3];
};

// What the tensor cores multiply. With BYTES the left side is unsigned, the right side signed, and
// the sums are int32.
enum Factors { TF32, HALVES, BFLOATS, BYTES, FLOAT8 };

extern "C" {
extern ThreadIndex threadIdx, blockIdx;

char* block_shared_memory(int rank);  // -1 is the calling thread's own block
void arrive_at_cluster_barrier();
void wait_for_cluster();
void sync_block();
void sync_first_threads(int count);
float shuffle(float value, int lane);
unsigned vote(bool is_set);
void start_copy(void* to, const void* from, bool valid);
void commit_copies();
void land_copies(int groups_still_pending);
void load_warp_matrices(unsigned* to, const void* row, bool transposed);
void store_matrices_transposed(void* line, unsigned first, unsigned second);
void multiply_warp_tile(void* sums, const unsigned* a, unsigned b0, unsigned b1, Factors type);
void start_warpgroup_multiply(void* sums, int count, const char* left, const char* right,
                              Factors type, bool adds, bool left_across_lines);
void start_multiply_held(void* sums, int count, const unsigned* left, const char* right,
                         Factors type, bool across_lines);
void create_signal(SharedAddress signal, int arrivals);
void expect_bytes(SharedAddress signal, int bytes);
void wait_for_signal(SharedAddress signal, int lap_parity);
void copy_bytes(void* to, const void* from, int bytes, SharedAddress signal);
void copy_voxels(void* to, const TensorMap& map, int channel, int x, int y, int z, int image,
                 int tap_x, int tap_y, int tap_z, SharedAddress signal);
void commit_multiplies();
void land_multiplies(int groups_still_pending);
}
