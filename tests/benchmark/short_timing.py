"""Real timings, only fewer of them."""

from gputune_flow.benchmark import throughput
from gputune_flow.benchmark.timing import SCHEDULES, Schedule


def shorten_timing(monkeypatch):
    for target in SCHEDULES:
        monkeypatch.setitem(SCHEDULES, target, Schedule(4, 0.003, 0.0))
    monkeypatch.setattr(throughput, "_WINDOW_SECONDS", 0.02)
