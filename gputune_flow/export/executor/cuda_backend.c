// Queue a stage on the caller's CUDA stream. Only a first run, or flags, wait for the GPU.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "checksum.h"
#include "cuda_arenas.h"
#include "cuda_cards.h"
#include "cuda_copies.h"
#include "cuda_graphs.h"

#define CHECKED_AT_ONCE ((int64_t)8 << 20)  // bytes of weights

// A captured copy reads its source again on every replay, so that stays, in pinned memory.
typedef struct CapturedSizes {
    struct CapturedSizes *next;
    int32_t sizes[];
} CapturedSizes;

typedef struct {
    const Stage *stage;
    ArenaPool arenas;
    atomic_bool is_loaded, weights_are_checked;
    pthread_mutex_t lock;  // for all that follows
    CudaContext *_Atomic context;  // of the first run's stream: a session keeps to one device
    Kernels kernels;
    Graphs *graphs;  // by bucket
    CapturedSizes *captured_sizes;
} CudaState;

static void *open_cuda(const Stage *stage, Error *error) {
    if (!open_driver(error) || !check_any_card(stage, error)) return NULL;
    CudaState *state = allocate(1, sizeof *state, error);
    if (!state || !(state->graphs = allocate(stage->bucket_count, sizeof(Graphs), error))) {
        free(state);
        return NULL;
    }
    state->stage = stage;
    state->arenas.arena_bytes = stage->arena_source == ARENA_IS_OWN ? stage->arena_bytes : 0;
    state->arenas.flag_bytes = stage->flag_count * FLAG_BYTES;
    pthread_mutex_init(&state->lock, NULL);
    pthread_mutex_init(&state->arenas.lock, NULL);
    return state;
}

// Makes the context current. Relaxed capture lets this thread allocate while any stream captures.
static bool enter(CudaContext *context, int *callers_mode, Error *error) {
    *callers_mode = CAPTURE_RELAXED;
    if (!CUDA(error, cuCtxPushCurrent_v2, context)) return false;
    if (CUDA(error, cuThreadExchangeStreamCaptureMode, callers_mode)) return true;
    driver.cuCtxPopCurrent_v2(&context);
    return false;
}

static void leave(int callers_mode) {
    CudaContext *context;
    driver.cuThreadExchangeStreamCaptureMode(&callers_mode);
    driver.cuCtxPopCurrent_v2(&context);
}

static void free_device_resources(CudaState *state) {
    free_arenas(&state->arenas);
    for (int64_t at = 0; at < state->stage->bucket_count; at++) destroy_graphs(&state->graphs[at]);
    unload_kernels(&state->kernels, state->stage);
    while (state->captured_sizes) {
        CapturedSizes *captured = state->captured_sizes;
        state->captured_sizes = captured->next;
        driver.cuMemFreeHost(captured);
    }
}

static void close_cuda(void *opened) {
    CudaState *state = opened;
    Error ignored = {0};  // as the process ends, the driver may have freed everything already
    int callers_mode;
    if (state->context && enter(state->context, &callers_mode, &ignored)) {
        free_device_resources(state);
        leave(callers_mode);
    }
    pthread_mutex_destroy(&state->lock);
    pthread_mutex_destroy(&state->arenas.lock);
    free(state->graphs);
    free(state);
}

static bool check_weights(const Stage *stage, const Run *run, Error *error) {
    if (stage->weight_checksum == NO_CHECKSUM) return true;
    char *part = allocate(CHECKED_AT_ONCE, 1, error);
    bool copied = part;
    uint32_t found = 0;
    for (int64_t start = 0; copied && start < stage->weight_bytes; start += CHECKED_AT_ONCE) {
        const int64_t rest = stage->weight_bytes - start;
        const int64_t bytes = rest < CHECKED_AT_ONCE ? rest : CHECKED_AT_ONCE;
        const char *source = run->weights + start;
        copied = CUDA(error, cuMemcpyDtoHAsync_v2, part, source, bytes, run->stream) &&
                 CUDA(error, cuStreamSynchronize, run->stream);
        found = checksum(found, part, bytes);
    }
    free(part);
    return copied && check_weight_checksum(stage, found, error);
}

// A stream that is capturing cannot be waited for, so then the weights are left for a later run.
static bool prepare(CudaState *state, const Run *run, bool is_capturing, Error *error) {
    if (state->is_loaded && state->weights_are_checked) return true;
    const Stage *stage = state->stage;
    pthread_mutex_lock(&state->lock);
    if (!state->is_loaded)
        state->is_loaded =
            check_current_card(stage, error) && load_kernels(&state->kernels, stage, error);
    bool ready = state->is_loaded;
    if (ready && !is_capturing && !state->weights_are_checked)
        ready = state->weights_are_checked = check_weights(stage, run, error);
    pthread_mutex_unlock(&state->lock);
    return ready;
}

static bool upload_sizes(CudaState *state, const Run *run, bool is_capturing, Error *error) {
    const size_t bytes = run->bucket->size_count * sizeof(int32_t);
    const void *source = run->sizes;  // the driver stages pageable memory before it returns
    if (!bytes) return true;
    if (is_capturing) {
        void *pinned;
        if (!CUDA(error, cuMemAllocHost_v2, &pinned, sizeof(CapturedSizes) + bytes)) return false;
        CapturedSizes *captured = pinned;
        source = memcpy(captured->sizes, run->sizes, bytes);
        pthread_mutex_lock(&state->lock);
        captured->next = state->captured_sizes;
        state->captured_sizes = captured;
        pthread_mutex_unlock(&state->lock);
    }
    char *destination = run->arena + run->bucket->sizes_offset;
    return CUDA(error, cuMemcpyHtoDAsync_v2, destination, source, bytes, run->stream);
}

static bool find_replay(CudaState *state, const Run *run, CudaReplay **replay, Error *error) {
    Graphs *graphs = &state->graphs[run->bucket - state->stage->buckets];
    return find_graph(graphs, &state->lock, &state->kernels, run, replay, error);
}

static bool queue_launches(CudaState *state, const Run *run, bool is_capturing, Error *error) {
    CudaReplay *replay = NULL;
    // A graph cannot be launched into a capture.
    const bool wants_graph = !is_capturing && run->bucket->launch_count > 1;
    if (wants_graph && !find_replay(state, run, &replay, error)) return false;
    return replay ? CUDA(error, cuGraphLaunch, replay, run->stream)
                  : launch_each(&state->kernels, run, error);
}

static bool queue_work(CudaState *state, const Run *run, bool is_capturing, Error *error) {
    CudaReplay *replay = NULL;
    Run direct = *run;
    direct.is_direct = !is_capturing && can_be_direct(run);
    if (direct.is_direct && !find_replay(state, &direct, &replay, error)) return false;
    if (replay) return CUDA(error, cuGraphLaunch, replay, run->stream);
    return upload_sizes(state, run, is_capturing, error) &&
           copy_inputs(&state->kernels, run, error) &&
           queue_launches(state, run, is_capturing, error) &&
           copy_outputs(&state->kernels, run, error);
}

// It waits even after a failure, or work that is still queued could set the next run's flags.
static bool run_with_flags(CudaState *state, const Run *run, bool *is_done, Error *error) {
    memset(run->flags, 0, state->arenas.flag_bytes);
    const bool queued = queue_work(state, run, false, error);
    *is_done = CUDA(error, cuStreamSynchronize, run->stream);
    return queued && *is_done && check_flags(run, error);
}

static bool run_in_context(CudaState *state, const Run *run, Error *error) {
    int capture_status;
    if (!CUDA(error, cuStreamIsCapturing, run->stream, &capture_status)) return false;
    const bool is_capturing = capture_status;
    if (!prepare(state, run, is_capturing, error)) return false;
    if (!state->arenas.arena_bytes && !state->arenas.flag_bytes)
        return queue_work(state, run, is_capturing, error);
    Arena *arena = take_arena(&state->arenas, run->stream, is_capturing, error);
    if (!arena) return false;
    Run placed = *run;
    if (arena->memory) placed.arena = arena->memory;
    placed.flags = arena->flags;
    // ONNX Runtime replays a capture without calling its nodes, so nothing reads those flags.
    bool is_done = false;
    const bool ran = placed.flags && !is_capturing
                         ? run_with_flags(state, &placed, &is_done, error)
                         : queue_work(state, &placed, is_capturing, error);
    return give_back_arena(&state->arenas, arena, is_done, error) && ran;
}

static bool run_cuda(void *opened, const Run *run, Error *error) {
    CudaState *state = opened;
    CudaContext *context = state->context;
    if (!context) {
        if (!CUDA(error, cuStreamGetCtx, run->stream, &context)) return false;
        state->context = context;
    }
    int callers_mode;
    if (!enter(context, &callers_mode, error)) return false;
    const bool queued = run_in_context(state, run, error);
    leave(callers_mode);
    return queued;
}

const Backend cuda_backend = {open_cuda, run_cuda, close_cuda};
