"""How long does `gputune tune` take in all, around a short search?

    python benchmarks/whole_command.py --out results [llama_prefill:1 swin_t:1 ...]

Each model is tuned in fp16 on its own sample, from an empty record store and compile cache. The
time includes Prefect's start, the search for ONNX Runtime's best set-up, and the benchmark.
"""

import argparse
import os
import time
from pathlib import Path

from beside_release import HERE, tuned
from reference_workloads import export_missing, model_path

from gputune_flow.report import Report, read_report

WORKLOADS = ("llama_prefill:1", "llama_decode:1", "swin_t:1")


def describe(report: Report) -> str:
    (shape,) = report.shapes
    assert shape.tuned and shape.baseline and shape.speedup
    return (
        f"{shape.tuned.median_ms:.3f} ms against ONNX Runtime's {shape.baseline.median_ms:.3f} "
        f"({shape.speedup.value:.3f}x), {len(report.fallback_nodes)} fallback nodes, "
        f"{report.tuning.new_trials} trials, on {report.device.name}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="NAME:BATCH")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time-budget", default="15s", help="for each search")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    os.environ.pop("GPUTUNE_DATABASE_URL", None)
    export_missing(out / "models", arguments.workloads)
    for workload in arguments.workloads:
        model = model_path(out / "models", workload)
        started = time.monotonic()
        bundle = tuned(HERE, model, out / model.stem, f"--time-budget={arguments.time_budget}")
        seconds = time.monotonic() - started
        print(f"{workload}: {seconds:.1f} s, {describe(read_report(bundle.parent))}", flush=True)


if __name__ == "__main__":
    main()
