"""Record real timings, for the shipped prior and for replay_search.py.

    record_timings.py tasks MODEL... --precision fp16 tf32 --out tasks.json.gz   (needs no GPU)
    record_timings.py record tasks.json.gz --seconds 100 --out timings.jsonl.gz

A few tasks get many random configs, and then all of them are searched. The output is an export of
the record store, so start from an empty GPUTUNE_HOME.
"""

import argparse
import gzip
import itertools
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.kernels.catalog import default_config
from gputune_flow.measure.jobs import Job
from gputune_flow.measure.runner import Runner
from gputune_flow.options import ModelOptions, TuningOptions
from gputune_flow.pipeline.tune import tune_shard
from gputune_flow.records.exchange import export_records
from gputune_flow.records.store import open_store
from gputune_flow.search.history import environment, load_histories
from gputune_flow.search.ledger import Ledger
from gputune_flow.search.similarity import cluster_tasks
from gputune_flow.search.space import Space
from gputune_flow.workloads import DeviceInfo, DeviceSpec, Task, Workload

RANDOM_SHARE = 0.5  # of the time


def write_tasks(arguments: argparse.Namespace) -> None:
    from gputune_flow.pipeline.extract import extract

    workloads = {
        task.workload.to_json(): None
        for model, precision in itertools.product(arguments.models, arguments.precision)
        for task in extract(
            ModelOptions(model=model, target=arguments.target, precision=precision)
        ).tasks
    }
    arguments.out.write_bytes(gzip.compress(json.dumps(list(workloads)).encode(), mtime=0))
    print(f"{len(workloads)} tasks in {arguments.out}")


def random_jobs(tasks: Sequence[Task], device: DeviceInfo, count: int, seed: int) -> Iterator[Job]:
    """The default, then uniformly random configs, for `count` products from different clusters."""
    generator = np.random.default_rng(seed)
    products = [task for task in tasks if task.workload.kind in ("conv", "matmul")]
    clusters = sorted(cluster_tasks(products), key=len, reverse=True)
    in_turns = (task for rank in itertools.zip_longest(*clusters) for task in rank if task)
    legal = (Space.legal(task.workload, device) for task in in_turns)
    spaces = list(itertools.islice((space for space in legal if space.size >= 50), count))
    for space in spaces:
        yield Job(space.workload, (default_config(space.workload, device),), cold_weights=True)
    orders = [generator.permutation(space.size) for space in spaces]
    for indices in itertools.zip_longest(*orders):
        for space, index in zip(spaces, indices, strict=True):
            if index is not None:
                yield Job(space.workload, (space.config(index),), cold_weights=True)


def measure_random(tasks: Sequence[Task], spec: DeviceSpec, arguments: argparse.Namespace) -> int:
    deadline = time.monotonic() + RANDOM_SHARE * arguments.seconds
    with closing(Runner(spec, usable_threads())) as runner, open_store() as store:
        while not runner.started(timeout=1):
            pass
        workloads = [task.workload for task in tasks]
        store.add([runner.info, *workloads])
        histories = load_histories(store, workloads, runner.info)
        ledger = Ledger(store, histories, environment(runner.driver_version))
        jobs = random_jobs(tasks, runner.info, arguments.random_tasks, arguments.seed)
        while time.monotonic() < deadline:
            while runner.has_room() and (job := next(jobs, None)):
                runner.submit(job)
            if not runner.pending:
                break
            for job, measurements in runner.collect(0.1):
                ledger.record(job, measurements, None)
        return ledger.new_trials


def record(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    listed = json.loads(gzip.decompress(arguments.tasks.read_bytes()))
    tasks = [Task(Workload.from_json(text)) for text in listed]
    spec = DeviceSpec(arguments.target)
    print(f"{measure_random(tasks, spec, arguments)} random trials", flush=True)
    left = max(1.0, arguments.seconds - (time.monotonic() - started))
    options = TuningOptions(
        time_budget=left, trials=arguments.trials, keep_searching=True, seed=arguments.seed
    )
    summary = tune_shard(tasks, spec, options, usable_threads(), deadline=time.monotonic() + left)
    print(summary.model_dump_json(exclude={"tasks"}))
    print(f"{export_records(arguments.out)} trials in {arguments.out}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    listing, recording = commands.add_parser("tasks"), commands.add_parser("record")
    listing.add_argument("models", nargs="+")
    listing.add_argument("--precision", nargs="+", default=["fp16", "tf32"])
    recording.add_argument("tasks", type=Path)
    recording.add_argument("--seconds", type=float, default=100)
    recording.add_argument("--random-tasks", type=int, default=16)
    recording.add_argument("--trials", type=int, default=24, help="searched, at most for a task")
    recording.add_argument("--seed", type=int, default=0)
    for command, function in ((listing, write_tasks), (recording, record)):
        command.add_argument("--target", choices=("cuda", "cpu"), default="cuda")
        command.add_argument("--out", type=Path, required=True)
        command.set_defaults(function=function)
    arguments = parser.parse_args()
    arguments.function(arguments)


if __name__ == "__main__":
    main()
