"""What a build needs that takes only CPU time: the truth, and ONNX Runtime's rewritten models."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.rewrites import rewrites_for
from gputune_flow.evaluation.baseline.rewritten_files import RewrittenFiles
from gputune_flow.evaluation.case import Case
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.workloads import TARGETS


class Groundwork:
    """For a GPU it is done in the background, and opens no device.

    On the CPU that would disturb the timing, so each part waits until it is needed.
    """

    def __init__(self, extracted: Extracted, seed: int) -> None:
        asked, source, precision = extracted.options, extracted.source, extracted.precision
        self._on_gpu = not TARGETS[extracted.target].uses_host_cores
        self._thread = ThreadPoolExecutor(1)
        self._make_cases = partial(
            make_cases, source, precision, asked.inputs, asked.tolerance, seed
        )
        self._cases: Future[list[Case]] | None = None
        self.files = RewrittenFiles(source, side_by_side=self._on_gpu)
        if self._on_gpu and asked.benchmark:
            graph = source.variants[0].model.graph
            self.files.begin(rewrites_for(graph, extracted.mix.floats == "fp16"))

    def begin_the_truth(self) -> None:
        """Not at once, since making its session holds up this process's other threads."""
        if self._on_gpu and self._cases is None:
            self._cases = self._thread.submit(self._make_cases)

    def cases(self) -> list[Case]:
        if self._cases is None:
            made, self._cases = self._make_cases(), Future()
            self._cases.set_result(made)
        return self._cases.result()

    def close(self) -> None:
        self.files.close()
        self._thread.shutdown()
