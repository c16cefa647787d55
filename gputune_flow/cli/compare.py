"""`gputune compare`."""

from typing import Annotated

from typer import Argument

from gputune_flow.cli import options
from gputune_flow.cli.terminal import show


def compare(
    earlier: Annotated[
        str, Argument(metavar="RUN_A", help="The earlier run: its folder or report.json, or a URL.")
    ],
    later: Annotated[str, Argument(metavar="RUN_B", help="The later run.")],
    as_json: options.Json = False,
) -> None:
    """Show what got faster or slower between two runs."""
    from gputune_flow import report

    comparison = report.compare(report.read_report(earlier), report.read_report(later))
    if as_json:
        print(comparison.model_dump_json(indent=2))
    else:
        show(comparison.to_text())
