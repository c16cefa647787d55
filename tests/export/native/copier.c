// kernels/cuda/copier.cu for the mock driver, which calls a kernel once for each block of a row.
#include <stdint.h>
#include <string.h>

typedef struct {
    char *to, *from;
    uint64_t bytes;
} Copy;

void copy_all(const Copy copies[64], int64_t block) {
    for (int at = 0; block == 0 && at < 64 && copies[at].bytes; at++)
        memcpy(copies[at].to, copies[at].from, copies[at].bytes);
}
