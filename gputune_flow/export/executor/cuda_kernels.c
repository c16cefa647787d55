#include "cuda_kernels.h"

#include <stdlib.h>
#include <string.h>

static bool load_function(const Kernels *kernels, const Function *function, CudaFunction **loaded,
                          Error *error) {
    CudaModule *module = kernels->modules[function->binary];
    if (!CUDA(error, cuModuleGetFunction, loaded, module, function->entry) ||
        !CUDA(error, cuFuncSetAttribute, *loaded, FUNCTION_MOST_SHARED_BYTES,
              function->most_shared_bytes))
        return false;
    // Kernels can share an SM only if they split its L1 and shared memory alike.
    return !function->ever_starts_early ||
           CUDA(error, cuFuncSetAttribute, *loaded, FUNCTION_SHARED_CARVEOUT, 100);
}

bool load_kernels(Kernels *kernels, const Stage *stage, Error *error) {
    bool loaded = (kernels->modules = allocate(stage->binary_count, sizeof(void *), error)) &&
                  (kernels->functions = allocate(stage->function_count, sizeof(void *), error));
    for (int64_t at = 0; loaded && at < stage->binary_count; at++) {
        CudaModule *module;
        loaded = CUDA(error, cuModuleLoadData, &module, stage->binaries[at].data);
        if (loaded) kernels->modules[at] = module;
    }
    for (int64_t at = 0; loaded && at < stage->function_count; at++)
        loaded = load_function(kernels, &stage->functions[at], &kernels->functions[at], error);
    if (!loaded) unload_kernels(kernels, stage);
    return loaded;
}

void unload_kernels(Kernels *kernels, const Stage *stage) {
    for (int64_t at = 0; kernels->modules && at < stage->binary_count; at++)
        if (kernels->modules[at]) driver.cuModuleUnload(kernels->modules[at]);
    free(kernels->modules);
    free(kernels->functions);
    *kernels = (Kernels){0};
}

#define MAP_LAYOUT MAP_NO_INTERLEAVE, MAP_SWIZZLE_128_BYTES, MAP_PROMOTE_128_BYTES, MAP_FILL_ZEROS

static bool encode(const TensorMap *map, char *address, CudaTensorMap *encoded, Error *error) {
    const int type = (int[]){MAP_FLOAT16, MAP_TFLOAT32, MAP_UINT8}[map->type];
    if (map->is_im2col)
        return CUDA(error, cuTensorMapEncodeIm2col, encoded, type, map->rank, address, map->shape,
                    map->strides, map->lower_corner, map->upper_corner, map->box[0], map->box[1],
                    map->steps, MAP_LAYOUT);
    return CUDA(error, cuTensorMapEncodeTiled, encoded, type, map->rank, address, map->shape,
                map->strides, map->box, map->steps, MAP_LAYOUT);
}

// The same byte of whichever of the caller's tensors has this address for its copy, or NULL.
static char *within(Address address, const Tensor *tensors, const Value *values, int64_t count) {
    for (int64_t at = 0; at < count; at++) {
        const int64_t offset = address.offset - tensors[at].address.offset;
        if (address.space == tensors[at].address.space && 0 <= offset && offset < values[at].bytes)
            return values[at].data + offset;
    }
    return NULL;
}

static char *pointer_to(const Run *run, Address address) {
    if (!run->is_direct) return locate(run, address);
    char *input = within(address, run->bucket->inputs, run->inputs, run->stage->input_count);
    char *output = within(address, run->bucket->outputs, run->outputs, run->stage->output_count);
    return input ? input : output ? output : locate(run, address);
}

// A kernel's first parameter is a struct of all its pointers, and the rest are tensor maps.
typedef struct {
    CudaTensorMap maps[MOST_TENSOR_MAPS];
    char *pointers[MOST_ARGUMENTS];
    void *each[1 + MOST_TENSOR_MAPS];
} Parameters;

static bool fill(Parameters *parameters, const Launch *launch, const Run *run, Error *error) {
    memset(parameters->each, 0, sizeof parameters->each);
    parameters->each[0] = parameters->pointers;
    for (int64_t at = 0; at < launch->argument_count; at++)
        parameters->pointers[at] = pointer_to(run, launch->arguments[at]);
    for (int64_t at = 0; at < launch->map_count; at++) {
        const TensorMap *map = &launch->maps[at];
        parameters->each[1 + at] = &parameters->maps[at];
        if (!encode(map, parameters->pointers[map->argument], &parameters->maps[at], error))
            return false;
    }
    return true;
}

static bool find_cluster(const Launch *launch, CudaLaunchAttribute *attribute) {
    const uint32_t *size = launch->cluster;
    *attribute = (CudaLaunchAttribute){LAUNCH_CLUSTER_SIZE, {size[0], size[1], size[2]}};
    return size[0] > 1 || size[1] > 1 || size[2] > 1;
}

static bool launch_one(CudaFunction *function, const Launch *launch, bool is_first, const Run *run,
                       Error *error) {
    Parameters parameters;
    CudaLaunchAttribute attributes[2];
    CudaLaunchConfig config = {
        .shared_bytes = launch->shared_bytes, .stream = run->stream, .attributes = attributes};
    memcpy(config.grid, launch->grid, sizeof config.grid);
    memcpy(config.block, launch->block, sizeof config.block);
    if (find_cluster(launch, &attributes[0])) config.attribute_count++;
    if (launch->starts_early && !is_first)  // only a launch that follows another of ours may
        attributes[config.attribute_count++] = (CudaLaunchAttribute){LAUNCH_STARTS_EARLY, {1}};
    return fill(&parameters, launch, run, error) &&
           CUDA(error, cuLaunchKernelEx, &config, function, parameters.each, NULL);
}

bool launch_each(const Kernels *kernels, const Run *run, Error *error) {
    for (int64_t at = 0; at < run->bucket->launch_count; at++) {
        const Launch *launch = &run->bucket->launches[at];
        if (!launch_one(kernels->functions[launch->function], launch, at == 0, run, error))
            return false;
    }
    return true;
}

static bool add_node(CudaNode **node, CudaGraph *graph, CudaFunction *function,
                     const Launch *launch, const Run *run, Error *error) {
    Parameters parameters;
    CudaLaunchAttribute cluster;
    CudaKernelNode recipe = {
        .function = function, .shared_bytes = launch->shared_bytes, .parameters = parameters.each};
    memcpy(recipe.grid, launch->grid, sizeof recipe.grid);
    memcpy(recipe.block, launch->block, sizeof recipe.block);
    return fill(&parameters, launch, run, error) &&
           CUDA(error, cuGraphAddKernelNode_v2, node, graph, NULL, 0, &recipe) &&
           (!find_cluster(launch, &cluster) ||
            CUDA(error, cuGraphKernelNodeSetAttribute, *node, cluster.id, cluster.values));
}

bool link_each(const Kernels *kernels, const Run *run, CudaGraph *graph, Error *error) {
    static const CudaEdge early = {.from_port = EDGE_FROM_TRIGGER, .type = EDGE_STARTS_EARLY};
    CudaNode *before = NULL, *node;
    for (int64_t at = 0; at < run->bucket->launch_count; at++, before = node) {
        const Launch *launch = &run->bucket->launches[at];
        const CudaEdge *edge = launch->starts_early ? &early : NULL;
        if (!add_node(&node, graph, kernels->functions[launch->function], launch, run, error) ||
            (before && !CUDA(error, cuGraphAddDependencies_v2, graph, &before, &node, edge, 1)))
            return false;
    }
    return true;
}
