"""The script that records the prior's timings."""

import gzip
import json
from argparse import Namespace
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from benchmarks import record_timings
from gputune_flow.pipeline import tune
from gputune_flow.search import budget
from tests.search.tuning import TASKS


@pytest.mark.usefixtures("empty_store")
def test_a_search_of_short_kernels_gets_all_the_seconds(tmp_path, monkeypatch):
    monkeypatch.setitem(budget._DEFAULTS, "cpu", budget._DEFAULTS["cuda"])
    assert budget.Budget.of("cpu", len(TASKS), 100, None).search_seconds("cpu", TASKS) == 50
    for module in (record_timings, tune):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 7.0))
    monkeypatch.setattr(record_timings, "measure_random", lambda *_: 0)
    monkeypatch.setattr(tune, "Shard", shard := MagicMock())
    tasks, out = tmp_path / "tasks.json.gz", tmp_path / "timings.jsonl.gz"
    tasks.write_bytes(gzip.compress(json.dumps([x.workload.to_json() for x in TASKS]).encode()))
    arguments = Namespace(tasks=tasks, out=out, target="cpu", seconds=100, trials=1, seed=0)
    record_timings.record(arguments)
    assert shard.call_args.args[0].deadline == 107
