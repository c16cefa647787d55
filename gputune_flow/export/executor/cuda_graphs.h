// One bucket's launches as CUDA graphs. A graph holds its addresses, so each set has its own.
#pragma once
#include <pthread.h>

#include "cuda_kernels.h"

// Graphs are never replaced, so that their memory and the time to build them have a bound.
enum { MOST_GRAPHS = 64, MOST_DIRECT_GRAPHS = 16, MOST_SIGHTINGS = 64 };

typedef struct {
    bool is_direct;
    const char **addresses;
    CudaReplay *replay;
} Graph;

typedef struct {
    int count, direct_count;
    Graph each[MOST_GRAPHS + MOST_DIRECT_GRAPHS];
    unsigned sighting_count;
    uint32_t sightings[MOST_SIGHTINGS];  // checksums of the latest addresses that had no graph
} Graphs;

// Leaves `replay` NULL where there is no room for another graph, and for a direct run on addresses
// that may never come again. `lock` guards `graphs`. The run must have its arena to itself, which
// also keeps two threads from launching one graph.
bool find_graph(Graphs *graphs, pthread_mutex_t *lock, const Kernels *kernels, const Run *run,
                CudaReplay **replay, Error *error);
void destroy_graphs(Graphs *graphs);
