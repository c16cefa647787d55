import io

import pytest
from rich.console import Console

from gputune_flow.cli.progress import Display
from gputune_flow.search.summary import Progress

EVENT = Progress(
    device="cuda:0",
    task="conv 3x3/1 64 -> 1x64x56x56",
    task_trials=7,
    gflops=12345.6,
    best_gflops=23456.7,
    new_trials=40,
    tasks_done=3,
    tasks=20,
    fraction=0.25,
    seconds_left=75,
)


def console(terminal):
    return Console(file=io.StringIO(), force_terminal=terminal, width=80, _environ={})


def test_a_log_gets_few_plain_lines():
    log = console(terminal=False)
    with Display(quiet=False, console=log) as display:
        display.waiting("reading the model")
        display.stage("tuning")
        for _ in range(100):
            display.progress(EVENT)
        display.progress(EVENT.model_copy(update={"device": "cuda:1", "gflops": None}))
    stage, first, second = log.file.getvalue().splitlines()
    assert stage.endswith("] tuning")
    assert first.endswith(
        "cuda:0: 3/20 tasks, 40 trials, 1:15 left; "
        "conv 3x3/1 64 -> 1x64x56x56: trial 7, 12,346 GFLOP/s, best 23,457"
    )
    assert second.endswith("trial 7, failed, best 23,457")


def test_a_terminal_shows_each_device_and_gets_its_cursor_back():
    terminal = console(terminal=True)
    with (
        pytest.raises(KeyboardInterrupt),
        Display(quiet=False, farewell="Run it again.", console=terminal) as display,
    ):
        display.stage("tuning")
        display.progress(EVENT)
        display.progress(EVENT.model_copy(update={"device": "cuda:1"}))
        raise KeyboardInterrupt
    screen = terminal.file.getvalue()
    for text in ("cuda:0", "cuda:1", EVENT.task, "12,346 GFLOP/s, best 23,457", "1:15 left"):
        assert text in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")
    assert screen.endswith("Interrupted. Run it again.\n")
