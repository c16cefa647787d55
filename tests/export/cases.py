"""Models that both ways of serving must get right, and sessions on their exports."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime

from gputune_flow.export.exporting import LIBRARY_NAME, MODEL_NAME
from tests.runtime.building import LAYER_WEIGHTS, LAYERS, layers_feed, normal
from tests.runtime.test_segment import AROUND, MIDDLES


@dataclass(frozen=True)
class Case:
    text: str
    feeds: list
    weights: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)


def rows(*batches, width=16):
    return [{"x": normal(batch, width, seed=batch)} for batch in batches]


def around(name):
    feeds = [{"x": normal(1, 8, 4, 4, 4, seed=k), "k": np.array([k])} for k in (1, 2, 3)]
    weights = {"gains": (14, 8, 4, 4, 4)} if "weights" in name else {}
    return Case(AROUND.format(MIDDLES[name][0]), feeds, weights)


def tokens(*rows):
    return [{"ids": np.array(ids)} for ids in rows]


SQUARE = {"w": (16, 16)}
TABLE = SQUARE | {"table": (50, 16)}
MANY = [f"x{number}" for number in range(67)]
LOOKUPS = ("a lookup", "lookups around a segment")
CASES = {
    "ranges": Case(
        LAYERS,
        [layers_feed(batch, batch) for batch in (1, 6, 3, 2, 5)],
        LAYER_WEIGHTS,
        {"dim": ("batch=1..6",)},
    ),
    # `kept` stays in the arena while the segment runs.
    "segment": Case(
        """g (float[n, 16] x) => (float[n, 16] y, float[n, 16] unit) {
        product = MatMul(x, w)  kept = Tanh(product)  early = MatMul(kept, w)
        unit = LpNormalization(early)
        late = MatMul(unit, w)  y = Add(late, kept) }""",
        rows(1, 4, 2, 3),
        SQUARE,
        {"dim": ("n=1..4",)},
    ),
    "quantised": Case(
        """g (float[2, 128] x) => (float[2, 16] y) {
        codes, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(codes, levels, zero)
        numbers = Cast<to = 1>(sums)  scaled = Mul(numbers, scale)
        product = MatMul(scaled, w)  y = Relu(product) }""",
        [{"x": normal(2, 128, seed=seed) / 256} for seed in range(3)],
        {"levels": (normal(128, 128) * 20).astype(np.int8), "w": (128, 16)},
    ),
    "codes over a range": Case(
        """g (float[n, 16] x) => (float[n, 16] y) {
        codes = QuantizeLinear(x, step)  rounded = DequantizeLinear(codes, step)
        right = DequantizeLinear(levels, step)  y = MatMul(rounded, right) }""",
        rows(1, 5, 2),
        {"levels": (normal(16, 16) * 20).astype(np.int8), "step": np.array(0.03, np.float32)},
        {"dim": ("n=1..5",)},
    ),
    # Its plan is relocatable.
    "a lookup": Case(
        """g (int64[4] ids) => (float[4, 16] y, float[4, 16] z) {
        found = Gather(table, ids)  y = MatMul(found, w)  z = MatMul(y, w) }""",
        tokens([0, 49, -50, 3], [7, 7, 1, -1], [9, 8, 7, 6]),
        TABLE,
    ),
    "lookups around a segment": Case(
        """g (int64[n] ids) => (float[n, 16] y) {
        found = Gather(table, ids)  early = MatMul(found, w)  unit = LpNormalization(early)
        late = MatMul(unit, w)  columns = Transpose(late)  square = MatMul(columns, late)
        y = Gather(square, ids) }""",
        tokens([0, 15, -16], [7], [1, 2, 3, 4]),
        TABLE,
        {"dim": ("n=1..4",)},
    ),
    "more tensors than one copier takes": Case(
        f"""g ({", ".join(f"float[n, 3] {x}" for x in MANY)}) => (float[n, ?] y) {{
        y = Concat<axis = 1>({", ".join(MANY)}) }}""",
        [{x: normal(n, 3, seed=seed) for seed, x in enumerate(MANY)} for n in (2, 3)],
        options={"dim": ("n=2..3",)},
    ),
    "a state": Case(
        "g (float[16, 16] x) => (float[16, 16] y) { h = MatMul(x, w)  y = MatMul(h, x) }",
        rows(16),
        SQUARE,
    ),
    "any shape": Case(
        LAYERS,
        [layers_feed(batch, batch) for batch in (1, 5, 0, 8)],
        LAYER_WEIGHTS,
        {"dim": ("batch=1,8",), "any_shape": True},
    ),
    "a segment for each shape": Case(
        """g (float[n, 16] x) => (float[?, 16] y, float[n, 16] same) {
        product = MatMul(x, w)  shape = Shape(x)  unit = LpNormalization(product)
        rows = Reshape(unit, shape)  angles = Atan(rows)
        y = MatMul(angles, w)  same = Identity(x) }""",
        rows(1, 2, 5),
        SQUARE,
        {"dim": ("n=1,2,5",)},
    ),
    "only a segment": Case(
        "g (float[n, 16] x) => (float[n, 16] y) { y = LpNormalization(x) }",
        rows(1, 3),
        options={"dim": ("n=1..3",)},
    ),
    "outputs that no kernel makes": Case(
        """g (float[2, 16] x) => (float[2, 16] x, float[32] flat, float[16, 16] w, float[32] late) {
        size = Constant<value = int64[1] {32}>()  flat = Reshape(x, size)
        unit = LpNormalization(x)  late = Reshape(unit, size) }""",
        rows(2),
        SQUARE,
    ),
    "no inputs": Case("g () => (float[16, 16] y) { y = Tanh(w) }", [{}], SQUARE),
    "an empty input": Case(
        """g (float[1, past, 16] x, float[1, 1, 16] new) => (float[1, ?, 16] y) {
        all = Concat<axis = 1>(x, new)  y = MatMul(all, w) }""",
        [{"x": normal(1, past, 16), "new": normal(1, 1, 16)} for past in (0, 3, 1)],
        SQUARE,
        {"dim": ("past=0..3",)},
    ),
    "strings, sequences and maps": Case(
        """g (string[n] words, float[2, 3] x)
        => (seq(float[2, 3]) both, seq(map(int64, float)) scores, float[n] z) {
        kept = Relu(x)  both = SequenceConstruct(x, kept)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5, 6]>(kept)
        code = ai.onnx.ml.LabelEncoder<keys_strings = ["a"], values_floats = [2.0]>(words)
        z = Tanh(code) }""",
        [{"words": np.array(words), "x": normal(2, 3)} for words in (["a", "bc"], ["d", "a", "a"])],
        options={"dim": ("n=2,3",)},
    ),
    **{name: around(name) for name in MIDDLES},
}


def documented(language, word):
    """The example in docs/serving.md that has this word."""
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()
    (example,) = (x for x in re.findall(f"```{language}\n(.*?)```", page, re.DOTALL) if word in x)
    return example


def open_export(folder, providers=("CPUExecutionProvider",)):
    """As a user would."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.register_custom_ops_library(str(folder / LIBRARY_NAME))
    return onnxruntime.InferenceSession(folder / MODEL_NAME, options, providers=list(providers))
