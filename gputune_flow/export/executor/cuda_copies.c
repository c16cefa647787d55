#include "cuda_copies.h"

// These mirror kernels/cuda/copier.cu and its launch in devices/cuda/copier.py.
enum { MOST_COPIES = 64, THREADS = 256, BLOCK_BYTES = THREADS * 16 * 4, MOST_BLOCKS = 1024 };

typedef struct {
    char *to, *from;
    uint64_t bytes;
} Copy;

static bool launch_copier(CudaFunction *copier, Copy *copies, unsigned count, CudaStream *stream,
                          Error *error) {
    uint64_t blocks = 0;
    for (unsigned at = 0; at < count; at++) {
        const uint64_t needed = copies[at].bytes / BLOCK_BYTES + 1;
        if (needed > blocks) blocks = needed < MOST_BLOCKS ? needed : MOST_BLOCKS;
    }
    const CudaLaunchConfig config = {
        .grid = {blocks, count, 1}, .block = {THREADS, 1, 1}, .stream = stream};
    void *parameters[] = {copies, NULL};
    return CUDA(error, cuLaunchKernelEx, &config, copier, parameters, NULL);
}

static bool queue_copies(const Kernels *kernels, const Run *run, Copy *copies, unsigned count,
                         Error *error) {
    const int64_t copier = run->stage->copier;
    if (copier != NO_COPIER && count > 1)
        return launch_copier(kernels->functions[copier], copies, count, run->stream, error);
    for (const Copy *each = copies; each < copies + count; each++)
        if (!CUDA(error, cuMemcpyDtoDAsync_v2, each->to, each->from, each->bytes, run->stream))
            return false;
    return true;
}

static bool copy_all(const Kernels *kernels, const Run *run, bool is_inward, Error *error) {
    const Tensor *tensors = is_inward ? run->bucket->inputs : run->bucket->outputs;
    const Value *values = is_inward ? run->inputs : run->outputs;
    const int64_t count = is_inward ? run->stage->input_count : run->stage->output_count;
    for (int64_t at = 0; at < count;) {
        Copy copies[MOST_COPIES] = {0};
        unsigned listed = 0;
        for (; at < count && listed < MOST_COPIES; at++) {
            if (!values[at].bytes) continue;
            char *place = locate(run, tensors[at].address), *data = values[at].data;
            copies[listed++] = is_inward ? (Copy){place, data, values[at].bytes}
                                         : (Copy){data, place, values[at].bytes};
        }
        if (!queue_copies(kernels, run, copies, listed, error)) return false;
    }
    return true;
}

bool copy_inputs(const Kernels *kernels, const Run *run, Error *error) {
    return copy_all(kernels, run, true, error);
}

bool copy_outputs(const Kernels *kernels, const Run *run, Error *error) {
    return copy_all(kernels, run, false, error);
}

static bool is_aligned(const Value *value) { return (uintptr_t)value->data % ARENA_ALIGNMENT == 0; }

static bool overlaps_any(const Value *value, const Value *others, int64_t count) {
    const uintptr_t start = (uintptr_t)value->data;
    for (int64_t at = 0; at < count; at++) {
        const uintptr_t other = (uintptr_t)others[at].data;
        if (start < other + others[at].bytes && other < start + value->bytes) return true;
    }
    return false;
}

// A caller may bind an output to an input's memory, as for a state that each run updates.
bool can_be_direct(const Run *run) {
    const Stage *stage = run->stage;
    if (!run->bucket->is_relocatable || !run->bucket->launch_count) return false;
    for (int64_t at = 0; at < stage->input_count; at++)
        if (!is_aligned(&run->inputs[at])) return false;
    for (int64_t at = 0; at < stage->output_count; at++) {
        const Value *output = &run->outputs[at];
        if (!is_aligned(output) || overlaps_any(output, run->inputs, stage->input_count) ||
            overlaps_any(output, run->outputs, at))
            return false;
    }
    return true;
}
