"""The program of a compiling process. It imports little, because many start at once."""

import os
from contextlib import suppress
from importlib import import_module

from gputune_flow.errors import GputuneError
from gputune_flow.measure.child import connect_to_parent

NICENESS = 5  # the process that times a GPU meanwhile must never wait for a core


def main() -> None:
    connection = connect_to_parent()
    with suppress(EOFError):
        while True:
            target, architecture, source = connection.recv()
            if target != "cpu" and os.nice(0) < NICENESS:
                os.nice(NICENESS - os.nice(0))
            compiler = import_module(f"gputune_flow.targets.{target}.compiler")
            try:
                connection.send(compiler.compile_source(source, architecture))
            except (GputuneError, OSError) as error:
                connection.send(error)


if __name__ == "__main__":
    main()
