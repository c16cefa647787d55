"""Seeded small graphs, through the real kernels."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from gputune_flow.evaluation.accuracy.stored_checks import verify
from tests.graph.interpreter import plain_session
from tests.graph.random_graphs import REJECTIONS, random_graph
from tests.models.bundles import SETTINGS, assert_bundle_is_right, extract_all
from tests.runtime.building import write_build

SIGNED, UNSIGNED = QuantType.QInt8, QuantType.QUInt8
QUANTISED_TYPES = ((UNSIGNED, SIGNED), (SIGNED, SIGNED), (UNSIGNED, UNSIGNED))


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 40), marks=pytest.mark.extended)], ids=["few", "more"]
)
def test_random_graphs_are_right(tmp_path, setting, seeds):
    graphs = [random_graph(seed) for seed in seeds]
    paths = [
        builder.save(tmp_path / f"{seed}.onnx", *outputs)
        for seed, (builder, outputs) in zip(seeds, graphs, strict=True)
    ]
    for (builder, _), extracted in zip(graphs, extract_all(paths, *setting), strict=True):
        assert_bundle_is_right(extracted, builder.feeds)


def quantised(seed, path):
    """By ONNX Runtime's quantiser, in each form in turn. The feeds, or None where it fails."""
    builder, outputs = random_graph(seed)
    forms = list(product((QuantFormat.QDQ, QuantFormat.QOperator, None), QUANTISED_TYPES))
    form, (left, right) = forms[seed % len(forms)]
    arguments = builder.save(path.with_suffix(".floats.onnx"), *outputs), path
    shared, feeds = {"per_channel": bool(seed % 2), "weight_type": right}, iter([builder.feeds])
    try:
        if form is None:
            quantization.quantize_dynamic(*arguments, **shared)
        else:
            reader = SimpleNamespace(get_next=lambda: next(feeds, None))
            quantization.quantize_static(*arguments, reader, form, activation_type=left, **shared)
        plain_session(path).run(None, builder.feeds)
    except (RuntimeError, ValueError, *REJECTIONS):
        return None
    return builder.feeds


@pytest.mark.extended
def test_random_quantised_graphs_are_within_their_own_noise(tmp_path):
    paths = {seed: tmp_path / f"{seed}.onnx" for seed in range(36)}
    made = {path: feeds for seed, path in paths.items() if (feeds := quantised(seed, path))}
    assert len(made) >= 24
    errors = []
    for feeds, extracted in zip(made.values(), extract_all(made), strict=True):
        np.savez(sample := tmp_path / "sample.npz", **feeds)
        options = extracted.options.model_copy(update={"inputs": (str(sample),)})
        bundle = write_build(replace(extracted, options=options), tmp_path / "model.gputune")
        errors += [each.worst.error for each in verify(bundle).values()]
    assert np.mean(np.less(errors, 1e-5)) > 0.9  # the noise may be wide, but codes seldom differ
