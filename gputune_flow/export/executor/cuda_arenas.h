// Arenas that keep their addresses, so that graphs on them stay valid.
//
// A run gives its arena back when its work is queued, not when it is done. So an arena passes to
// another stream only behind an event.
#pragma once
#include <pthread.h>

#include "cuda_driver.h"

typedef struct Arena {
    struct Arena *next;
    char *memory;        // NULL where the node's arena is a tensor
    void *flags;         // pinned, so that a kernel reaches them with no copy
    CudaStream *stream;  // that used it last
    CudaEvent *used;     // recorded after that use
    bool is_taken;
    bool is_captured;  // the caller's graph may use it at any time, so no ordinary run does
} Arena;

typedef struct {
    pthread_mutex_t lock;
    Arena *first;
    size_t arena_bytes, flag_bytes;  // either may be 0
} ArenaPool;

// An arena that work queued on `stream` from now on may use.
Arena *take_arena(ArenaPool *pool, CudaStream *stream, bool is_capturing, Error *error);
bool give_back_arena(ArenaPool *pool, Arena *arena, bool is_done, Error *error);
void free_arenas(ArenaPool *pool);
