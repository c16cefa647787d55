"""Kill `gputune tune` at random moments, and check that each resume loses nothing.

    kill_and_resume.py sample:resnet18 --kills 20 [-- OPTIONS FOR gputune tune]

After each kill -9: every trial that the store held is still there, no process of the run is left,
and the output folder has no bundle or a sound one. A last run must then end well.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gputune_flow.records.entries import Trial
from gputune_flow.records.store import Store

ORPHAN_SECONDS = 10  # in which every process of a killed run must have ended


def stored_trials(home: Path) -> dict[str, Trial]:
    with Store(f"sqlite:///{home}/records.db") as store:
        return {x.id: x for x in store.everything() if isinstance(x, Trial)}


def kill_once(command: Sequence[str], home: Path, after_seconds: float) -> tuple[int, int]:
    """Returns how many trials the store then holds, and the command's exit code."""
    with subprocess.Popen(command, env=_environment(home), stdout=subprocess.DEVNULL) as run:
        with suppress(subprocess.TimeoutExpired):
            run.wait(after_seconds)
        committed = stored_trials(home) if (home / "records.db").exists() else {}
        family = psutil.Process(run.pid).children(recursive=True) if run.poll() is None else []
        run.kill()
    deadline = time.monotonic() + ORPHAN_SECONDS
    while (orphans := list(filter(_runs, family))) and time.monotonic() < deadline:
        time.sleep(0.1)
    if orphans:
        raise SystemExit(f"Orphans: {[(x.pid, x.cmdline()) for x in orphans]}")
    held = stored_trials(home)
    if lost := committed.keys() - held.keys():
        raise SystemExit(f"{len(lost)} committed trials were lost.")
    return len(held), run.returncode


def resume_to_the_end(command: Sequence[str], home: Path) -> int:
    """Returns how many trials the store then holds."""
    before = stored_trials(home)
    subprocess.run(command, env=_environment(home), check=True)
    after = stored_trials(home)
    if not before.keys() <= after.keys():
        raise SystemExit("The last run lost trials.")
    tried = Counter((x.workload, x.config) for x in after.values() if not x.final)
    if repeated := sum(count - 1 for count in tried.values()):
        raise SystemExit(f"{repeated} trials were made again after a resume.")
    return len(after)


def _environment(home: Path) -> dict[str, str]:
    return {**os.environ, "GPUTUNE_HOME": str(home), "GPUTUNE_DATABASE_URL": ""}


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _check_bundle(path: Path) -> None:
    if path.exists():
        with zipfile.ZipFile(path) as bundle:
            if damaged := bundle.testzip():
                raise SystemExit(f"{path} is damaged at {damaged}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("options", nargs="*", help="for gputune tune, after --")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--within", type=float, default=30, help="seconds from start to kill")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    moments = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        home, out = Path(folder, "home"), Path(folder, "out")
        command = [sys.executable, "-m", "gputune_flow", "tune", arguments.model, "--quiet"]
        command += ["--out", str(out), *arguments.options]
        for number in range(1, arguments.kills + 1):
            moment = moments.uniform(0.5, arguments.within)
            trials, code = kill_once(command, home, moment)
            _check_bundle(out / "model.gputune")
            if code > 0:
                raise SystemExit(f"Run {number} failed by itself, with exit code {code}.")
            ending = "killed" if code else "ended before its kill"
            print(f"run {number}: {ending} at {moment:.1f} s; {trials} trials stored", flush=True)
        print(
            f"resumed to the end: {resume_to_the_end(command, home)} trials, none lost or repeated"
        )
        _check_bundle(out / "model.gputune")


if __name__ == "__main__":
    main()
