"""Check each kernel for codes alone, where no search has.

A quantised model's limits are wide enough to hide a kernel that is slightly wrong.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.kernels.catalog import templates_for
from gputune_flow.measure.device_process import DeviceFaultError
from gputune_flow.measure.jobs import Job
from gputune_flow.measure.runner import Runner
from gputune_flow.records.store import open_store
from gputune_flow.search.history import History, environment
from gputune_flow.search.ledger import Ledger
from gputune_flow.search.results import Results
from gputune_flow.search.shard import weights_are_cold
from gputune_flow.workloads import Config, DeviceSpec, Task


def check_untried_codes(tasks: Sequence[Task], spec: DeviceSpec, results: Results) -> None:
    """Tries the usual pick, then each template's default. The trials become records."""
    coded = [task for task in tasks if task.workload.has_codes]
    workloads, device = [task.workload for task in coded], results.device
    histories, picks = results.histories(coded), results.best_configs(coded)
    with open_store() as store:
        cold = weights_are_cold(sum(task.weight_bytes for task in tasks), device)
        jobs = {key: _jobs(history, picks.get(key), cold) for key, history in histories.items()}
        first = [job for each in jobs.values() if (job := next(each, None))]
        if not first:
            return
        store.add([device, *workloads])
        with closing(Runner(spec, usable_threads())) as runner:
            while not runner.started(timeout=0.1):
                continue
            ledger = Ledger(store, histories, environment(runner.driver_version))
            for job in first:
                runner.submit(job)
            try:
                while runner.pending:
                    for job, measurements in runner.collect(timeout=0.1):
                        ledger.record(job, measurements, None)
                        if another := next(jobs[job.workload.key], None):
                            runner.submit(another)
            except DeviceFaultError:
                ledger.blame_the_device()
                raise


def _jobs(history: History, pick: Config | None, cold_weights: bool) -> Iterator[Job]:
    """They end as soon as the history has a config that works."""
    workload, device = history.workload, history.device
    templates = templates_for(workload, device)
    defaults = (Config.of(each.NAME, each.default(workload, device)) for each in templates)
    configs = chain([pick] if pick else [], defaults)
    while not history.ranked() and (config := next(configs, None)):
        if all(trial.config != config for trial in history.results):
            yield Job(workload, (config,), cold_weights=cold_weights)
