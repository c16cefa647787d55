// The entry point of a kernel whose work is cut into spans. It defines compute_span.

INLINE void compute_span(Pointers pointers, int64 row, int64 first, int64 count);

#define SPANS_PER_ROW CEIL_DIV(COLUMNS, SPAN_WIDTH)

void compute(Pointers pointers, int64 item) {
    const int64 end = least((item + 1) * SPANS_PER_ITEM, ROWS * SPANS_PER_ROW);
    for (int64 span = item * SPANS_PER_ITEM; span < end; span++) {
        const int64 first = span % SPANS_PER_ROW * SPAN_WIDTH;
        const int64 count = COLUMNS % SPAN_WIDTH ? least(SPAN_WIDTH, COLUMNS - first) : SPAN_WIDTH;
        compute_span(pointers, span / SPANS_PER_ROW, first, count);
    }
}
