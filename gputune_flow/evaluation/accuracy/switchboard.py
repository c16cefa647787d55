"""The error of any mix of precisions, from one build that has a switch for each layer."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gputune_flow.evaluation.accuracy.rules import Truth
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import Accuracy
from gputune_flow.graph.mix import SWITCHES, Change

_SAMPLES_FOR_A_HARM = 16  # it only ranks the layers, and is measured for each


class Switchboard:
    def __init__(
        self, loaded: LoadedBundle, switches: Sequence[Change], cases: Sequence[Case]
    ) -> None:
        self._loaded, self._switches, self._cases = loaded, switches, cases

    def harms(self) -> dict[Change, float]:
        """What each switch alone adds to the error of the floats, in squares."""
        count = math.ceil(_SAMPLES_FOR_A_HARM / len(self._cases))
        few = [replace(case, truth=_thinned(case.truth, count)) for case in self._cases]
        base = largest_error(list(self._judged(few, ())))
        errors = {x: largest_error(list(self._judged(few, [x]))) for x in self._switches}
        return {x: math.sqrt(max(error**2 - base**2, 0)) for x, error in errors.items()}

    def accuracies(self, changes: Collection[Change]) -> list[Accuracy]:
        return list(self._judged(self._cases, changes))

    def _judged(self, cases: Sequence[Case], changes: Collection[Change]) -> Iterator[Accuracy]:
        setting = {SWITCHES: np.array([each in changes for each in self._switches])}
        for case in cases:
            samples = [replace(x, inputs={**x.inputs, **setting}) for x in case.truth.samples]
            truth = replace(case.truth, samples=samples)
            yield self._loaded.check(replace(case, truth=truth, stays_on_device=False), case.limits)


def largest_error(accuracies: Sequence[Accuracy]) -> float:
    outputs = (output for each in accuracies for output in each.outputs)
    return max((output.error for output in outputs if output.rule != "random"), default=0.0)


def _thinned(truth: Truth, count: int) -> Truth:
    return replace(truth, samples=truth.samples[:: math.ceil(len(truth.samples) / count)])
