#include "node.h"

#include <stdlib.h>

#define KERNEL_ALIGNMENT 16

struct Node {
    const OrtApi *api;
    const Backend *backend;
    Stage *stage;
    void *state;
};

typedef struct {
    const OrtApi *api;
    OrtKernelContext *context;
} Call;

static const Port WEIGHTS = {"weights", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1};
static const Port ARENA = {"arena", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1};
static const Port PLAN = {"plan", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1};

static bool succeeded(const OrtApi *api, OrtStatus *status, Error *error) {
    if (!status) return true;
    fail(error, "%s", api->GetErrorMessage(status));
    api->ReleaseStatus(status);
    return false;
}

#define ORT(api, error, name, ...) succeeded(api, (api)->name(__VA_ARGS__), error)

OrtStatus *status_of(const OrtApi *api, const Error *error) {
    return api->CreateStatus(error->is_callers ? ORT_INVALID_ARGUMENT : ORT_FAIL, error->text);
}

static bool read_shape(const OrtApi *api, const OrtTensorTypeAndShapeInfo *info, const Port *port,
                       Value *value, Error *error) {
    ONNXTensorElementDataType type;
    size_t rank;
    if (!ORT(api, error, GetTensorElementType, info, &type) ||
        !ORT(api, error, GetDimensionsCount, info, &rank))
        return false;
    if (type != port->element_type) return fail_damaged(error, "a tensor has the wrong type");
    if (rank > MOST_AXES) return fail(error, "'%s' has more than %d axes.", port->name, MOST_AXES);
    value->rank = rank;
    return ORT(api, error, GetDimensions, info, value->shape, rank);
}

static bool read_value(const OrtApi *api, const OrtValue *tensor, const Port *port, Value *value,
                       Error *error) {
    OrtTensorTypeAndShapeInfo *info;
    void *data = NULL;
    if (!tensor) return fail_damaged(error, "a node lacks an input or output");
    if (!ORT(api, error, GetTensorTypeAndShape, tensor, &info)) return false;
    const bool has_shape = read_shape(api, info, port, value, error);
    api->ReleaseTensorTypeAndShapeInfo(info);
    if (!has_shape || !ORT(api, error, GetTensorMutableData, (OrtValue *)tensor, &data))
        return false;
    value->data = data;
    return true;
}

static bool read_input(Call call, size_t index, const Port *port, Value *value, Error *error) {
    const OrtValue *tensor = NULL;
    return ORT(call.api, error, KernelContext_GetInput, call.context, index, &tensor) &&
           read_value(call.api, tensor, port, value, error);
}

static bool make_output(Call call, size_t index, const Port *port, Value *value, Error *error) {
    OrtValue *tensor = NULL;
    return ORT(call.api, error, KernelContext_GetOutput, call.context, index, value->shape,
               value->rank, &tensor) &&
           read_value(call.api, tensor, port, value, error);
}

static bool check_length(const Value *value, int64_t bytes, Error *error) {
    return (value->rank == 1 && value->shape[0] == bytes) ||
           fail_damaged(error, "its weights or arena have the wrong size");
}

static bool find_weights(Call call, const Stage *stage, Run *run, Error *error) {
    Value weights;
    if (!read_input(call, 0, &WEIGHTS, &weights, error) ||
        !check_length(&weights, stage->weight_bytes, error))
        return false;
    run->weights = weights.data;
    return (uintptr_t)weights.data % KERNEL_ALIGNMENT == 0 ||
           fail(error, "The weights must be aligned to %d bytes.", KERNEL_ALIGNMENT);
}

static bool find_arena(Call call, const Stage *stage, Run *run, Error *error) {
    if (stage->arena_source == ARENA_IS_OWN) return true;
    const int64_t bytes = stage->arena_bytes + ARENA_ALIGNMENT;
    Value arena = {.rank = 1, .shape = {bytes}};
    const bool found = stage->arena_source == ARENA_IS_OUTPUT
                           ? make_output(call, stage->output_count, &ARENA, &arena, error)
                           : read_input(call, 1 + stage->input_count, &ARENA, &arena, error);
    if (!found || !check_length(&arena, bytes, error)) return false;
    run->arena = arena.data + -(uintptr_t)arena.data % ARENA_ALIGNMENT;
    return true;
}

static bool share(const Run *run, void (*work)(void *, size_t), void *data, size_t count,
                  Error *error) {
    const Call *call = run->context;
    return ORT(call->api, error, KernelContext_ParallelFor, call->context, work, count, 0, data);
}

static bool run_with(const Node *node, Call call, Value *values, Sizing *sizing, Error *error) {
    const Stage *stage = node->stage;
    Value *inputs = values, *outputs = values + stage->input_count;
    for (int64_t at = 0; at < stage->input_count; at++)
        if (!read_input(call, 1 + at, &stage->inputs[at], &inputs[at], error)) return false;
    if (!find_sizing(stage, inputs, outputs, sizing, error)) return false;
    Run run = {stage, sizing->bucket, sizing->sizes, inputs, outputs, .share = share,
               .context = &call};
    if (!find_weights(call, stage, &run, error) || !find_arena(call, stage, &run, error))
        return false;
    for (int64_t at = 0; at < stage->output_count; at++)
        if (!make_output(call, at, &stage->outputs[at], &outputs[at], error)) return false;
    // The stream differs from run to run.
    return ORT(call.api, error, KernelContext_GetGPUComputeStream, call.context, &run.stream) &&
           node->backend->run(node->state, &run, error);
}

OrtStatus *run_node(void *opened, OrtKernelContext *context) {
    const Node *node = opened;
    Error error = {0};
    Sizing sizing = {0};
    const int64_t count = node->stage->input_count + node->stage->output_count;
    Value *values = allocate(count, sizeof *values, &error);
    const bool ran = values && run_with(node, (Call){node->api, context}, values, &sizing, &error);
    free(sizing.sizes);
    free(values);
    return ran ? NULL : status_of(node->api, &error);
}

static Stage *read_attribute(const OrtApi *api, const OrtKernelInfo *info, Error *error) {
    OrtAllocator *allocator;
    OrtValue *tensor;
    Value plan;
    Stage *stage = NULL;
    if (!ORT(api, error, GetAllocatorWithDefaultOptions, &allocator) ||
        !ORT(api, error, KernelInfoGetAttribute_tensor, info, PLAN.name, allocator, &tensor))
        return NULL;
    if (read_value(api, tensor, &PLAN, &plan, error))
        stage = stage_read(plan.data, plan.rank == 1 ? plan.shape[0] : 0, error);
    api->ReleaseValue(tensor);
    return stage;
}

static bool check_ports(const OrtApi *api, const OrtKernelInfo *info, const Stage *stage,
                        Error *error) {
    size_t inputs, outputs;
    if (!ORT(api, error, KernelInfo_GetInputCount, info, &inputs) ||
        !ORT(api, error, KernelInfo_GetOutputCount, info, &outputs))
        return false;
    return ((int64_t)inputs == 1 + stage->input_count + (stage->arena_source == ARENA_IS_INPUT) &&
            (int64_t)outputs == stage->output_count + (stage->arena_source == ARENA_IS_OUTPUT)) ||
           fail_damaged(error, "a node has the wrong number of inputs or outputs");
}

Node *open_node(const OrtApi *api, const OrtKernelInfo *info, const Backend *backend,
                Error *error) {
    Node *node = allocate(1, sizeof *node, error);
    if (!node) return NULL;
    *node = (Node){api, backend, .stage = read_attribute(api, info, error)};
    if (node->stage && check_ports(api, info, node->stage, error) &&
        (node->state = backend->open(node->stage, error)))
        return node;
    close_node(node);
    return NULL;
}

void close_node(void *opened) {
    Node *node = opened;
    if (!node) return;
    if (node->state) node->backend->close(node->state);
    stage_free(node->stage);
    free(node);
}
