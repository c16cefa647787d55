"""The choose stage, for --precision fastest: a precision for each layer, by its gain and harm."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

from gputune_flow.bundle.archive import Bundle
from gputune_flow.evaluation.accuracy.rules import rejudge
from gputune_flow.evaluation.accuracy.segment_settings import with_segments_as_in
from gputune_flow.evaluation.accuracy.switchboard import Switchboard, largest_error
from gputune_flow.evaluation.accuracy.truth import choosing_cases
from gputune_flow.evaluation.baseline.search import Screening
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import (
    Accuracy,
    LayerChoice,
    LayerEffect,
    MixChoice,
    MixResult,
    Ratio,
)
from gputune_flow.evaluation.timing.layer_gains import layer_gains
from gputune_flow.evaluation.timing.two_bundles import speed_beside
from gputune_flow.graph.mix import Change, Mix
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.extract import Extracted, quantized_layers
from gputune_flow.pipeline.float_twin import from_records
from gputune_flow.pipeline.stored_choices import structure_of
from gputune_flow.pipeline.verify import Verified, verify_build
from gputune_flow.records.entries import ModelChoice
from gputune_flow.records.store import open_store
from gputune_flow.runtime.engine import Engine
from gputune_flow.search.mixes import Changes, Effect, best_within, widest_allowance
from gputune_flow.workloads import DeviceSpec

# Shares of the tolerance. The first leaves room for other samples, the second for other configs.
_AIM, _MOST = 0.9, 0.98
_CURVE = (0.35, 0.7, 1, 1.5, math.inf)  # the mixes that are built, by their share of the allowance
_CLEAR_GAIN = 1.03  # what it takes to leave the floats, or the last run's choice
_MORE_RACES = 3  # with the first, they halve the interval
_AS_FAST = Ratio(value=1, low=1, high=1)


def choose(
    extracted: Extracted,
    spec: DeviceSpec,
    held_out: Sequence[Case],
    afresh: bool,
    announce: Callable[[str], None],
) -> tuple[Extracted, MixChoice]:
    """The model in the fastest mix that is within the tolerance, which may be all floats."""
    announce("choosing precisions: floats")
    options = extracted.options
    choosing = choosing_cases(extracted.source, options.inputs, options.tolerance)
    workshop = _Workshop(extracted, spec, choosing, held_out)
    announce("choosing precisions: gains")
    gains = workshop.gains()
    announce("choosing precisions: harms")
    effects, mixes = workshop.effects_and_mixes(gains)
    memory = _Memory(workshop)
    last = None if afresh else memory.recall()
    announce("choosing precisions: mixes")
    candidates = dict.fromkeys([frozenset(), *mixes, last or frozenset()])
    tried = {changes: workshop.try_out(changes) for changes in candidates}
    chosen = _fastest(tried, last)
    if chosen != last:
        memory.keep(chosen)
    choice = MixChoice(
        floats=workshop.floats.bundle.manifest.float_precision,
        tolerance=workshop.tolerance,
        layers=list(_layer_choices(workshop, gains, effects, chosen)),
        mixes=[x.model_copy(update={"is_chosen": key == chosen}) for key, x in tried.items()],
    )
    return extracted.in_mix(Mix(choice.floats, dict(chosen))), choice


def _fastest(tried: Mapping[Changes, MixResult], last: Changes | None) -> Changes:
    """A choice stays while it is good, so that a retrained model keeps its tasks."""
    speeds = {key: x.speed for key, x in tried.items() if x.is_within and x.slowest_speed > 1}
    clear = {key: x.value for key, x in speeds.items() if x.value > _CLEAR_GAIN and x.low > 1}
    best = max(clear, key=clear.__getitem__, default=frozenset())
    if last is None or last not in speeds:
        return best
    return last if clear.get(best, 1) < _CLEAR_GAIN * speeds[last].value else best


@dataclass
class _Workshop:
    extracted: Extracted
    spec: DeviceSpec
    choosing: Sequence[Case]
    held_out: Sequence[Case]

    @property
    def tolerance(self) -> float:
        return max(self.held_out[0].limits.values())

    @cached_property
    def floats(self) -> Verified:
        """In the fastest floats that are within the tolerance, or else in the most exact."""
        screened = [(x, Screening(x.limits)) for x in (*self.choosing, *self.held_out)]
        for precision in self.spec.traits.floats_by_speed:
            bundle = from_records(self._trial.in_mix(Mix(precision)), self.spec)
            if (verified := verify_build(bundle, self.spec, screened)).is_correct:
                break
        return verified

    @cached_property
    def layers(self) -> list[str]:
        return quantized_layers(self.extracted, *self.extracted.rivals)

    def gains(self) -> dict[Change, float]:
        """None where the outputs could not show the harm."""
        if not self.floats.is_correct or any(x.truth.unverifiable for x in self.held_out):
            return {}
        found: dict[Change, float] = {}
        for precision in self.extracted.rivals:
            if own := quantized_layers(self.extracted, precision):
                loaded = self._built(self._mix(frozenset((x, precision) for x in own)))
                gains = layer_gains(self.floats.loaded, loaded, self.layers, self.held_out)
                found |= {(layer, precision): gains[layer] for layer in own}
        return found

    def effects_and_mixes(
        self, gains: Mapping[Change, float]
    ) -> tuple[dict[Change, Effect], list[Changes]]:
        """The mixes lie around the fastest one that passes on the choosing samples."""
        if not (switches := [change for change, gain in gains.items() if gain > 0]):
            return {}, []
        board = Switchboard(self._switchboard(switches), switches, self.choosing)
        effects = {x: Effect(gains[x], harm) for x, harm in board.harms().items()}
        allowance = widest_allowance(
            effects, self.tolerance, lambda changes: self._pass(board.accuracies(changes), _AIM)
        )
        allowances = (share * (allowance or self.tolerance) for share in _CURVE)
        return effects, [best_within(effects, each) for each in allowances]

    def try_out(self, changes: Changes) -> MixResult:
        loaded = self._built(self._mix(changes)) if changes else self.floats.loaded
        choosing, held_out = (
            [loaded.check(case, case.limits) for case in cases]
            for cases in (self.choosing, self.held_out)
        )
        is_within = self._pass([*choosing, *held_out], _MOST if changes else 1)
        speeds = self._raced(loaded, is_within) if changes else [_AS_FAST]
        return MixResult(
            layers=Counter(precision for _, precision in changes),
            choosing_error=largest_error(choosing),
            error=largest_error(held_out),
            is_within=is_within,
            speed=_mean_of(speeds),
            slowest_speed=min(each.value for each in speeds),
        )

    def _raced(self, loaded: LoadedBundle, may_win: bool) -> list[Ratio]:
        """For each case. Where noise leaves a gain in doubt, it is timed some more."""

        def race() -> list[Ratio]:
            return [speed_beside(loaded, self.floats.loaded, case) for case in self.held_out]

        races = [race()]
        if may_win and _mean_of(races[0]).low <= 1 < _mean_of(races[0]).high / _CLEAR_GAIN:
            races += [race() for _ in range(_MORE_RACES)]
        return [_mean_of(each) for each in zip(*races, strict=True)]

    def _pass(self, accuracies: Sequence[Accuracy], share: float) -> bool:
        limits = {name: share * limit for name, limit in self.held_out[0].limits.items()}
        return all(rejudge(each, limits).correct for each in accuracies)

    @cached_property
    def _trial(self) -> Extracted:
        options = self.extracted.options.model_copy(update={"any_shape": False})
        return replace(self.extracted, options=options)

    def _mix(self, changes: Changes) -> Mix:
        return Mix(self.floats.bundle.manifest.float_precision, dict(changes))

    def _built(self, mix: Mix) -> LoadedBundle:
        return self._loaded(from_records(self._trial.in_mix(mix), self.spec))

    def _switchboard(self, switches: Sequence[Change]) -> LoadedBundle:
        """Its speed does not matter, so one bucket does for a whole range."""
        source = self._trial.source
        whole = tuple(replace(each, buckets=(each.box,)) for each in source.variants)
        trial = replace(self._trial, source=replace(source, variants=whole))
        mix = replace(self._mix(frozenset()), switches=switches)
        return self._loaded(assemble(trial.in_mix(mix), self.spec, {}))

    def _loaded(self, bundle: Bundle) -> LoadedBundle:
        settled = with_segments_as_in(bundle, self.floats.bundle.manifest)
        return LoadedBundle(Engine(settled, self.spec))


class _Memory:
    """The last choice for this structure and tolerance. Layers go by position: names may change."""

    def __init__(self, workshop: _Workshop) -> None:
        structures = [structure_of(x, "fastest") for x in workshop.extracted.programs]
        facts = (structures, workshop.tolerance, len(workshop.layers))
        self._key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
        self._layers, self._device = workshop.layers, workshop.floats.bundle.manifest.device

    def recall(self) -> Changes | None:
        with open_store() as store:
            stored = store.model_choice(self._key, self._device.key)
        pairs = zip(self._layers, stored.details["layers"], strict=True) if stored else ()
        return frozenset(pair for pair in pairs if pair[1]) if stored else None

    def keep(self, changes: Changes) -> None:
        details = {"layers": list(map(dict(changes).get, self._layers))}
        entry = ModelChoice(model=self._key, device=self._device.key, configs={}, details=details)
        with open_store() as store:
            store.add([self._device, entry])


def _layer_choices(
    workshop: _Workshop,
    gains: Mapping[Change, float],
    effects: Mapping[Change, Effect],
    chosen: Changes,
) -> Iterator[LayerChoice]:
    floats, precisions = workshop.floats.bundle.manifest.float_precision, dict(chosen)
    for layer in workshop.layers:
        own = (change for change in gains if change[0] == layer)
        measured = {
            x[1]: LayerEffect(gain=gains[x], harm=effects[x].harm if x in effects else None)
            for x in own
        }
        yield LayerChoice(name=layer, precision=precisions.get(layer, floats), effects=measured)


def _mean_of(ratios: Sequence[Ratio]) -> Ratio:
    """Geometric, of independent timings."""
    value = geometric_mean(each.value for each in ratios)
    margin = math.exp(math.hypot(*(math.log(x.high / x.value) for x in ratios)) / len(ratios))
    return Ratio(value=value, low=value / margin, high=value * margin)
