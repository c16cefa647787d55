"""The program of a compiling process. It imports little, because many start at once."""

import os
from contextlib import suppress
from importlib import import_module

from gputune_flow.errors import GputuneError
from gputune_flow.measure.child import connect_to_parent


def main() -> None:
    connection = connect_to_parent()
    os.nice(5)  # the search and the device process must never wait for a core
    with suppress(EOFError):
        while True:
            target, architecture, source = connection.recv()
            compiler = import_module(f"gputune_flow.targets.{target}.compiler")
            try:
                connection.send(compiler.compile_source(source, architecture))
            except (GputuneError, OSError) as error:
                connection.send(error)


if __name__ == "__main__":
    main()
