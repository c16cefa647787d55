"""Is a bundle as fast as ONNX Runtime's best, even when its main operators get no kernels?

    python benchmarks/left_to_ort.py --out results [r3d_18:1 lstm_tagger:1 ...]

Each model is built in fp16 with no tuning, and without the translations of `--operators`, so that
their nodes fall back.
"""

import argparse
from pathlib import Path

from reference_workloads import GPU, export_missing, model_path, sample_path
from whole_command import describe

from gputune_flow.graph.ops import TRANSLATIONS
from gputune_flow.options import ModelOptions
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["r3d_18:1", "lstm_tagger:1"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--operators", nargs="+", default=["Conv", "LSTM"])
    arguments = parser.parse_args()
    models = arguments.out / "models"
    export_missing(models, arguments.workloads)
    for operator in arguments.operators:
        del TRANSLATIONS[operator]
    for workload in arguments.workloads:
        model, sample = model_path(models, workload), str(sample_path(models, workload))
        options = ModelOptions(model=str(model), target="cuda", precision="fp16", inputs=(sample,))
        report = run_build(extract(options), GPU, None, [], arguments.out / f"{model.stem}_in_ort")
        print(f"{workload}: {describe(report)}", flush=True)


if __name__ == "__main__":
    main()
