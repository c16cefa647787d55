"""Remake the shipped prior from exports of real measurements.

    make_prior.py timings.jsonl.gz [MORE_EXPORTS...]

record_timings.py writes such a file, and so does `gputune records export`.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from gputune_flow.records.entries import Trial
from gputune_flow.records.exchange import read_records, write_records
from gputune_flow.records.store import Record
from gputune_flow.search.experience import PRIORS, respelled
from gputune_flow.workloads import Config, DeviceInfo, Workload

MOST_BYTES = 1_000_000


def condense(exports: list[Path], target: str) -> list[Record]:
    """Each task's timings from the one export that has most: runs differ in more than noise."""
    workloads: dict[str, Workload] = {}
    devices: dict[str, DeviceInfo] = {}
    kept: dict[tuple[str, str], dict[Config, Trial]] = {}
    for path in exports:
        found: dict[tuple[str, str], dict[Config, Trial]] = defaultdict(dict)
        for record in read_records(path):
            if isinstance(record, Workload):
                workloads[record.key] = record
            elif isinstance(record, DeviceInfo) and record.target == target:
                devices[record.key] = record
            elif isinstance(record, Trial) and record.seconds and record.device in devices:
                config = respelled(
                    record.config, workloads[record.workload], devices[record.device]
                )
                found[record.workload, record.device][config] = record.model_copy(
                    update={"config": config}
                )
        kept |= {task: x for task, x in found.items() if len(x) >= max(2, len(kept.get(task, ())))}
    trials = [trial for task in kept.values() for trial in task.values()]
    return [
        *devices.values(),
        *(workloads[key] for key in dict.fromkeys(trial.workload for trial in trials)),
        *(_shortened(trial, number) for number, trial in enumerate(trials)),
    ]


def _shortened(trial: Trial, number: int) -> Trial:
    """Without the digits that say nothing and do not compress."""
    seconds = float(f"{trial.seconds:.4g}")
    return trial.model_copy(update={"id": str(number), "created": 0.0, "seconds": seconds})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exports", nargs="+", type=Path)
    parser.add_argument("--target", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, help="by default, the prior inside the package")
    arguments = parser.parse_args()
    out = arguments.out or PRIORS / f"{arguments.target}.jsonl.gz"
    trials = write_records(condense(arguments.exports, arguments.target), out)
    print(f"{trials} trials, {out.stat().st_size:,} bytes, in {out}")
    if out.stat().st_size >= MOST_BYTES:
        raise SystemExit("That is too large to ship: leave out some exports.")


if __name__ == "__main__":
    main()
