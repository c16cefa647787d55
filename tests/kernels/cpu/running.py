"""Run a kernel on chosen inputs, where the harness would draw its own."""

import random

import numpy as np

from gputune_flow.devices.device import Call
from gputune_flow.kernels.catalog import all_templates, default_config, make_kernel
from gputune_flow.kernels.compile_cache import compile_cached
from gputune_flow.kernels.template import row
from gputune_flow.workloads import Config


def configs_of(name, workload, info):
    space = all_templates("cpu")[name].space(workload, info)
    return [Config.of(name, row(space, index)) for index in range(len(next(iter(space.values()))))]


def drawn_config(name, workload, info, seed):
    return random.Random(seed).choice(configs_of(name, workload, info))


def random_inputs(workload, seed=0):
    draw = np.random.default_rng(seed)
    return [draw.standard_normal(x.shape).astype(x.dtype) for x in workload.inputs]


def prepare(device, stream, workload, inputs, config=None):
    """A function that runs the kernel and returns its outputs."""
    kernel = make_kernel(workload, device.info, config or default_config(workload, device.info))
    binary = compile_cached(device.info.target, device.info.architecture, kernel.source)
    return prepare_binary(device, stream, workload, inputs, kernel, binary)


def prepare_binary(device, stream, workload, inputs, kernel, binary):
    library = device.load(binary)
    contents = [np.zeros(x.span_bytes, np.uint8) for x in workload.inputs]
    for operand, memory, array in zip(workload.inputs, contents, inputs, strict=True):
        operand.view_of(memory)[...] = array
    for index, packing in kernel.packings.items():
        contents[index] = packing(inputs[index])
    for operand, root in zip(workload.outputs, workload.epilogue, strict=True):
        contents.append(np.full(operand.span_bytes, 0 if root.op == "flag" else 0xFF, np.uint8))
    contents.append(np.full(kernel.scratch_bytes or 1, 0xFF, np.uint8))
    memories = [device.allocate(array.nbytes) for array in contents]
    addresses = tuple(memory.address for memory in memories)
    replay = stream.record([Call(library, launch, addresses) for launch in kernel.launches])

    def run_once():
        for memory, array in zip(memories, contents, strict=True):
            stream.upload(memory.address, array)
        replay()
        results = [np.empty(x.span_bytes, np.uint8) for x in workload.outputs]
        for result, memory in zip(results, memories[len(inputs) :], strict=False):
            stream.download(result, memory.address)
        stream.synchronize()
        return [x.view_of(result) for x, result in zip(workload.outputs, results, strict=True)]

    return run_once


def run(device, workload, inputs, config=None):
    return prepare(device, device.new_stream(), workload, inputs, config)()
