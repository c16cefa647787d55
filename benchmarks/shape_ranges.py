"""Time bundles for ranges beside bundles that are tuned for one size, and beside ONNX Runtime.

    python benchmarks/shape_ranges.py --out results [bert_base resnet50 deeplabv3 llama_decoder]

Each range is tuned by the ordinary command, from an empty record store and
compile cache. The sizes to compare are drawn afterwards. Times are of the public `run`, on GPU
arrays. It prints a line of JSON for each finding.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from reference_workloads import export_missing, model_path

from gputune_flow.bundle.archive import BUNDLE_NAME
from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.devices.device import open_device
from gputune_flow.evaluation.accuracy.rules import Sample
from gputune_flow.evaluation.accuracy.stored_checks import stored_cases
from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.search import BaselineSearch, Screening
from gputune_flow.evaluation.baseline.session import BaselineSession
from gputune_flow.evaluation.timing.footprint import with_footprint
from gputune_flow.evaluation.timing.interleaving import (
    SCHEDULES,
    Contender,
    Tour,
    interleave,
    summarise,
    time_alone,
)
from gputune_flow.evaluation.timing.profile import time_steps
from gputune_flow.options import ModelOptions, TuningOptions, parse_duration
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.extract import extract
from gputune_flow.pipeline.refine import refine, refine_seconds
from gputune_flow.pipeline.tune import tune_shard
from gputune_flow.pipeline.verify import Verified, verify_build
from gputune_flow.pipeline.write import write_verified
from gputune_flow.report import read_report
from gputune_flow.runtime.engine import Engine, load_engine
from gputune_flow.runtime.feeds import FeedReader
from gputune_flow.runtime.model import Model, load
from gputune_flow.source import load_source
from gputune_flow.workloads import DeviceSpec, Workload

RANGES = {
    "bert_base": {"batch": (1, 32), "seq": (1, 512)},
    "resnet50": {"batch": (1, 64)},
    "deeplabv3": {"batch": (1, 1), "height": (65, 300), "width": (65, 300)},
    "llama_decoder": {"batch": (1, 1), "seq": (1, 512), "past": (0, 767)},
}
GPU = DeviceSpec("cuda")
STREAM_SIZES, STREAM_PASSES = 1000, 5
NEW_TOKENS, LOOPS = 256, 7
STEP_TARGET = 1.25  # of a step that is tuned for its exact length

Point = Mapping[str, int]


def show(name: str, **found: Any) -> None:
    print(json.dumps({"model": name, **found}), flush=True)


def text_inputs(batch: int, seq: int, past: int = 0) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(seq).integers(0, 1000, (batch, seq))
    return {"input_ids": ids, "attention_mask": np.ones((batch, past + seq), np.int64)}


@dataclass
class Study:
    name: str
    arguments: argparse.Namespace

    @property
    def path(self) -> Path:
        return model_path(self.arguments.out / "models", f"{self.name}:any")

    @property
    def bundle(self) -> Path:
        return self.arguments.out / self.name / BUNDLE_NAME

    @cached_property
    def engine(self) -> Engine:
        return load_engine(self.bundle)

    @cached_property
    def model(self) -> Model:
        return Model(self.engine)

    @cached_property
    def draw(self) -> random.Random:
        return random.Random(f"{self.name} {self.arguments.seed}")

    @property
    def ranges(self) -> list[str]:
        return [f"{name}={low}..{high}" for name, (low, high) in RANGES[self.name].items()]

    def drawn_point(self) -> Point:
        return {name: self.draw.randint(*ends) for name, ends in RANGES[self.name].items()}

    def inputs(self, point: Point) -> dict[str, np.ndarray]:
        given = text_inputs(**point) if "seq" in point else {}
        normal = np.random.default_rng(0).standard_normal
        others = (each for each in self.model.get_inputs() if each.name not in given)
        shapes = {x.name: [point.get(str(size), size) for size in x.shape] for x in others}
        return given | {name: normal(shape, np.float32) for name, shape in shapes.items()}

    def on_gpu(self, point: Point) -> dict[str, Any]:
        arrays = open_device(GPU).arrays
        return {name: arrays.asarray(array) for name, array in self.inputs(point).items()}

    def tune_range(self) -> None:
        folder = self.bundle.parent
        folder.mkdir(parents=True, exist_ok=True)
        flags = [f"--dim={each}" for each in self.ranges]
        if self.name == "bert_base":  # ONNX Runtime's fastest attention is wrong on random masks
            np.savez(folder / "sample.npz", **text_inputs(2, 128))  # type: ignore[arg-type]
            flags.append(f"--inputs={folder / 'sample.npz'}")
        if not self.arguments.baseline:
            flags.append("--no-benchmark")
        if self.arguments.budget:
            flags.append(f"--time-budget={self.arguments.budget}")
        command = [sys.executable, "-m", "gputune_flow", "tune", str(self.path), *flags]
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as home:
            environment = os.environ | {"GPUTUNE_HOME": home}
            subprocess.run([*command, "--precision=fp16", f"--out={folder}"], env=environment)
        seconds = time.monotonic() - started
        report = read_report(folder)
        (shape,) = report.shapes
        assert shape.accuracy and shape.accuracy.worst
        show(
            self.name,
            device=report.device.name,
            seconds=round(seconds),
            buckets=shape.buckets,
            tasks=len(report.tasks),
            trials=report.tuning.new_trials,
            fallback_nodes=len(report.fallback_nodes),
            checked_sizes=shape.accuracy.samples,
            error=shape.accuracy.worst.error,
            verdict=report.verdict,
            speedup=report.speedup,
        )

    def options_at(self, point: Point) -> ModelOptions:
        flags = [f"{name}={size}" for name, size in point.items()]
        return ModelOptions(model=str(self.path), target="cuda", precision="fp16", dim=flags)

    def tuned_for(self, point: Point) -> Engine:
        """Later sizes have the earlier ones' records to learn from."""
        extracted = extract(self.options_at(point))
        options = TuningOptions(time_budget=self.arguments.peer_budget)
        searched = tune_shard(extracted.tasks, GPU, options, usable_threads())
        refined = refine(
            extracted, GPU, options, refine_seconds(options, extracted, searched.seconds)
        )
        return Engine(assemble(refined.extracted, GPU, refined.configs, refined.choices), GPU)

    def medians_ms(self, point: Point) -> list[float]:
        """Of the range's bundle, and of one that is tuned for the point."""
        feed, engines = self.on_gpu(point), (self.engine, self.tuned_for(point))
        models = list(map(Model, engines))
        for engine, model in zip(engines, models, strict=True) if self.arguments.profile else ():
            model.run(None, feed)
            show(self.name, **point, microseconds=_profile(engine, feed))
        contenders = {each: Contender(partial(each.run, None, feed)) for each in models}
        return [summarise(x).median_ms for x in interleave(contenders, SCHEDULES["cuda"]).values()]

    def beside_fixed_sizes(self) -> None:
        ratios = []
        for point in [self.drawn_point() for _ in range(self.arguments.sizes)]:
            ours, theirs = self.medians_ms(point)
            ratios.append(ours / theirs)
            show(self.name, **point, range_ms=ours, fixed_ms=theirs, ratio=ratios[-1])
        if ratios:
            show(self.name, mean_ratio=statistics.geometric_mean(ratios), worst_ratio=max(ratios))

    def check_untuned(self) -> None:
        """In fp32, whose limit is tight enough to show one wrong pixel at a border."""
        options = self.options_at({}).model_copy(update={"dim": self.ranges, "precision": "fp32"})
        verified = _verified(options)
        (shape,) = verified.shapes
        assert shape.accuracy and shape.accuracy.worst
        sizes = [sample.sizes for sample in verified.screened[0][0].truth.samples]
        worst = shape.accuracy.worst
        show(self.name, error=worst.error, limit=worst.limit, segments=shape.segments, sizes=sizes)

    def beside_the_largest(self) -> None:
        point = {name: high for name, (_, high) in RANGES[self.name].items()}
        fixed = self.bundle.with_name("largest.gputune")
        write_verified(_verified(self.options_at(point)), fixed)

        feed = self.inputs(point)

        def started(path: Path) -> Model:
            (model := load(path)).run(None, feed)
            return model

        paths = (self.bundle, fixed)
        loaded = [with_footprint(GPU, partial(started, path)) for path in paths]
        memory = [(size or 0) >> 20 for _, size in loaded]
        show(self.name, file_mib=[path.stat().st_size >> 20 for path in paths], memory_mib=memory)

    def on_changing_sizes(self, baselines: BaselineSearch) -> None:
        """Ours starts cold. ONNX Runtime has seen every size once, and has its outputs ready."""
        points = [self.drawn_point() for _ in range(STREAM_SIZES)]
        fresh = load(self.bundle)
        ours = Tour([partial(fresh.run, None, self.on_gpu(point)) for point in points])
        for _ in range(STREAM_PASSES):
            ours()
        seconds = np.array(ours.seconds)
        excess_ms = 1e3 * (seconds - np.median(seconds, 1, keepdims=True)).max(0)
        show(self.name, stream_ms=1e3 * seconds.mean(), worst_excess_ms=excess_ms.tolist())
        ((case, screening),) = baselines.start(partial(stored_cases, self.bundle))()
        ((name, example),) = case.typical.outputs.items()
        blank = partial(np.broadcast_to, example.dtype.type(0))
        samples = [
            Sample(self.inputs(x), {name: blank((*x.values(), example.shape[-1]))}, sizes=str(x))
            for x in points
        ]
        theirs = min(_mean_ms(setup, samples) for setup in screening.finalists)
        show(
            self.name,
            ort_stream_ms=theirs[0],
            setup=theirs[1],
            speedup=theirs[0] / 1e3 / seconds.mean(),
        )

    def generate(self, prompt: int) -> list[float]:
        """Greedily, with the cache on the GPU. Each step's milliseconds."""
        arrays = open_device(GPU).arrays
        feed = self.on_gpu({"batch": 1, "seq": prompt, "past": 0})
        names = [each.name for each in self.model.get_inputs()][2:]
        model = Model(self.engine)  # it has seen no size yet
        logits, *cache = model.run(None, feed)
        times = []
        for past in range(prompt, prompt + NEW_TOKENS):
            feed = dict(zip(names, cache, strict=True))
            feed["input_ids"] = logits[:, -1:].argmax(-1)
            feed["attention_mask"] = arrays.ones((1, past + 1), np.int64)
            arrays.cuda.get_current_stream().synchronize()
            started = time.perf_counter()
            logits, *cache = model.run(None, feed)
            times.append(1e3 * (time.perf_counter() - started))
        return times

    def beside_fixed_steps(self) -> None:
        """No later step has less to do than a loop's first, so that one's peer bounds them all."""
        for prompt in (512, 1, self.draw.randint(2, 511)):
            ratios = self.beside_a_fixed_step(prompt, 0)
            if ratios[1:].max() > STEP_TARGET:
                self.beside_a_fixed_step(prompt, 1 + int(ratios[1:].argmax()))

    def beside_a_fixed_step(self, prompt: int, step: int) -> np.ndarray:
        """Each step's time over that of one fixed step, which is repeated on the same arrays."""
        point = {"batch": 1, "seq": 1, "past": prompt + step}
        fixed = partial(Model(self.tuned_for(point)).run, None, self.on_gpu(point))
        loops, repeats = [], []
        for _ in range(LOOPS):
            loops.append(self.generate(prompt))
            repeats.append(time_alone(fixed, SCHEDULES["cuda"]).median_ms)
        ratios: np.ndarray = np.median(loops, 0) / np.median(repeats)
        show(
            self.name,
            prompt=prompt,
            fixed_past=prompt + step,
            fixed_ms=np.median(repeats),
            ratio_there=ratios[step],
            median_ratio=np.median(ratios),
            slowest={prompt + int(at): round(ratios[at], 3) for at in np.argsort(-ratios)[:8]},
        )
        return ratios


def _verified(options: ModelOptions) -> Verified:
    extracted = extract(options)
    screened = [(x, Screening(x.limits)) for x in make_cases(extracted.source, extracted.precision)]
    return verify_build(assemble(extracted, GPU, {}), GPU, screened)


def _profile(engine: Engine, feed: Mapping[str, Any]) -> list[tuple[str, float, str]]:
    """Each task of the plan that last ran on this feed, timed alone."""
    sizing, _, _ = FeedReader(engine.manifest, engine.device.arrays, 0).read(feed)
    seconds = time_steps(engine.streams[0][sizing.plan])
    tasks = {key: engine.manifest.tasks[key] for key in seconds}
    return [
        (
            Workload.from_json(x.workload).describe(),
            round(1e6 * seconds[key], 1),
            x.config.describe(),
        )
        for key, x in tasks.items()
    ]


def _mean_ms(setup: Any, samples: Sequence[Sample]) -> tuple[float, str]:
    session = BaselineSession(setup, GPU, open_device(GPU), samples)
    session.run()
    started = time.perf_counter()
    session.run()
    return 1e3 * (time.perf_counter() - started) / len(samples), setup.describe()


def run_study(study: Study) -> None:
    if study.name == "deeplabv3":
        study.check_untuned()
        return
    if not study.bundle.exists():
        study.tune_range()
    if study.name == "bert_base":
        source = load_source(str(study.path), dim=["batch=2", "seq=128"])
        with BaselineSearch(source, GPU, "fp16") as baselines:
            baselines.prepare()
            study.beside_the_largest()
            study.on_changing_sizes(baselines)
    if study.name == "llama_decoder":
        study.beside_fixed_steps()
    else:
        study.beside_fixed_sizes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=list(RANGES), metavar="NAME")
    parser.add_argument("--out", type=Path, required=True, help="a bundle that is there is reused")
    parser.add_argument("--sizes", type=int, default=6, help="how many to compare at")
    parser.add_argument("--peer-budget", type=parse_duration, help="for each, such as 15s")
    parser.add_argument("--budget", help="for each range, in place of the default")
    parser.add_argument("--no-baseline", dest="baseline", action="store_false")
    parser.add_argument("--profile", action="store_true", help="also time each task alone")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    export_missing(arguments.out / "models", [f"{name}:any" for name in arguments.models])
    os.environ.pop("GPUTUNE_DATABASE_URL", None)
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPUTUNE_HOME"] = home
        for name in arguments.models:
            show(name, seed=arguments.seed)
            run_study(Study(name, arguments))


if __name__ == "__main__":
    main()
