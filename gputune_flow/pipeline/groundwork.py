"""What a build needs that takes only CPU time: the truth, and ONNX Runtime's rewritten models."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.rewrites import rewrites_for
from gputune_flow.evaluation.baseline.rewritten_files import RewrittenFiles
from gputune_flow.evaluation.case import Case
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.workloads import TARGETS

_BEHIND_THE_SEARCH = 10  # a niceness, which on Linux is one thread's and its offspring's


class Groundwork:
    """For a GPU it begins at once, and opens no device. On the CPU it would disturb the timing."""

    def __init__(self, extracted: Extracted, seed: int) -> None:
        asked, source, precision = extracted.options, extracted.source, extracted.precision
        on_gpu = not TARGETS[extracted.target].uses_host_cores
        self.files = RewrittenFiles(source, side_by_side=on_gpu)
        self._thread = ThreadPoolExecutor(1, initializer=partial(os.nice, _BEHIND_THE_SEARCH))
        truth = partial(make_cases, source, precision, asked.inputs, asked.tolerance, seed)
        self.cases: Callable[[], list[Case]] = (
            self._thread.submit(truth).result if on_gpu else cache(truth)
        )
        if on_gpu and asked.benchmark:
            self.files.begin(rewrites_for(source.variants[0].model.graph, precision == "fp16"))

    def close(self) -> None:
        self.files.close()
        self._thread.shutdown()
