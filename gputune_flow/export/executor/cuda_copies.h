// Copies between a run's tensors and their places in the arena.
#pragma once
#include "cuda_kernels.h"

bool copy_inputs(const Kernels *kernels, const Run *run, Error *error);
bool copy_outputs(const Kernels *kernels, const Run *run, Error *error);

// Whether the kernels can work on the tensors themselves, with no copies.
bool can_be_direct(const Run *run);
