"""One page for the morning: a row for each model on each kind of device."""

from collections import Counter
from collections.abc import Sequence

from gputune_flow.orchestration.orders import Outcome
from gputune_flow.report.markdown import escape, table

SUMMARY_KEY = "nightly-summary"
_LONGEST_REASON = 600


def summarise(outcomes: Sequence[Outcome], seconds: float) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    tally = [f"{count} {status}" for status, count in counts.most_common()]
    if regressed := sum(outcome.regressed for outcome in outcomes):
        tally.append(f"{regressed} regressed")
    rows = table(["Model", "Speed-up", "Latency", "Change", "Result"], list(map(_row, outcomes)))
    footer = (
        f"The night took {seconds / 60:.1f} minutes. Speed-up is over the best ONNX Runtime "
        "set-up. Change is in latency, since the model's last run."
    )
    return "\n\n".join([f"# {', '.join(tally)}", rows, footer]) + "\n"


def _row(outcome: Outcome) -> list[str]:
    name = escape(outcome.name)
    if outcome.key:
        name = f"[{name}](/v2/artifacts/key/{outcome.key})"
    setting = escape(", ".join(filter(None, [outcome.precision, outcome.device])))
    change = "" if outcome.change is None else f"{outcome.change:+.1%}"
    return [
        f"{name} ({setting})" if setting else name,
        f"{outcome.speedup:.2f}x" if outcome.speedup else "",
        f"{outcome.tuned_ms:.3g} ms" if outcome.tuned_ms else "",
        f"**{change} regressed**".replace("** ", "**") if outcome.regressed else change,
        f"**{outcome.status}**: {escape(outcome.reason[:_LONGEST_REASON])}",
    ]
