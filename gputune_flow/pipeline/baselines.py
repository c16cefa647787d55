"""The stage that finds ONNX Runtime's best set-ups, and remembers which of them lost."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from gputune_flow.devices.device import open_device
from gputune_flow.evaluation.baseline.memory import BaselineMemory
from gputune_flow.evaluation.baseline.search import BaselineSearch, Screened, Screening
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.groundwork import Groundwork
from gputune_flow.workloads import DeviceSpec

_STAGE = "finding the baseline"
_SKIPPED = "ONNX Runtime set-ups that lost before were skipped. --retune tries them again."


class Baselines:
    """Use it inside `with baselines.search`."""

    def __init__(
        self,
        extracted: Extracted,
        spec: DeviceSpec,
        groundwork: Groundwork,
        afresh: bool,
        announce: Callable[[str], None],
    ) -> None:
        asked, source = extracted.options, extracted.source
        precision = extracted.mix.floats
        self._memory = BaselineMemory(source, precision, bool(asked.inputs), open_device(spec).info)
        self._skipped = frozenset() if afresh else self._memory.losers()
        self._cases, self._announce = groundwork.cases, announce
        self.search = BaselineSearch(source, spec, precision, self._skipped, groundwork.files)
        self.notes = [_SKIPPED] if self._skipped and asked.benchmark else []

    def unscreened(self) -> Screened:
        return [(case, Screening(case.limits)) for case in self._cases()]

    def start(self) -> Callable[[], Screened]:
        """Returns a function that waits for the result. Leave the GPU alone until then."""
        announce_once = cache(
            lambda form: self._announce(f"{_STAGE}: {form}")
        )  # shapes repeat them
        wait = self.search.start(self._cases, announce_once)

        def result() -> Screened:
            self._announce(_STAGE)
            import_module("gputune_flow.report.charts")  # slow, and this process has to wait anyway
            screened = wait()
            if self.search.losers != self._skipped:
                self._memory.remember(self.search.losers)
            return screened

        return result
