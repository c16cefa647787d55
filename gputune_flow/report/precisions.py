"""What --precision fastest chose for each layer, and the curve of speed against error."""

from collections.abc import Iterator

from gputune_flow.evaluation.results import LayerEffect, MixChoice, MixResult
from gputune_flow.report import figures
from gputune_flow.report.document import Block, CurveChart, CurvePoint, Paragraph, Section, Table
from gputune_flow.report.figures import counted, times
from gputune_flow.report.model import Report


def mixes(report: Report) -> Iterator[Section]:
    if not (choice := report.mix):
        return
    tried = sorted(choice.mixes, key=lambda each: each.error)
    rows = [
        [
            _name(each, choice),
            _speed(each),
            figures.error(each.error),
            figures.error(each.choosing_error),
            _outcome(each, choice),
        ]
        for each in tried
    ]
    headers = ("Layers", "Speed (95%)", "Error, held out", "Error, choosing", "Result")
    chosen = next((row for row, each in enumerate(tried) if each.is_chosen), None)
    blocks: list[Block] = [Paragraph(_summary(choice))]
    if tried[1:]:
        points = [CurvePoint(each.error, each.speed.value, each.is_chosen) for each in tried]
        title = f"Speed beside our {choice.floats} build, against the error on held-out samples"
        blocks.append(CurveChart(title, points, choice.tolerance))
    yield Section("Speed against error", [*blocks, Table(headers, rows, 3, strong_row=chosen)])


def layers(report: Report) -> Iterator[Section]:
    if not (report.mix and (choices := report.mix.layers)):
        return
    measured = list(dict.fromkeys(name for layer in choices for name in layer.effects))
    headers = [f"{name} {what}" for name in measured for what in ("gain", "harm")]
    rows = [
        [x.name, x.precision, *(cell for name in measured for cell in _cells(x.effects.get(name)))]
        for x in choices
    ]
    words = (
        "A gain is the share of the latency that the layer saves, with its conversions. A harm is "
        "the error that it adds alone, and is measured only where there is a gain."
    )
    table = Table(("Layer", "Precision", *headers), rows, numbers=1 + len(headers), narrow=4)
    yield Section("Precision by layer", [Paragraph(words), table])


def _summary(choice: MixChoice) -> str:
    limit = f"the tolerance of {choice.tolerance:g}"
    chosen = next((each for each in choice.mixes if each.is_chosen), None)
    if chosen is None:
        return "The choice was set aside, and the bundle is in floats. The notes say why."
    if not chosen.layers:
        return f"All is in {choice.floats}: no mix is clearly faster within {limit}."
    return (
        f"The fastest mix within {limit} has {_name(chosen, choice)}, of "
        f"{counted(len(choice.layers), 'layer')}. The rest is in {choice.floats}."
    )


def _name(mix: MixResult, choice: MixChoice) -> str:
    counts = sorted(mix.layers.items(), reverse=True)
    return " and ".join(f"{count} in {name}" for name, count in counts) or f"all in {choice.floats}"


def _speed(mix: MixResult) -> str:
    interval = f" ({mix.speed.low:.2f} to {mix.speed.high:.2f})" if mix.layers else ""
    return times(mix.speed.value) + interval


def _outcome(mix: MixResult, choice: MixChoice) -> str:
    if mix.is_chosen:
        return "chosen"
    if mix.is_within:
        return "within the tolerance"
    is_over = max(mix.error, mix.choosing_error) > choice.tolerance
    return "over the tolerance" if is_over else "at the limit, or far off on a sample"


def _cells(effect: LayerEffect | None) -> tuple[str, str]:
    gain, harm = (effect.gain, effect.harm) if effect else (None, None)
    return figures.percent(gain), figures.error(harm)
