"""Tune the reference workloads, and time each beside ONNX Runtime and torch.compile.

    python benchmarks/reference_workloads.py --out results [resnet50:1 bert_base:32 ...]

Each row starts from an empty record store and compile cache, or from the records of `--records`.
Rows and their records are kept under `--out`, and the table shows every row there, so a run may do
some of them. torch.compile is timed in fp16 only. All sides run the network's own sample.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch_peer

from gputune_flow import load
from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.devices.device import open_device
from gputune_flow.evaluation.timing.interleaving import SCHEDULES, Blocks, speedup, summarise
from gputune_flow.options import ModelOptions, TuningOptions, parse_duration
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import Extracted, extract
from gputune_flow.pipeline.tune import tune_shard
from gputune_flow.records.exchange import export_records, import_records
from gputune_flow.report import Report
from gputune_flow.workloads import DeviceSpec

WORKLOADS = (
    *(f"{name}:1" for name in ("resnet18", "resnet50", "mobilenet_v2", "bert_base", "vit_b_16")),
    *(f"{name}:32" for name in ("resnet50", "bert_base")),
)
COLUMNS = (
    *("Workload", "Precision", "Ours, ms", "ONNX Runtime, ms", "torch.compile, ms", "Floor, ms"),
    *("Error", "Search / all, s", "Memory, ours / ORT, MiB"),
)
GPU = DeviceSpec("cuda")
MEBIBYTE = 1 << 20

Row = dict[str, Any]


def model_path(folder: Path, workload: str) -> Path:
    return folder / f"{workload.replace(':', '_b')}.onnx"


def sample_path(folder: Path, workload: str) -> Path:
    return model_path(folder, workload).with_suffix(".npz")


def export_missing(folder: Path, workloads: Sequence[str]) -> None:
    if missing := [each for each in workloads if not model_path(folder, each).exists()]:
        exporter = Path(__file__).with_name("export_models.py")
        subprocess.run([sys.executable, exporter, folder, *missing], check=True)


def extractions(options: Sequence[ModelOptions]) -> list[tuple[Extracted, float]]:
    """Each model, and the seconds that it took. Loading them all first disturbs no timing."""

    def timed(each: ModelOptions) -> tuple[Extracted, float]:
        started = time.monotonic()
        return extract(each), time.monotonic() - started

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(timed, options))


def tune(extracted: Extracted, out: Path, arguments: argparse.Namespace) -> Report:
    options = TuningOptions(time_budget=arguments.time_budget)
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPUTUNE_HOME"] = home
        os.environ.pop("GPUTUNE_DATABASE_URL", None)
        for records in arguments.records:
            import_records(records)
        summary = tune_shard(extracted.tasks, GPU, options, usable_threads())
        report = run_build(extracted, GPU, options, [summary], out)
        export_records(out / "records.jsonl.gz")
    return report


def beside_torch(bundle: str, sample: Path, peer: torch_peer.Peer) -> Row:
    """Our public `run` and PyTorch's bare graph replay, in alternating blocks."""
    error = peer.start()
    model, arrays = load(bundle), open_device(GPU).arrays
    feed = {name: arrays.asarray(array) for name, array in np.load(sample).items()}
    ours: Blocks = []
    theirs: Blocks = []
    for _ in range(SCHEDULES["cuda"].rounds):
        ours += torch_peer.time_one_block(lambda: model.run(None, feed))
        theirs += peer.ask()
    return {
        "torch_ms": summarise(theirs).median_ms,
        "torch_speedup": speedup(ours, theirs).value,
        "torch_error": error,
    }


def row_of(extracted: Extracted, report: Report, ceilings: dict[str, float]) -> Row:
    (shape,) = report.shapes
    if not (shape.tuned and shape.baseline and shape.speedup and shape.accuracy and report.bundle):
        raise RuntimeError(f"{extracted.source.name} was not timed: it is {report.verdict}")
    operations = sum(task.count * task.flops for task in report.tasks)
    constants = (buffer for buffer in extracted.programs[0].buffers if buffer.data is not None)
    moved = sum(buffer.size for buffer in constants) + shape.input_bytes + shape.output_bytes
    floor = max(operations / ceilings[extracted.precision], moved / ceilings["bandwidth"])
    return {
        "device": open_device(GPU).info.name,
        "tuned_ms": shape.tuned.median_ms,
        "ort_ms": shape.baseline.median_ms,
        "ort_speedup": shape.speedup.value,
        "floor_ms": 1e3 * floor,
        "error": max(output.error for output in shape.accuracy.outputs),
        "fallback_nodes": len(report.fallback_nodes),
        "tuning_seconds": report.tuning.seconds,
        "tuned_mebibytes": (shape.tuned_memory_bytes or 0) / MEBIBYTE,
        "ort_mebibytes": (shape.baseline_memory_bytes or 0) / MEBIBYTE,
        "ceilings": ceilings,
    }


def print_table(out: Path) -> None:
    rows = [json.loads(path.read_text()) for path in sorted(out.glob("*/row.json"))]
    order = {workload: position for position, workload in enumerate(WORKLOADS)}
    rows.sort(key=lambda row: (row["precision"], order.get(row["workload"], len(order))))
    print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
    for row in rows:
        torch = "{torch_ms:.3f} ({torch_speedup:.2f}x)".format(**row) if "torch_ms" in row else ""
        print(
            "| {workload} | {precision} | {tuned_ms:.3f} | {ort_ms:.3f} ({ort_speedup:.2f}x) | {0} "
            "| {floor_ms:.3f} | {error:.1e} | {tuning_seconds:.0f} / {seconds:.0f} "
            "| {tuned_mebibytes:.0f} / {ort_mebibytes:.0f} |".format(torch, **row)
        )
    print(f"\nDevices: {', '.join(sorted({row['device'] for row in rows}))}")
    if first := [row for row in rows if "torch_ms" in row and row["workload"].endswith(":1")]:
        for peer in ("ort", "torch"):
            mean = statistics.geometric_mean(row[f"{peer}_speedup"] for row in first)
            print(f"Geometric mean over {peer}, {len(first)} fp16 rows at batch 1: {mean:.2f}x")


def measure_rows(arguments: argparse.Namespace, stack: ExitStack) -> int:
    """Returns how many rows failed."""
    ceiling_peer = stack.enter_context(closing(torch_peer.Peer(torch_peer.serve_ceilings)))
    peers = {
        (workload, "fp16"): stack.enter_context(
            closing(torch_peer.Peer(torch_peer.serve_compiled, workload))
        )
        for workload in arguments.workloads
        if "fp16" in arguments.precision
    }
    models = arguments.out / "models"
    export_missing(models, arguments.workloads)
    wanted = [
        (each, precision) for precision in arguments.precision for each in arguments.workloads
    ]
    loaded = extractions(
        [
            ModelOptions(
                model=str(model_path(models, each)),
                target="cuda",
                precision=precision,
                inputs=(str(sample_path(models, each)),),
            )
            for each, precision in wanted
        ]
    )
    for peer in (ceiling_peer, *peers.values()):
        peer.wait_until_ready()
    ceilings = ceiling_peer.start()

    failures = 0
    for (workload, precision), (extracted, loading) in zip(wanted, loaded, strict=True):
        out = arguments.out / f"{model_path(models, workload).stem}_{precision}"
        started = time.monotonic()
        row: Row = {"workload": workload, "precision": precision}
        try:
            report = tune(extracted, out, arguments)
            row |= row_of(extracted, report, ceilings)
            row["seconds"] = loading + time.monotonic() - started
            if compiled := peers.get((workload, precision)):
                row |= beside_torch(str(report.bundle), sample_path(models, workload), compiled)
                compiled.close()
            (out / "row.json").write_text(json.dumps(row, indent=1))
        except Exception:  # the other rows are still worth their time
            traceback.print_exc()
            failures += 1
        print(json.dumps(row), flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="NAME:BATCH")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--precision", nargs="+", choices=("fp16", "tf32"), default=["fp16", "tf32"]
    )
    parser.add_argument("--time-budget", type=parse_duration, help="for each row, such as 20s")
    parser.add_argument("--records", nargs="+", type=Path, default=[], help="exported records")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        failures = measure_rows(arguments, stack)
    print_table(arguments.out)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
