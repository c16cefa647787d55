"""The released folders, and what their files are known to hold."""

import platform
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.building import assert_same, normal, truth

ROOT = Path(__file__).parent
V1, V2 = ROOT / "v1", ROOT / "v2"
on_x86 = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="built for x86-64"
)


def label(path):
    return str(path.relative_to(ROOT))


def each_released(argument, pattern):
    """Parametrises over the files that match, in every release that has any."""
    return pytest.mark.parametrize(argument, sorted(ROOT.glob(f"v*/{pattern}")), ids=label)


@dataclass(frozen=True)
class Built:
    model: str
    batches: range | tuple[int, ...]  # as `model.dims` gives them
    tolerance: float = 1e-4
    other_batches: tuple[int, ...] = ()  # for --any-shape
    refused_batches: tuple[int, ...] = ()  # by a guard
    names_its_batch: bool = True  # format 1 kept the name only of a dimension that varies


_BUILT = {
    "v1/plain": Built("layers", (1,), names_its_batch=False),
    "v1/shapes": Built("layers", (1, 8)),
    "v1/segment": Built("segment", (1,), names_its_batch=False),
    "v1/any_shape": Built("layers", (1,), other_batches=(5,)),
    "v1/cuda": Built("layers", (1, 8), 2e-2),
    "v2/range": Built("pairs", range(2, 9), refused_batches=(3, 5, 7)),
    "v2/segment": Built("segment", range(3, 5), other_batches=(9,)),
    "v2/onnx_runtime": Built("powers", (2,)),
    "v2/bf16": Built("layer", (2,), 2e-2),
    "v2/int8": Built("layer", (2,), 5e-2),
    "v2/int4": Built("layer", (2,), 0.3),
    "v2/cuda": Built("layer", range(5, 9), 2e-2),
}
each_runnable_bundle = pytest.mark.parametrize(
    "bundle",
    [
        pytest.param(path, marks=pytest.mark.gpu if path.stem == "cuda" else on_x86)
        for path in sorted(ROOT.glob("v*/bundles/*.gputune"))
    ],
    ids=label,
)


def built(bundle):
    return _BUILT[f"{bundle.parents[1].name}/{bundle.stem}"]


def source_of(bundle):
    return bundle.parents[1] / f"{built(bundle).model}.onnx"


def feed_for(model, batch):
    arrays = {"x": normal(batch, 64), "ids": np.arange(batch) % 4}
    return {each.name: arrays[each.name] for each in model.get_inputs()}


def assert_computes_its_source(model, bundle):
    """`model` is that bundle, loaded or exported."""
    known = built(bundle)
    for batch in (*known.batches, *known.other_batches):
        if batch not in known.refused_batches:
            feed = feed_for(model, batch)
            assert_same(model.run(None, feed), truth(source_of(bundle), feed), known.tolerance)
