// What a target must do to run a stage. Nothing from here down knows of ONNX Runtime.
#pragma once
#include "sizing.h"

// One run of one node. All its addresses are the target's.
typedef struct Run {
    const Stage *stage;
    const Bucket *bucket;
    const int32_t *sizes;
    const Value *inputs, *outputs;
    char *weights;
    char *arena;   // NULL where the stage's arena is its own
    char *flags;   // the backend's, in the host's memory
    void *stream;  // CUDA's
    bool is_direct;  // kernels work on `inputs` and `outputs`, and not on copies in the arena
    // Calls `work` `count` times, on whichever of the caller's threads are free, and waits.
    bool (*share)(const struct Run *run, void (*work)(void *, size_t), void *data, size_t count,
                  Error *error);
    void *context;  // for `share`
} Run;

// Any number of threads may be in `run` at once.
typedef struct {
    void *(*open)(const Stage *stage, Error *error);
    bool (*run)(void *state, const Run *run, Error *error);
    void (*close)(void *state);
} Backend;

extern const Backend cpu_backend, cuda_backend;

static inline char *locate(const Run *run, Address address) {
    char *starts[] = {
        [IN_ARENA] = run->arena, [IN_WEIGHTS] = run->weights, [IN_FLAGS] = run->flags};
    return starts[address.space] + address.offset;
}

// For when the run's kernels have ended.
static inline bool check_flags(const Run *run, Error *error) {
    for (int64_t at = 0; at < run->stage->flag_count; at++) {
        if (!run->flags[at * FLAG_BYTES]) continue;
        error->is_callers = true;
        return fail(error, "%s", run->stage->flag_messages[at]);
    }
    return true;
}

static inline bool check_weight_checksum(const Stage *stage, uint32_t found, Error *error) {
    return found == stage->weight_checksum ||
           fail_damaged(error, "the checksum of its weights does not match");
}
