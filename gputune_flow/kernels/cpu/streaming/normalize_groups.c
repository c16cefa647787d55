// A group norm of images whose channels lie side by side. An item is one of an image's PARTS. One
// launch summarises each group of each part in scratch, and the next merges those and normalises.
#include "kernel.h"

#define GROUPS (CHANNELS / GROUP)
#define CHUNK 32  // pixels, which stay in the cache for their second reading

typedef struct { double count, mean, spread; } Summary;

INLINE void merge(Summary *total, Summary more) {
    const double count = total->count + more.count, gap = more.mean - total->mean;
    if (!more.count) return;
    total->spread += more.spread + gap * gap * total->count * more.count / count;
    total->mean += gap * more.count / count;
    total->count = count;
}

INLINE Summary *summaries_of(Pointers pointers, int64 item) {
    return (Summary *)SCRATCH + item * GROUPS;
}

INLINE int64 first_row(Pointers pointers, int64 item) { return item * PIXELS / PARTS; }

void summarise(Pointers pointers, int64 item) {
    Summary *const totals = summaries_of(pointers, item);
    for (int64 group = 0; group < GROUPS; group++) totals[group] = (Summary){0, 0, 0};
    const int64 end = first_row(pointers, item + 1);
    for (int64 first = first_row(pointers, item); first < end; first += CHUNK) {
        const int64 count = least(CHUNK, end - first);
        float sums[CHANNELS] = {0}, means[CHANNELS], spreads[CHANNELS] = {0};
        for (int64 row = first; row < first + count; row++)
            VECTORISED for (int64 column = 0; column < CHANNELS; column++)
                sums[column] += read_input0(pointers, AT0);
        for (int64 group = 0; group < GROUPS; group++) {
            const float mean = fold_sum(sums + group * GROUP, GROUP) / (count * GROUP);
            for (int64 at = 0; at < GROUP; at++) means[group * GROUP + at] = mean;
        }
        for (int64 row = first; row < first + count; row++)
            VECTORISED for (int64 column = 0; column < CHANNELS; column++) {
                const float centred = read_input0(pointers, AT0) - means[column];
                spreads[column] += centred * centred;
            }
        for (int64 group = 0; group < GROUPS; group++) {
            const float spread = fold_sum(spreads + group * GROUP, GROUP);
            merge(totals + group, (Summary){count * GROUP, means[group * GROUP], spread});
        }
    }
}

void compute(Pointers pointers, int64 item) {
    float means[CHANNELS], scales[CHANNELS];
    for (int64 group = 0; group < GROUPS; group++) {
        Summary total = {0, 0, 0};
        for (int64 part = 0; part < PARTS; part++)
            merge(&total, summaries_of(pointers, item / PARTS * PARTS + part)[group]);
        const float scale = 1 / __builtin_sqrt(total.spread / total.count + EPSILON);
        for (int64 column = group * GROUP; column < (group + 1) * GROUP; column++) {
            means[column] = total.mean;
            scales[column] = scale;
        }
    }
    for (int64 row = first_row(pointers, item); row < first_row(pointers, item + 1); row++)
        VECTORISED for (int64 column = 0; column < CHANNELS; column++) {
            const float centred = read_input0(pointers, AT0) - means[column];
            finish(pointers, row, column, centred * scales[column]);
        }
}
