#include "cuda_arenas.h"

#include <stdlib.h>

static void free_arena(Arena *arena) {
    if (arena->used) {
        driver.cuEventSynchronize(arena->used);
        driver.cuEventDestroy_v2(arena->used);
    }
    if (arena->memory) driver.cuMemFree_v2(arena->memory);
    if (arena->flags) driver.cuMemFreeHost(arena->flags);
    free(arena);
}

static bool fill_arena(const ArenaPool *pool, Arena *arena, Error *error) {
    if (pool->arena_bytes && !CUDA(error, cuMemAlloc_v2, &arena->memory, pool->arena_bytes))
        return fail(error, " A run needs %zu bytes of working memory.", pool->arena_bytes);
    return (!pool->flag_bytes || CUDA(error, cuMemAllocHost_v2, &arena->flags, pool->flag_bytes)) &&
           CUDA(error, cuEventCreate, &arena->used, EVENT_UNTIMED);
}

static Arena *add_arena(ArenaPool *pool, Error *error) {
    Arena *arena = allocate(1, sizeof *arena, error);
    if (!arena) return NULL;
    if (!fill_arena(pool, arena, error)) {
        free_arena(arena);
        return NULL;
    }
    arena->next = pool->first;
    return pool->first = arena;
}

// The stream's own, or else one whose work is done. One that another stream is still using would
// make the two runs take turns.
static Arena *find_idle(const ArenaPool *pool, CudaStream *stream, bool is_capturing) {
    Arena *arena;
    for (arena = pool->first; arena; arena = arena->next)
        if (!arena->is_taken && arena->stream == stream && arena->is_captured == is_capturing)
            return arena;
    for (arena = pool->first; arena; arena = arena->next) {
        if (arena->is_taken || arena->is_captured) continue;
        // A capture takes over the arena of the runs that warmed it up.
        if (arena->stream == stream || driver.cuEventQuery(arena->used) != DRIVER_NOT_READY)
            return arena;
    }
    return NULL;
}

static void put_back(ArenaPool *pool, Arena *arena) {
    pthread_mutex_lock(&pool->lock);
    arena->is_taken = false;
    pthread_mutex_unlock(&pool->lock);
}

Arena *take_arena(ArenaPool *pool, CudaStream *stream, bool is_capturing, Error *error) {
    pthread_mutex_lock(&pool->lock);
    Arena *arena = find_idle(pool, stream, is_capturing);
    if (arena || (arena = add_arena(pool, error))) {
        arena->is_taken = true;
        arena->is_captured = is_capturing;
        arena->stream = stream;
    }
    pthread_mutex_unlock(&pool->lock);
    // Even on what looks like the same stream: a new one may have the handle of one that is gone.
    if (!arena || is_capturing || CUDA(error, cuStreamWaitEvent, stream, arena->used, 0))
        return arena;
    put_back(pool, arena);
    return NULL;
}

bool give_back_arena(ArenaPool *pool, Arena *arena, bool is_done, Error *error) {
    const bool marked =
        is_done || arena->is_captured || CUDA(error, cuEventRecord, arena->used, arena->stream);
    put_back(pool, arena);
    return marked;
}

void free_arenas(ArenaPool *pool) {
    while (pool->first) {
        Arena *arena = pool->first;
        pool->first = arena->next;
        free_arena(arena);
    }
}
