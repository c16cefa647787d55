// A product works on 32-bit words. One holds a float, or WORD_TERMS integers that follow each
// other along the depth. Their products are added in 32 bits, so nothing saturates.

#if !defined(WORD_TERMS)
#define WORD_TERMS 1
#endif

#define WORDS_AT(address) (*(Words *)(address))

// Assembly, because the intrinsics' header takes longer to compile than a kernel does.
#if WORD_TERMS == 1
typedef float LeftTerm, RightTerm;

INLINE Words add_products(Words sums, Word left, Words right) { return sums + left * right; }
#elif WORD_TERMS == 4
typedef unsigned char LeftTerm;
typedef signed char RightTerm;

INLINE Words add_products(Words sums, Word left, Words right) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left + (Words){0}), "v"(right));
    return sums;
}
#else
typedef short LeftTerm, RightTerm;

INLINE Words add_products(Words sums, Word left, Words right) {
    Words pairs = left + (Words){0};
#if (LANES == 16 && defined(__AVX512BW__)) || (LANES == 8 && defined(__AVX2__))
    __asm__("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(pairs), "v"(right));
#elif LANES == 4 && defined(__SSE2__)
    __asm__("pmaddwd %1, %0" : "+x"(pairs) : "x"(right));
#else
    pairs = (pairs << 16 >> 16) * (right << 16 >> 16) + (pairs >> 16) * (right >> 16);
#endif
    return sums + pairs;
}
#endif
