#include "cuda_graphs.h"

#include <stdlib.h>
#include <string.h>

#include "checksum.h"

// All that a graph of the run would hold, but for offsets.
static const char **addresses_of(const Run *run, size_t *bytes, Error *error) {
    const int64_t inputs = run->is_direct ? run->stage->input_count : 0;
    const int64_t outputs = run->is_direct ? run->stage->output_count : 0;
    const char *spaces[] = {run->arena, run->weights, run->flags};
    *bytes = sizeof spaces + (inputs + outputs) * sizeof *spaces;
    const char **addresses = allocate(*bytes, 1, error);
    if (!addresses) return NULL;
    const char **next = mempcpy(addresses, spaces, sizeof spaces);
    for (int64_t at = 0; at < inputs; at++) *next++ = run->inputs[at].data;
    for (int64_t at = 0; at < outputs; at++) *next++ = run->outputs[at].data;
    return addresses;
}

static bool was_seen(Graphs *graphs, uint32_t sighting) {
    for (int at = 0; at < MOST_SIGHTINGS; at++)
        if (graphs->sightings[at] == sighting) return true;
    graphs->sightings[graphs->sighting_count++ % MOST_SIGHTINGS] = sighting;
    return false;
}

static bool is_worth_building(Graphs *graphs, const Graph *graph, size_t bytes) {
    if (!graph->is_direct) return graphs->count - graphs->direct_count < MOST_GRAPHS;
    return graphs->direct_count < MOST_DIRECT_GRAPHS &&
           was_seen(graphs, checksum(0, graph->addresses, bytes));
}

// Not by capture: while any stream captures, no thread of the program can synchronise the device.
static bool build(const Kernels *kernels, const Run *run, CudaReplay **replay, Error *error) {
    CudaGraph *graph;
    if (!CUDA(error, cuGraphCreate, &graph, 0)) return false;
    const bool built = link_each(kernels, run, graph, error) &&
                       CUDA(error, cuGraphInstantiateWithFlags, replay, graph, 0);
    driver.cuGraphDestroy(graph);
    return built;
}

// A graph that is added takes the addresses.
static bool find_or_add(Graphs *graphs, Graph *wanted, size_t bytes, const Kernels *kernels,
                        const Run *run, Error *error) {
    for (const Graph *each = graphs->each; each < graphs->each + graphs->count; each++) {
        if (each->is_direct != wanted->is_direct) continue;
        if (memcmp(each->addresses, wanted->addresses, bytes)) continue;
        wanted->replay = each->replay;
        return true;
    }
    if (!is_worth_building(graphs, wanted, bytes)) return true;
    if (!build(kernels, run, &wanted->replay, error)) return false;
    graphs->each[graphs->count++] = *wanted;
    graphs->direct_count += wanted->is_direct;
    wanted->addresses = NULL;
    return true;
}

bool find_graph(Graphs *graphs, pthread_mutex_t *lock, const Kernels *kernels, const Run *run,
                CudaReplay **replay, Error *error) {
    size_t bytes;
    Graph wanted = {.is_direct = run->is_direct, .addresses = addresses_of(run, &bytes, error)};
    if (!wanted.addresses) return false;
    pthread_mutex_lock(lock);
    const bool searched = find_or_add(graphs, &wanted, bytes, kernels, run, error);
    pthread_mutex_unlock(lock);
    free(wanted.addresses);
    *replay = wanted.replay;
    return searched;
}

void destroy_graphs(Graphs *graphs) {
    while (graphs->count) {
        Graph *graph = &graphs->each[--graphs->count];
        driver.cuGraphExecDestroy(graph->replay);
        free(graph->addresses);
    }
}
