// `count` elements of the first input, filled up with zeros.
INLINE Vector read_lanes(Pointers pointers, int64 offset, int64 stride, int64 count) {
    if (sizeof *INPUT0 == sizeof(float) && stride == 1 && count == LANES)
        return VECTOR_AT(INPUT0 + offset);
    if (sizeof *INPUT0 == 1 && stride == 1 && count == LANES) {
        // In steps of twice the width, which are all that gcc keeps in vectors.
        typedef __typeof__(*INPUT0) Byte;
        typedef Byte Bytes __attribute__((vector_size(sizeof(Byte) * LANES), aligned(1)));
        typedef short Shorts __attribute__((vector_size(2 * LANES)));
        const Shorts shorts = __builtin_convertvector(*(Bytes *)(INPUT0 + offset), Shorts);
        return __builtin_convertvector(__builtin_convertvector(shorts, Mask), Vector);
    }
    float lanes[LANES] = {0};
    VECTORISED for (int64 at = 0; at < count; at++)
        lanes[at] = read_input0(pointers, offset + at * stride);
    return VECTOR_AT(lanes);
}
