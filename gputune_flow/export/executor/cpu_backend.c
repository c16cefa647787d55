// Run a stage on the processor, with the caller's threads.
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "checksum.h"
#include "cpu_library.h"
#include "old_glibc.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// These two mirror kernels/cpu/runner.h, which is compiled into every binary.
typedef struct {
    void *entry;
    char **pointers;
    int64_t items;
} Step;

typedef struct {
    char cache_line[64];
} Progress;

typedef void RunSteps(const Step *steps, int64_t count, Progress *progress, int64_t threads);

typedef struct {
    const Stage *stage;
    void **libraries, **entries;
    RunSteps *run_steps;
    int64_t threads;
    atomic_bool weights_are_checked;
} CpuState;

typedef struct {
    RunSteps *run_steps;
    Step *steps;
    Progress *progress;
    int64_t count, threads;
} Chain;

// The levels of devices/cpu/levels.py. Elsewhere, dlopen refuses another machine's code.
static bool can_run(const char *architecture) {
#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
    unsigned unused, basic_features = 0;
    __get_cpuid(1, &unused, &unused, &basic_features, &unused);
    const bool v2 = HAS("ssse3") && HAS("sse4.1") && HAS("sse4.2") && HAS("popcnt");
    const bool v3 = HAS("avx2") && HAS("fma") && HAS("bmi2") && basic_features & bit_F16C;
    const bool v4 = v3 && HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq");
    if (!strcmp(architecture, "x86-64-v4+avx512_vnni")) return v4 && HAS("avx512vnni");
    return !strcmp(architecture, "x86-64") || (v2 && !strcmp(architecture, "x86-64-v2")) ||
           (v3 && !strcmp(architecture, "x86-64-v3")) || (v4 && !strcmp(architecture, "x86-64-v4"));
#else
    return strncmp(architecture, "x86-64", strlen("x86-64"));
#endif
}

static void *find_function(void *library, const char *name, Error *error) {
    void *function = dlsym(library, name);
    if (!function) fail(error, "A CPU kernel has no function '%s'.", name);
    return function;
}

static bool load_kernels(CpuState *state, Error *error) {
    const Stage *stage = state->stage;
    if (!(state->libraries = allocate(stage->binary_count, sizeof(void *), error)) ||
        !(state->entries = allocate(stage->function_count, sizeof(void *), error)))
        return false;
    for (int64_t at = 0; at < stage->binary_count; at++)
        if (!(state->libraries[at] = open_cpu_library(&stage->binaries[at], error)) ||
            !(state->run_steps = find_function(state->libraries[at], "run_steps", error)))
            return false;
    for (int64_t at = 0; at < stage->function_count; at++) {
        const Function *function = &stage->functions[at];
        void *library = state->libraries[function->binary];
        if (!(state->entries[at] = find_function(library, function->entry, error))) return false;
    }
    return true;
}

static void close_cpu(void *opened) {
    CpuState *state = opened;
    for (int64_t at = 0; state->libraries && at < state->stage->binary_count; at++)
        if (state->libraries[at]) dlclose(state->libraries[at]);
    free(state->libraries);
    free(state->entries);
    free(state);
}

static void *open_cpu(const Stage *stage, Error *error) {
    if (!can_run(stage->architecture)) {
        fail(error, "This model was built for %s (%s), whose instructions this processor lacks. "
             "Build and export it for this machine.", stage->device_name, stage->architecture);
        return NULL;
    }
    CpuState *state = allocate(1, sizeof *state, error);
    if (!state) return NULL;
    state->stage = stage;
    cpu_set_t allowed;
    const bool has_mask = !sched_getaffinity(0, sizeof allowed, &allowed);
    state->threads = has_mask ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    if (load_kernels(state, error)) return state;
    close_cpu(state);
    return NULL;
}

static bool check_weights(CpuState *state, const Run *run, Error *error) {
    const Stage *stage = state->stage;
    if (stage->weight_checksum == NO_CHECKSUM || state->weights_are_checked) return true;
    const uint32_t found = checksum(0, run->weights, stage->weight_bytes);
    return state->weights_are_checked = check_weight_checksum(stage, found, error);
}

static void take_part(void *shared, size_t turn) {
    (void)turn;  // each caller claims whatever items are left
    const Chain *chain = shared;
    chain->run_steps(chain->steps, chain->count, chain->progress, chain->threads);
}

static void fill_chain(Chain *chain, char **pointers, const CpuState *state, const Run *run) {
    for (int64_t at = 0; at < chain->count; at++) {
        const Launch *launch = &run->bucket->launches[at];
        chain->steps[at] = (Step){state->entries[launch->function], pointers, launch->grid[0]};
        for (int64_t argument = 0; argument < launch->argument_count; argument++)
            *pointers++ = locate(run, launch->arguments[argument]);
        if (launch->grid[0] > chain->threads) chain->threads = launch->grid[0];
    }
    if (chain->threads > state->threads) chain->threads = state->threads;
}

static bool run_launches(const CpuState *state, const Run *run, Error *error) {
    Chain chain = {state->run_steps, .count = run->bucket->launch_count, .threads = 1};
    if (!chain.count) return true;
    int64_t argument_count = 0;
    for (int64_t at = 0; at < chain.count; at++)
        argument_count += run->bucket->launches[at].argument_count;
    char **pointers = allocate(argument_count, sizeof *pointers, error);
    bool ran = pointers && (chain.steps = allocate(chain.count, sizeof(Step), error)) &&
               (chain.progress = allocate(chain.count, sizeof(Progress), error));
    if (ran) {
        fill_chain(&chain, pointers, state, run);
        ran = run->share(run, take_part, &chain, chain.threads, error);
    }
    free(pointers);
    free(chain.steps);
    free(chain.progress);
    return ran;
}

static bool run_with_flags(const CpuState *state, Run run, Error *error) {
    run.flags = allocate(state->stage->flag_count, FLAG_BYTES, error);
    const bool is_right = run.flags && run_launches(state, &run, error) && check_flags(&run, error);
    free(run.flags);
    return is_right;
}

static bool run_cpu(void *opened, const Run *run, Error *error) {
    CpuState *state = opened;
    const Stage *stage = state->stage;
    const Bucket *bucket = run->bucket;
    if (!run->arena && stage->arena_bytes) return fail_damaged(error, "a node has no arena");
    if (!check_weights(state, run, error)) return false;
    if (bucket->size_count)
        memcpy(run->arena + bucket->sizes_offset, run->sizes, bucket->size_count * sizeof(int32_t));
    for (int64_t at = 0; at < stage->input_count; at++) {
        const Value *input = &run->inputs[at];
        if (input->bytes)
            memcpy(locate(run, bucket->inputs[at].address), input->data, input->bytes);
    }
    if (!run_with_flags(state, *run, error)) return false;
    for (int64_t at = 0; at < stage->output_count; at++) {
        const Value *output = &run->outputs[at];
        if (output->bytes)
            memcpy(output->data, locate(run, bucket->outputs[at].address), output->bytes);
    }
    return true;
}

const Backend cpu_backend = {open_cpu, run_cpu, close_cpu};
