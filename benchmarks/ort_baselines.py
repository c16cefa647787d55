"""Try and time the ONNX Runtime set-ups for some models, with no build of ours.

python benchmarks/ort_baselines.py cuda fp16 resnet50.onnx bert_base.onnx [--gpu-share 10]
"""

import argparse
import time
from functools import partial

from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.search import BaselineSearch
from gputune_flow.evaluation.timing.interleaving import SCHEDULES, interleave
from gputune_flow.evaluation.timing.race import BaselineSessions
from gputune_flow.source import load_source
from gputune_flow.workloads import DeviceSpec, Precision


def time_baselines(location: str, spec: DeviceSpec, precision: Precision) -> None:
    source = load_source(location)
    started = time.perf_counter()
    with BaselineSearch(source, spec, precision) as search:
        for case, screening in search.start(partial(make_cases, source, precision))():
            print(f"{source.name} {case.label}: screened in {time.perf_counter() - started:.1f} s")
            peers = BaselineSessions(case, screening, spec)
            for result in (*screening.results, *peers.failures):
                print("  tried", result)
            blocks = interleave(peers.contenders(), SCHEDULES[spec.target])
            for role, timing in peers.timings(blocks).items():
                print(f"  {role}: {timing.median_ms:.3f} ms ({timing.precision}, {timing.setup})")
    print(f"  {time.perf_counter() - started:.1f} s in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["cuda", "cpu"])
    parser.add_argument("precision", choices=["fp32", "tf32", "fp16"])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--gpu-share", type=int, default=100)
    asked = parser.parse_args()
    for model in asked.models:
        time_baselines(model, DeviceSpec(asked.target, share=asked.gpu_share), asked.precision)
