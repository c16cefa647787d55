"""Seeded small graphs, through the real kernels."""

import pytest

from tests.graph.random_graphs import random_graph
from tests.models.bundles import SETTINGS, assert_bundle_is_right, extract_all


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
