"""A build takes at most three times the weights and 0.5 GB, in all its processes together."""

import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from gputune_flow.evaluation.timing import race
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.report import read_report
from gputune_flow.workloads import DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.runtime.building import extract_from, normal, save_model

LAYER = """
    normed{0} = LayerNormalization(x{0}, gain, shift)
    wide{0} = MatMul(normed{0}, up{0})
    bent{0} = Erf(wide{0})
    narrow{0} = MatMul(bent{0}, down{0})
    x{1} = Add(x{0}, narrow{0})
"""


def save_layers(path, count, width):
    """The transformer optimiser finds something in them. Returns the bytes of their weights."""
    body = "".join(LAYER.format(layer, layer + 1) for layer in range(count))
    weights = {"gain": np.ones(width, "f"), "shift": normal(width)}
    for layer in range(count):
        weights[f"up{layer}"] = normal(width, 4 * width, seed=layer) / width**0.5
        weights[f"down{layer}"] = normal(4 * width, width, seed=count + layer) / width**0.5
    shape = f"float[1, 8, {width}]"
    save_model(path, f"g ({shape} x0) => ({shape} x{count}) {{ {body} }}", weights)
    return sum(array.nbytes for array in weights.values())


def peak_bytes(*arguments):
    process, peak = psutil.Popen([sys.executable, "-m", "gputune_flow", *map(str, arguments)]), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.02)
    assert process.returncode == 0
    return peak


@pytest.mark.extended
def test_half_a_gigabyte_of_weights_is_built_and_timed_within_the_bound(tmp_path):
    weights = save_layers(path := tmp_path / "m.onnx", 15, 1024)
    peak = peak_bytes("build", path, "--target=cpu", f"--out={tmp_path}")
    assert weights < peak < 3 * weights + 0.5e9
    (shape,) = read_report(tmp_path).shapes
    assert shape.baseline and shape.ort_default
    assert any("optimiser" in each.setup and each.status == "correct" for each in shape.setups)


def test_sessions_that_do_not_fit_together_each_meet_the_bundle(tmp_path, monkeypatch):
    shorten_timing(monkeypatch)
    monkeypatch.setattr(race, "_MOST_COPIES", 2)
    monkeypatch.setattr(race, "_SPARE_BYTES", 0)
    heats, heat = [], race._heat
    monkeypatch.setattr(race, "_heat", lambda *x: heats.append(heat(*x)) or heats[-1])
    text = "g (float[8, 256] x) => (float[8, 256] y) { y = MatMul(x, w) }"
    extracted = extract_from(save_model(tmp_path / "m.onnx", text, {"w": (256, 256)}))
    monkeypatch.setattr("gputune_flow.pipeline.compete._has_lost", lambda shape: False)
    (shape,) = run_build(extracted, DeviceSpec("cpu"), None, [], tmp_path).shapes
    assert len({setup for _, setup in heats}) == len(heats) == 2
    assert shape.speedup.value == min(found["speedup"].value for found, _ in heats)
    assert shape.ort_default and shape.baseline
