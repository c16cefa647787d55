// Damages a plan in seeded ways that its checksum does not catch, then reads and sizes it.
//
//   fuzz PLAN SEED ROUNDS
//
// It prints how many were refused, read, and sized. Sanitizers and asserts report the faults.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checksum.h"
#include "sizing.h"

enum { HEADER_WORDS = 3, MOST_WORDS = 1 << 20 };

static int64_t odd_number(int64_t was) {
    const int64_t odd[] = {0, 1, -1, 2, 5, 33, 513, INT32_MAX, INT64_MAX, INT64_MIN, 1LL << 48,
                           (uint64_t)was + 1, (uint64_t)was - 1, (uint64_t)was << 8, random()};
    return odd[random() % (sizeof odd / sizeof *odd)];
}

static size_t damage(int64_t *words, size_t count) {
    for (int faults = 1 + random() % 3; faults && count > HEADER_WORDS; faults--) {
        const size_t at = HEADER_WORDS + random() % (count - HEADER_WORDS);
        const int kind = random() % 20;
        if (kind == 0)
            count = at;
        else if (kind == 1)
            memmove(words + at, words + at + 1, (--count - at) * sizeof *words);
        else
            words[at] = odd_number(words[at]);
    }
    words[2] = checksum(0, words + HEADER_WORDS, (count - HEADER_WORDS) * sizeof *words);
    return count;
}

static void assert_within(const Stage *stage, Address address, int64_t bytes) {
    int64_t end = address.space == IN_WEIGHTS ? stage->weight_bytes : stage->arena_bytes;
    if (address.space == IN_FLAGS) end = stage->flag_count * FLAG_BYTES - 1;
    assert(address.offset >= 0 && bytes >= 0 && address.offset + bytes <= end);
}

static void assert_safe_to_run(const Stage *stage, const Bucket *bucket, const Value *values) {
    for (int64_t at = 0; at < stage->input_count; at++)
        assert_within(stage, bucket->inputs[at].address, values++->bytes);
    for (int64_t at = 0; at < stage->output_count; at++)
        assert_within(stage, bucket->outputs[at].address, values++->bytes);
    assert_within(stage, (Address){IN_ARENA, bucket->sizes_offset}, 4 * bucket->size_count);
    assert(NO_COPIER <= stage->copier && stage->copier < stage->function_count);
    for (int64_t at = 0; at < bucket->launch_count; at++) {
        const Launch *launch = &bucket->launches[at];
        assert(launch->function < stage->function_count);
        const Function *function = &stage->functions[launch->function];
        assert(function->binary < stage->binary_count && strlen(function->entry) < MOST_WORDS);
        for (int64_t each = 0; each < launch->argument_count; each++)
            assert_within(stage, launch->arguments[each], 0);
        for (int64_t each = 0; each < launch->map_count; each++)
            assert(launch->maps[each].argument < launch->argument_count);
    }
}

// With shapes near those of one of its buckets, so that some fit.
static bool size_up(const Stage *stage) {
    if (!stage->bucket_count) return false;
    const Bucket *near = &stage->buckets[random() % stage->bucket_count];
    Value *values = calloc(1 + stage->input_count + stage->output_count, sizeof *values);
    const int64_t open_size = random() % 16 ? random() % 8 : INT64_MAX;
    for (int64_t at = 0; at < stage->input_count; at++)
        for (int64_t axis = 0; axis < near->inputs[at].rank; axis++) {
            const Instruction first = near->inputs[at].shape[axis].instructions[0];
            values[at].shape[axis] = first.operation == PUSH_NUMBER ? first.operand : open_size;
            values[at].rank++;
        }
    Error error = {0};
    Sizing sizing;
    const bool sized = find_sizing(stage, values, values + stage->input_count, &sizing, &error);
    assert(sized == !*error.text);
    if (sized) assert_safe_to_run(stage, sizing.bucket, values);
    free(sizing.sizes);
    free(values);
    return sized;
}

int main(int count, char **arguments) {
    static int64_t plan[MOST_WORDS];
    assert(count == 4);
    FILE *file = fopen(arguments[1], "rb");
    const size_t length = fread(plan, sizeof *plan, MOST_WORDS, file);
    fclose(file);
    srandom(atoi(arguments[2]));
    int refused = 0, read = 0, sized = 0;
    for (int round = atoi(arguments[3]); round; round--) {
        int64_t *words = memcpy(malloc(length * sizeof *words), plan, length * sizeof *words);
        Error error = {0};
        Stage *stage = stage_read(words, damage(words, length) * sizeof *words, &error);
        free(words);
        assert(stage || strstr(error.text, "damaged"));
        refused += !stage;
        read += !!stage;
        sized += stage && size_up(stage);
        stage_free(stage);
    }
    printf("%d %d %d\n", refused, read, sized);
}
