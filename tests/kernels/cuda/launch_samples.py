"""Launches drawn configs of every template, each pointer in an allocation of its exact size."""

import numpy as np

from gputune_flow.devices.cuda.architecture import has_warpgroups
from gputune_flow.devices.device import Call, open_device
from gputune_flow.kernels.catalog import make_kernel
from gputune_flow.workloads import DeviceSpec
from tests.kernels.cuda.kernel_cases import cliff_cases, drawn_configs, persistent_cases, workloads
from tests.kernels.cuda.patch_cases import patch_cases
from tests.kernels.cuda.test_lane_results import cases as lane_cases
from tests.kernels.cuda.test_moments import cases as moment_cases
from tests.kernels.workload_samples import PRECISIONS
from tests.measure.shortcuts import compile_all

EVERY_NTH_SAMPLE = 4


def main():
    device = open_device(DeviceSpec("cuda"))
    cases = [
        (config.template, workload, make_kernel(workload, device.info, config))
        for start, precision in enumerate(PRECISIONS)
        for position, (name, workload) in enumerate(workloads(precision).items())
        if position % EVERY_NTH_SAMPLE == start or "deep" in name
        for config in drawn_configs(workload, device.info, name)
    ]
    special = list(cliff_cases(device.info, "fp16", count=1))
    special += patch_cases(device.info, "fp16", count=0)
    if has_warpgroups(device.info):
        special += persistent_cases(device.info, "fp16", count=2)
        special += lane_cases(device.info)
        special += [
            case
            for case in moment_cases(device.info, "fp16")
            if case[2].knobs.get("sharers", 1) > 1 or case[2].knobs.get("helpers")
        ]
    for workload, card, config in special:
        cases.append((config.template, workload, make_kernel(workload, card, config)))
    binaries = compile_all("cuda", device.info.architecture, [case[2].source for case in cases])
    stream = device.new_stream()
    for template, workload, kernel in cases:
        contents = [np.zeros(x.span_bytes, np.uint8) for x in (*workload.inputs, *workload.outputs)]
        for index, packing in kernel.packings.items():
            contents[index] = packing(workload.inputs[index].view_of(contents[index]))
        contents += [np.zeros(kernel.scratch_bytes, np.uint8)] * bool(kernel.scratch_bytes)
        memories = [device.allocate(array.nbytes) for array in contents]
        for memory, array in zip(memories, contents, strict=True):
            stream.upload(memory.address, array)
        binary, addresses = device.load(binaries[kernel.source]), [x.address for x in memories]
        replay = stream.record([Call(binary, each, tuple(addresses)) for each in kernel.launches])
        stream.time(replay)
        print("launched", template, flush=True)


if __name__ == "__main__":
    main()
