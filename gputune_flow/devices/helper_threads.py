"""Threads that take a part of a caller's work, if they come in time."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

Work = Callable[[], None]


def invite(work: Work, helpers: int, team: int) -> None:
    """Up to `helpers` of a team of that size call `work`. The caller must not count on any."""
    queue = _invitations(os.getpid(), team)
    for _ in range(helpers):
        queue.put(work)


@cache
def _invitations(process_id: int, team: int) -> SimpleQueue[Work]:
    """One team for all streams; by process, because threads do not survive a fork.

    Not an executor: an exception from a signal handler can leave one of its locks held.
    """
    queue: SimpleQueue[Work] = SimpleQueue()

    def help_out() -> None:
        while True:
            queue.get()()

    with suppress(RuntimeError):  # no thread can start, or the interpreter is closing
        for _ in range(team):
            threading.Thread(target=help_out, name="gputune-helper", daemon=True).start()
    return queue
