// What one custom node does, as export/stage_format.py writes it into the node's attribute.
#pragma once
#include <stdint.h>

#include "error.h"

enum { MOST_AXES = 32, MOST_SYMBOLS = 32, MOST_ARGUMENTS = 512, MOST_TENSOR_MAPS = 8 };
enum { MOST_MAP_AXES = 5, ANY_RANK = -1, NO_CHECKSUM = -1, NO_COPIER = -1, ARENA_ALIGNMENT = 256 };
enum { FLAG_BYTES = 16 };  // from one flag to the next

typedef enum { PUSH_NUMBER, PUSH_SYMBOL, ADD, MULTIPLY, DIVIDE, RAMP } Operation;

typedef struct {
    int64_t operation, operand;
} Instruction;

typedef struct {
    int64_t length;
    const Instruction *instructions;  // in postfix order
} Size;

typedef struct {
    int64_t low, high;
} Symbol;

typedef enum { NOWHERE, IN_ARENA, IN_WEIGHTS, IN_FLAGS } Space;

typedef struct {
    Space space;
    int64_t offset;
} Address;

// An input or output of the node.
typedef struct {
    const char *name;
    int64_t element_type, element_bytes;
} Port;

// What passes through a port. It is copied to or from its address, if it has one.
typedef struct {
    int64_t rank;
    Size *shape;
    Address address;
} Tensor;

typedef struct {
    int64_t bytes;
    const char *data;
} Binary;

typedef struct {
    int64_t binary;
    const char *entry;
    int64_t most_shared_bytes;
    bool ever_starts_early;
} Function;

typedef struct {
    int64_t argument;
    int type;  // float16, float32 or uint8
    bool is_im2col;
    uint32_t rank;
    uint64_t shape[MOST_MAP_AXES], strides[MOST_MAP_AXES];
    uint32_t box[2], steps[MOST_MAP_AXES];
    int lower_corner[MOST_MAP_AXES], upper_corner[MOST_MAP_AXES];
} TensorMap;

typedef struct {
    int64_t function;
    uint32_t grid[3], block[3], cluster[3], shared_bytes;
    bool starts_early;
    int64_t argument_count, map_count;
    Address *arguments;
    TensorMap *maps;
} Launch;

// The node's work in one of the bundle's plans.
typedef struct {
    int64_t symbol_count, guard_count, size_count, sizes_offset, launch_count;
    Symbol *symbols;
    Size *guards;  // each must be 0
    Size *sizes;   // kernels read them as int32, at `sizes_offset` in the arena
    Tensor *inputs, *outputs;
    Launch *launches;
    bool is_relocatable;  // its kernels can be pointed at the caller's tensors
} Bucket;

// An arena that outlives one node is a tensor: its maker's last output, and others' last input.
typedef enum { ARENA_IS_OWN, ARENA_IS_OUTPUT, ARENA_IS_INPUT } ArenaSource;

typedef struct {
    const char *architecture, *device_name;
    const char *takes;  // the shapes that the bundle takes, in words
    int64_t weight_bytes, weight_checksum, arena_bytes;
    ArenaSource arena_source;
    int64_t input_count, output_count, binary_count, function_count, flag_count, bucket_count;
    Port *inputs, *outputs;
    const char **flag_messages;  // for each flag, what is wrong if a kernel sets it
    Binary *binaries;
    Function *functions;
    int64_t copier;   // the function that makes many copies in one launch
    Bucket *buckets;  // the first that fits is run
    struct Block *blocks;
} Stage;

// Every index and address in the result is in range. It does not point into `data`.
Stage *stage_read(const void *data, size_t bytes, Error *error);
void stage_free(Stage *stage);
