"""Check and time the CUDA attention templates in fp16, beside PyTorch's fused attention.

    python benchmarks/attention.py [CASE...] [--configs 8]

Each template runs its default, and the first also the tilings with the next best estimates. Times
are microseconds for one of 20 launches in a CUDA graph. PyTorch is given no padding mask, and a
window as a dense one. The error is the largest difference from float32 attention.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from gputune_flow.devices.device import Call, Device, open_device
from gputune_flow.kernels.catalog import make_kernel, templates_for
from gputune_flow.kernels.template import Kernel, Knobs, row
from gputune_flow.measure.compile_pool import CompilePool
from gputune_flow.workloads import (
    RESULT,
    Attention,
    Config,
    DeviceInfo,
    DeviceSpec,
    Expression,
    Operand,
    Workload,
    constant,
    read,
)
from gputune_flow.workloads.expression import DISTANCE

LAUNCHES, ROUNDS = 20, 5
LARGEST_ERROR = 5e-3
LOWEST = float(np.finfo(np.float32).min)
TORCH_DEVICE = "cuda"


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    queries: int
    keys: int
    size: int = 64
    key_heads: int = 0  # if fewer
    lowest: int | None = None  # of a key's position minus the query's
    highest: int | None = None
    unpadded: slice | None = None


CASES = {
    "plain_1500": Case(1, 12, 1500, 1500),
    "padded_2048": Case(1, 12, 2048, 2048, unpadded=slice(-7)),
    "causal_2048": Case(1, 32, 2048, 2048, key_heads=8, highest=0, unpadded=slice(-7)),
    "padded_128": Case(32, 12, 128, 128, unpadded=slice(-7)),
    "short_128": Case(1, 12, 128, 128, unpadded=slice(-7)),
    "window_2048": Case(1, 12, 2048, 2048, lowest=-64, highest=64, unpadded=slice(-7)),
    "wide_4096": Case(4, 16, 4096, 4096, size=128),
    "left_padded": Case(2, 8, 700, 700, size=80, highest=0, unpadded=slice(200, None)),
    "step_513": Case(1, 8, 4, 513, unpadded=slice(None)),
    "step_8192": Case(1, 8, 4, 8192, size=128, unpadded=slice(None)),
}


def workload_of(case: Case) -> Workload:
    """Queries, keys and values are views of one projection."""
    key_heads = case.key_heads or case.heads
    pitch = (case.heads + 2 * key_heads) * case.size

    def view(heads: int, tokens: int) -> Operand:
        shape = (case.batch, heads, tokens, case.size)
        return Operand(shape, (tokens * pitch, case.size, pitch, 1), "float16").broadcast(shape)

    def op(name: str, *arguments: Expression) -> Expression:
        return Expression(name, arguments)

    inputs = [view(case.heads, case.queries), *[view(key_heads, case.keys)] * 2]
    scores, tests = op("mul", RESULT, constant(case.size**-0.5)), []
    if case.highest is not None:
        tests.append(op("less_equal", DISTANCE, constant(case.highest)))
    if case.lowest is not None:
        tests.append(op("not", op("less_equal", DISTANCE, constant(case.lowest - 1))))
    if case.unpadded:
        padding = Operand.dense((case.batch, 1, 1, case.keys), "int64")
        inputs.append(padding.broadcast((*inputs[0].shape[:3], case.keys)))
        tests.append(op("to_bool", read(3)))
    if tests:
        is_visible = reduce(lambda *pair: op("and", *pair), tests)
        scores = op("add", scores, op("where", is_visible, constant(0.0), constant(LOWEST)))
    output = Operand.dense(inputs[0].shape, "float16", (0, 2, 1, 3))
    return Workload(Attention(scores), tuple(inputs), (output,), precision="fp16")


def configs_of(workload: Workload, info: DeviceInfo, count: int) -> Iterator[Config]:
    """A template that is not the first choice gets only its default."""
    for position, template in enumerate(templates_for(workload, info)):
        space, default = template.space(workload, info), template.default(workload, info)
        order = np.argsort(template.features(workload, info, space)["estimated_cycles"])
        best_of_each: dict[tuple[int, ...], Knobs] = {}
        for knobs in (default, *(row(space, index) for index in order)):
            tiling = tuple(x for name, x in knobs.items() if name not in ("stages", "overlap"))
            best_of_each.setdefault(tiling, {**knobs, "overlap": default["overlap"]})
        for knobs in list(best_of_each.values())[: 1 if position else count]:
            yield Config.of(template.NAME, knobs)


def random_memories(case: Case, workload: Workload) -> list[np.ndarray]:
    draw = np.random.default_rng(0)
    block = draw.standard_normal(1_000_003, np.float32).astype(np.float16)
    memories = [
        np.resize(np.roll(block, 1000 * at), operand.span_bytes // 2)
        for at, operand in enumerate(workload.inputs[:3])
    ]
    if case.unpadded:
        memories.append(np.zeros((case.batch, case.keys), np.int64))
        memories[3][:, case.unpadded] = 1
    return memories


def median_microseconds(seconds_of_a_graph: Callable[[], float]) -> float:
    seconds_of_a_graph()
    return statistics.median(seconds_of_a_graph() for _ in range(ROUNDS)) / LAUNCHES * 1e6


def time_torch(call: Callable[[], Any]) -> float:
    import torch

    graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(True) for _ in range(2))
    call()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            call()

    def seconds() -> float:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    return median_microseconds(seconds)


def run_torch(case: Case, workload: Workload, memories: list[np.ndarray]) -> Any:
    """Prints the time of each of PyTorch's kernels that takes the case, and returns the truth."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    q, k, v = (
        torch.from_numpy(memory).to(TORCH_DEVICE).as_strided(x.shape, x.strides).contiguous()
        for x, memory in zip(workload.inputs[:3], memories, strict=False)
    )
    positions = torch.arange(max(case.queries, case.keys), device=TORCH_DEVICE)
    distance = positions[: case.keys] - positions[: case.queries, None]
    in_band = distance <= (case.keys if case.highest is None else case.highest)
    options: dict[str, Any] = {"is_causal": case.highest == 0}
    if case.lowest is not None:
        in_band &= distance >= case.lowest
        options = {"attn_mask": in_band}
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        try:
            with sdpa_kernel(backend):
                time = time_torch(
                    lambda: scaled_dot_product_attention(
                        q, k, v, enable_gqa=bool(case.key_heads), **options
                    )
                )
            print(f"{time:9.1f} {'':9} PyTorch {backend.name.lower()}")
        except RuntimeError:
            print(f"{'refused':>9} {'':9} PyTorch {backend.name.lower()}")
    if case.unpadded:
        in_band &= torch.from_numpy(memories[3][0] > 0).to(TORCH_DEVICE)
    k, v = (x.float().repeat_interleave(case.heads // x.shape[1], 1) for x in (k, v))
    scores = q.float() @ k.mT * case.size**-0.5 + torch.where(in_band, 0, LOWEST)
    return scores.softmax(-1) @ v


def run_case(device: Device, case: Case, kernels: dict[Config, tuple[Kernel, Any]]) -> bool:
    """Whether all the kernels are right. Each comes with the future of its binary."""
    import torch

    workload, stream = workload_of(case), device.new_stream()
    contents = random_memories(case, workload)
    truth, (output,) = run_torch(case, workload, contents), workload.outputs
    contents.append(np.full(output.span_bytes // 2, np.nan, np.float16))
    memories = [device.allocate(array.nbytes) for array in contents]
    for memory, array in zip(memories, contents, strict=True):
        stream.upload(memory.address, array)
    addresses, result = tuple(x.address for x in memories), np.empty_like(contents[-1])
    all_right = True
    for config, (kernel, binary) in kernels.items():
        stream.upload(addresses[-1], contents[-1])
        call = Call(device.load(binary.result()), *kernel.launches, addresses)
        replay = stream.record([call] * LAUNCHES)
        time = median_microseconds(lambda replay=replay: stream.time(replay))
        stream.download(result, addresses[-1])
        found = torch.from_numpy(result).to(TORCH_DEVICE).as_strided(output.shape, output.strides)
        error = float((found - truth).abs().max())
        all_right &= (is_right := error <= LARGEST_ERROR)
        print(f"{time:9.1f} {error:9.1e} {config.describe()}{'' if is_right else '  WRONG'}")
    return all_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--configs", type=int, default=8, help="for each case's first template")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)
    device = open_device(DeviceSpec("cuda"))
    kernels: dict[str, dict[Config, tuple[Kernel, Any]]] = {}
    with CompilePool("cuda", device.info.architecture) as pool:
        for name in arguments.cases or CASES:
            workload, kernels[name] = workload_of(CASES[name]), {}
            for config in configs_of(workload, device.info, arguments.configs):
                kernel = make_kernel(workload, device.info, config)
                kernels[name][config] = kernel, pool.submit(kernel.source)
        print(device.info.name)
        verdicts = []
        for name, compiled in kernels.items():
            print(f"\n{'µs':>9} {'error':>9} {name}: {CASES[name]}")
            verdicts.append(run_case(device, CASES[name], compiled))
    sys.exit(0 if all(verdicts) else "Some results are wrong.")


if __name__ == "__main__":
    main()
