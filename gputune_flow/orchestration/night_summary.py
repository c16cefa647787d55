"""One page for the morning: a row for each model on each kind of device."""

from collections import Counter
from collections.abc import Sequence

from gputune_flow.orchestration.orders import Outcome
from gputune_flow.report.figures import MISSING, number, times
from gputune_flow.report.markdown import table

SUMMARY_KEY = "nightly-summary"
_LONGEST_REASON = 600


def summarise(outcomes: Sequence[Outcome], seconds: float) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    tally = [f"{count} {status}" for status, count in counts.most_common()]
    if regressed := sum(outcome.regressed for outcome in outcomes):
        tally.append(f"{regressed} regressed")
    rows = table(["Model", "Speed-up", "ms", "Change", "Result"], list(map(_row, outcomes)), 3)
    footer = (
        f"The night took {seconds / 60:.1f} minutes. Speed-up is over the best ONNX Runtime "
        "set-up. Change is in latency, since the model's last run."
    )
    return "\n\n".join([f"## {', '.join(tally)}", rows, footer]) + "\n"


def _row(outcome: Outcome) -> list[str]:
    setting = ", ".join(filter(None, [outcome.precision, outcome.device]))
    change = "" if outcome.change is None else f"{outcome.change:+.1%}"
    result = f"{outcome.status}, regressed" if outcome.regressed else outcome.status
    return [
        f"{outcome.name} ({setting})" if setting else outcome.name,
        times(outcome.speedup),
        number(outcome.tuned_ms),
        change or MISSING,
        f"{result.capitalize()}: {outcome.reason[:_LONGEST_REASON]}",
    ]
