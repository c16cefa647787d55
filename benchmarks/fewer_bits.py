"""Tune models in 8 and 4 bits, and time each beside our own build in floats.

    python benchmarks/fewer_bits.py --out results [resnet50:32/int8 resnet50:32/qdq ...]

A row is NAME:BATCH/FORM, where FORM is a `--precision`, or `qdq` for the file that ONNX Runtime's
quantiser makes. Models under OUT/models are reused, and the others exported, which needs PyTorch.
Their weights are random and their samples made up, so the errors say nothing of a trained model.
"""

import argparse
import os
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path

import numpy as np
from published_models import Feed, quantize
from reference_workloads import MEBIBYTE, export_missing, model_path, sample_path

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.evaluation.accuracy.stored_checks import stored_cases
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.timing import interleaving
from gputune_flow.options import ModelOptions, TuningOptions, parse_duration
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract
from gputune_flow.pipeline.tune import tune_shard
from gputune_flow.report import Report
from gputune_flow.runtime.engine import load_engine
from gputune_flow.workloads import TARGETS, DeviceSpec
from gputune_flow.workloads.hardware import QUANTIZED_PRECISIONS

ROWS = (
    *("resnet50:32/int8", "resnet50:32/qdq", "bert_large:8/fp8", "llama_decode:1/int4"),
    *("resnet50:128/int8", "resnet50:256/int8"),
)
COLUMNS = (
    *("Workload", "Form", "Ours, ms", "In floats, ms", "Speed-up (95%)", "Samples a second"),
    *("Weights, MiB (of the floats')", "Error", "Fallback nodes"),
)
SAMPLES = 4
TOLERANCE = 0.6  # random weights lose more than trained ones; a wrong model is off by 1 or more


def shuffled(sample: Feed, seed: int) -> Feed:
    draw = np.random.default_rng(seed)
    return {name: draw.permuted(array) for name, array in sample.items()}


def write_samples(models: Path, workload: str) -> Path:
    """Calibration needs several: each has the elements of the exported one, in another order."""
    folder, sample = model_path(models, workload).with_suffix(""), sample_path(models, workload)
    folder.mkdir(exist_ok=True)
    for seed in range(SAMPLES):
        np.savez(folder / f"{seed}.npz", **shuffled(dict(np.load(sample)), seed))
    return folder


@cache
def tuned(out: Path, workload: str, form: str, spec: DeviceSpec, budget: float | None) -> Report:
    models, precision = out / "models", spec.traits.floats_by_speed[0] if form == "qdq" else form
    path, samples = model_path(models, workload), write_samples(models, workload)
    folder = out / f"{path.stem}_{form}"
    folder.mkdir(exist_ok=True)
    if form == "qdq":
        quantize(path, dict(np.load(samples / "0.npz")), path := folder / "model.onnx")
    asked = {"model": str(path), "target": spec.target, "precision": precision, "benchmark": False}
    tolerance = TOLERANCE if form in QUANTIZED_PRECISIONS else None
    extracted = extract(ModelOptions(**asked, inputs=(str(samples),), tolerance=tolerance))
    options = TuningOptions(time_budget=budget)
    summary = tune_shard(extracted.tasks, spec, options, usable_threads())
    report = run_build(extracted, spec, options, [summary], folder)
    if not report.bundle:
        raise RuntimeError(f"{workload} in {form} got no bundle: it is {report.verdict}")
    return report


def row(out: Path, workload: str, form: str, spec: DeviceSpec, budget: float | None) -> list[str]:
    forms = (form, spec.traits.floats_by_speed[0])
    reports = [tuned(out, workload, each, spec, budget) for each in forms]
    bundles = [LoadedBundle(load_engine(Path(str(each.bundle)), spec.index)) for each in reports]
    (case,) = stored_cases(Path(str(reports[0].bundle)))
    sides = {each: interleaving.Contender(each.public_run(case), repr(each)) for each in bundles}
    blocks = interleaving.interleave(sides, interleaving.SCHEDULES[spec.target]).values()
    ours, floats = (interleaving.summarise(each).median_ms for each in blocks)
    ratio, accuracy = interleaving.speedup(*blocks), reports[0].shapes[0].accuracy
    weights, float_weights = (each.engine.memory.weight_bytes for each in bundles)
    return [
        *(workload, form, f"{ours:.3f}", f"{floats:.3f}"),
        f"{ratio.value:.2f}x ({ratio.low:.2f} to {ratio.high:.2f})",
        f"{int(workload.partition(':')[2]) * 1e3 / ours:,.0f}",
        f"{weights / MEBIBYTE:.1f} ({weights / float_weights:.0%})",
        f"{accuracy.worst.error:.1e}" if accuracy and accuracy.worst else "none",
        str(len(reports[0].fallback_nodes)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="NAME:BATCH/FORM")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--target", choices=TARGETS, default="cuda")
    parser.add_argument("--time-budget", type=parse_duration, help="for each build, such as 60s")
    arguments = parser.parse_args()
    rows, spec = [each.partition("/")[::2] for each in arguments.rows], DeviceSpec(arguments.target)
    if unknown := {form for _, form in rows} - {"qdq", *spec.traits.quantized_precisions}:
        parser.error(f"The target {spec.target} has no form {min(unknown)!r}.")
    export_missing(arguments.out / "models", list(dict.fromkeys(each for each, _ in rows)))
    print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
    failures = 0
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPUTUNE_HOME"] = home
        os.environ.pop("GPUTUNE_DATABASE_URL", None)
        for workload, form in rows:
            try:
                cells = row(arguments.out, workload, form, spec, arguments.time_budget)
                print(f"| {' | '.join(cells)} |", flush=True)
            except Exception:  # the other rows are still worth their time
                traceback.print_exc()
                failures += 1
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
