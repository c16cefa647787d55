// Read a stage from 64-bit words. After a fault, every number is its least and every list empty.
#include "stage.h"

#include <stdlib.h>
#include <string.h>

#include "checksum.h"

#define MAGIC 0x00656e7574757067  // "gputune"
#define FORMAT_VERSION 2
#define MOST_BYTES ((int64_t)1 << 48)

enum { WORD_BYTES = 8, HEADER_WORDS = 3 };

struct Block {
    struct Block *next;
    int64_t contents[];
};

typedef struct {
    Stage *stage;
    const int64_t *next, *end;
    const char *fault;
} Reader;

static void note_fault(Reader *reader, const char *fault) {
    if (!reader->fault) reader->fault = fault;
}

static int64_t read_number(Reader *reader, int64_t least, int64_t most) {
    if (reader->next == reader->end) note_fault(reader, "its plan ends too early");
    if (reader->fault) return least;
    const int64_t number = *reader->next++;
    if (least <= number && number <= most) return number;
    note_fault(reader, "its plan has a number out of range");
    return least;
}

// Each item takes a word or more, which bounds the memory that a damaged count can ask for.
static void *new_items(Reader *reader, int64_t *count, size_t item_bytes) {
    if (*count > reader->end - reader->next) note_fault(reader, "its plan ends too early");
    struct Block *block = reader->fault ? NULL : calloc(1, sizeof *block + *count * item_bytes);
    if (!block) {
        note_fault(reader, "its plan does not fit in memory");
        *count = 0;
        return NULL;
    }
    block->next = reader->stage->blocks;
    reader->stage->blocks = block;
    return block->contents;
}

#define READ_ITEMS(reader, items, count, read_item)                  \
    do {                                                             \
        int64_t wanted = (count);                                    \
        (items) = new_items(reader, &wanted, sizeof *(items));       \
        for (int64_t at = 0; at < wanted && !(reader)->fault; at++)  \
            (items)[at] = read_item(reader);                         \
    } while (0)

#define READ_LIST(reader, items, count, most, read_item) \
    READ_ITEMS(reader, items, (count) = read_number(reader, 0, most), read_item)

static const void *read_words(Reader *reader, int64_t count) {
    if (count > reader->end - reader->next) note_fault(reader, "its plan ends too early");
    if (reader->fault) return NULL;
    reader->next += count;
    return reader->next - count;
}

static Binary read_binary(Reader *reader) {
    const int64_t bytes = read_number(reader, 1, MOST_BYTES);
    return (Binary){bytes, read_words(reader, (bytes + WORD_BYTES - 1) / WORD_BYTES)};
}

static const char *read_text(Reader *reader) {
    const Binary text = read_binary(reader);
    if (text.data && text.data[text.bytes - 1]) note_fault(reader, "its plan has an endless text");
    return text.data;
}

static Size read_size(Reader *reader) {
    const int64_t length = read_number(reader, 1, INT32_MAX);
    return (Size){length, read_words(reader, 2 * length)};
}

static Symbol read_symbol(Reader *reader) {
    const int64_t low = read_number(reader, 0, INT64_MAX);
    return (Symbol){low, read_number(reader, low, INT64_MAX)};
}

static Address read_address(Reader *reader, Space first, Space last) {
    const Stage *stage = reader->stage;
    const int64_t most[] = {[IN_ARENA] = stage->arena_bytes,
                            [IN_WEIGHTS] = stage->weight_bytes,
                            [IN_FLAGS] = FLAG_BYTES * stage->flag_count - 1};
    const Space space = read_number(reader, first, last);
    return (Address){space, read_number(reader, 0, most[space])};
}

static Address read_argument(Reader *reader) { return read_address(reader, IN_ARENA, IN_FLAGS); }

static Port read_port(Reader *reader) {
    Port port = {.name = read_text(reader)};
    port.element_type = read_number(reader, 1, INT32_MAX);
    port.element_bytes = read_number(reader, 1, 16);
    return port;
}

static Tensor read_tensor(Reader *reader, int64_t least_rank) {
    Tensor tensor = {.rank = read_number(reader, least_rank, MOST_AXES)};
    if (tensor.rank == ANY_RANK) return tensor;
    READ_ITEMS(reader, tensor.shape, tensor.rank, read_size);
    tensor.address = read_address(reader, NOWHERE, IN_WEIGHTS);
    return tensor;
}

static Tensor read_input(Reader *reader) {
    const Tensor tensor = read_tensor(reader, ANY_RANK);
    if (tensor.address.space == IN_WEIGHTS) note_fault(reader, "its plan overwrites the weights");
    return tensor;
}

static Tensor read_output(Reader *reader) { return read_tensor(reader, 0); }

static Function read_function(Reader *reader) {
    Function function = {.binary = read_number(reader, 0, reader->stage->binary_count - 1)};
    function.entry = read_text(reader);
    function.most_shared_bytes = read_number(reader, 0, INT32_MAX);
    function.ever_starts_early = read_number(reader, 0, 1);
    return function;
}

#define READ_NUMBERS(reader, array, count, least, most) \
    for (uint32_t at = 0; at < (count); at++) (array)[at] = read_number(reader, least, most)

static TensorMap read_tensor_map(Reader *reader) {
    TensorMap map = {.argument = read_number(reader, 0, MOST_ARGUMENTS)};
    map.type = read_number(reader, 0, 2);
    map.is_im2col = read_number(reader, 0, 1);
    map.rank = read_number(reader, 2, map.is_im2col ? MOST_MAP_AXES : 2);
    READ_NUMBERS(reader, map.shape, map.rank, 0, INT64_MAX);
    READ_NUMBERS(reader, map.strides, map.rank - 1, 0, INT64_MAX);
    READ_NUMBERS(reader, map.box, 2, 1, INT32_MAX);
    READ_NUMBERS(reader, map.steps, map.rank, 1, INT32_MAX);
    READ_NUMBERS(reader, map.lower_corner, map.rank - 2, INT32_MIN, INT32_MAX);
    READ_NUMBERS(reader, map.upper_corner, map.rank - 2, INT32_MIN, INT32_MAX);
    return map;
}

static Launch read_launch(Reader *reader) {
    Launch launch = {.function = read_number(reader, 0, reader->stage->function_count - 1)};
    READ_NUMBERS(reader, launch.grid, 3, 0, UINT32_MAX);
    READ_NUMBERS(reader, launch.block, 3, 1, INT32_MAX);
    READ_NUMBERS(reader, launch.cluster, 3, 1, INT32_MAX);
    launch.shared_bytes = read_number(reader, 0, INT32_MAX);
    launch.starts_early = read_number(reader, 0, 1);
    READ_LIST(reader, launch.arguments, launch.argument_count, MOST_ARGUMENTS, read_argument);
    READ_LIST(reader, launch.maps, launch.map_count, MOST_TENSOR_MAPS, read_tensor_map);
    for (int64_t at = 0; at < launch.map_count && !reader->fault; at++)
        if (launch.maps[at].argument >= launch.argument_count)
            note_fault(reader, "its plan has a tensor map of no argument");
    return launch;
}

static Bucket read_bucket(Reader *reader) {
    const Stage *stage = reader->stage;
    const int64_t size_bytes = sizeof(int32_t);
    Bucket bucket = {0};
    READ_LIST(reader, bucket.symbols, bucket.symbol_count, MOST_SYMBOLS, read_symbol);
    READ_LIST(reader, bucket.guards, bucket.guard_count, INT32_MAX, read_size);
    READ_ITEMS(reader, bucket.inputs, stage->input_count, read_input);
    READ_ITEMS(reader, bucket.outputs, stage->output_count, read_output);
    READ_LIST(reader, bucket.sizes, bucket.size_count, stage->arena_bytes / size_bytes, read_size);
    const int64_t room = stage->arena_bytes - bucket.size_count * size_bytes;
    bucket.sizes_offset = read_number(reader, 0, room);
    READ_LIST(reader, bucket.launches, bucket.launch_count, INT32_MAX, read_launch);
    bucket.is_relocatable = read_number(reader, 0, 1);
    return bucket;
}

static void read_stage(Reader *reader) {
    Stage *stage = reader->stage;
    stage->architecture = read_text(reader);
    stage->device_name = read_text(reader);
    stage->takes = read_text(reader);
    stage->weight_bytes = read_number(reader, 0, MOST_BYTES);
    stage->weight_checksum = read_number(reader, NO_CHECKSUM, UINT32_MAX);
    stage->arena_bytes = read_number(reader, 0, MOST_BYTES);
    stage->arena_source = read_number(reader, ARENA_IS_OWN, ARENA_IS_INPUT);
    READ_LIST(reader, stage->inputs, stage->input_count, INT32_MAX, read_port);
    READ_LIST(reader, stage->outputs, stage->output_count, INT32_MAX, read_port);
    READ_LIST(reader, stage->binaries, stage->binary_count, INT32_MAX, read_binary);
    READ_LIST(reader, stage->functions, stage->function_count, INT32_MAX, read_function);
    stage->copier = read_number(reader, NO_COPIER, stage->function_count - 1);
    READ_LIST(reader, stage->flag_messages, stage->flag_count, INT32_MAX, read_text);
    READ_LIST(reader, stage->buckets, stage->bucket_count, INT32_MAX, read_bucket);
    if (reader->next != reader->end) note_fault(reader, "its plan goes on past its end");
}

static bool check_header(const char *data, size_t bytes, Error *error) {
    int64_t header[HEADER_WORDS];
    if (bytes < sizeof header || bytes % WORD_BYTES) return fail_damaged(error, "its plan is cut");
    memcpy(header, data, sizeof header);
    if (header[0] != MAGIC) return fail_damaged(error, "a node holds no plan");
    if (header[1] != FORMAT_VERSION)
        return fail(error, "This library reads plans of format %d, and the model's is %lld. "
                    "Use the library that was exported with the model.",
                    FORMAT_VERSION, (long long)header[1]);
    if (header[2] != checksum(0, data + sizeof header, bytes - sizeof header))
        return fail_damaged(error, "the checksum of its plan does not match");
    return true;
}

Stage *stage_read(const void *data, size_t bytes, Error *error) {
    if (!check_header(data, bytes, error)) return NULL;
    Stage *stage = allocate(1, sizeof *stage, error);
    if (!stage || !(stage->blocks = allocate(1, sizeof *stage->blocks + bytes, error))) {
        free(stage);
        return NULL;
    }
    const int64_t *words = memcpy(stage->blocks->contents, data, bytes);
    Reader reader = {stage, words + HEADER_WORDS, words + bytes / WORD_BYTES, NULL};
    read_stage(&reader);
    if (!reader.fault) return stage;
    fail_damaged(error, reader.fault);
    stage_free(stage);
    return NULL;
}

void stage_free(Stage *stage) {
    while (stage && stage->blocks) {
        struct Block *block = stage->blocks;
        stage->blocks = block->next;
        free(block);
    }
    free(stage);
}
