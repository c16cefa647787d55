// A stage's cubins in the current context, and launches of their kernels.
#pragma once
#include "backend.h"
#include "cuda_driver.h"

typedef struct {
    CudaModule **modules;
    CudaFunction **functions;
} Kernels;

// After a failure, nothing is left loaded.
bool load_kernels(Kernels *kernels, const Stage *stage, Error *error);
void unload_kernels(Kernels *kernels, const Stage *stage);

// Queues the launches of the run's bucket, one by one.
bool launch_each(const Kernels *kernels, const Run *run, Error *error);
// Adds them to an empty graph instead, each after the one before.
bool link_each(const Kernels *kernels, const Run *run, CudaGraph *graph, Error *error);
