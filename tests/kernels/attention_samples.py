"""Attention as exported models have it: masks of every kind, and heads from one projection."""

import numpy as np

from gputune_flow.workloads import RESULT, Attention, Operand, Workload, read
from gputune_flow.workloads.expression import DISTANCE
from gputune_flow.workloads.sizes import symbol
from tests.kernels.workload_samples import op, storage

LOWEST = float(np.finfo(np.float32).min)
SCALED = op("mul", RESULT, 0.125)
UNPADDED = op("to_bool", read(3))


def band(lowest=None, highest=0):
    up_to = op("less_equal", DISTANCE, highest)
    if lowest is None:
        return up_to
    return op("and", up_to, op("not", op("less_equal", DISTANCE, lowest - 1)))


def masked(is_visible, bias=LOWEST, scores=SCALED):
    return op("add", scores, op("where", is_visible, 0.0, bias))


def attention(sizes, scores=SCALED, precision="fp16", key_heads=None, extra="int64", **options):
    """`sizes`: batch, heads, queries, keys and the head's size. Input 3 is one for each key."""
    batch, heads, queries, keys, size = sizes
    key_heads, dtype = key_heads or heads, storage(precision)
    pitch = (heads + 2 * key_heads) * size

    def projected(own_heads, tokens):
        view = Operand((batch, own_heads, tokens, size), (tokens * pitch, size, pitch, 1), dtype)
        return view.broadcast(view.shape)

    inputs = [projected(heads, queries), projected(key_heads, keys), projected(key_heads, keys)]
    if read(3) in scores.walk():
        inputs.append(Operand.dense((batch, 1, 1, keys), extra).broadcast((*sizes[:3], keys)))
    output = Operand.dense((batch, heads, queries, size), dtype, (0, 2, 1, 3))
    return Workload(Attention(scores, **options), tuple(inputs), (output,), precision=precision)


def cases(precision):
    """Several tiles of queries and keys, each with a remainder."""
    causal, window = op("and", band(), UNPADDED), op("and", band(-40, 24), UNPADDED)
    capped = op("mul", op("tanh", SCALED), 5.0)
    tokens, batch = symbol("N1", 9, 210), symbol("N0", 1, 2)
    listed = {
        "plain": ((1, 1, 150, 421, 64), SCALED),
        "padded": ((2, 1, 70, 300, 128), masked(UNPADDED)),
        "one_tile": ((2, 2, 60, 60, 32), masked(UNPADDED)),
        "causal": ((1, 1, 333, 333, 80), masked(band())),
        "causal_after_a_cache": (
            (1, 1, 70, 270, 64),
            op("where", band(None, 200), SCALED, -np.inf),
        ),
        "causal_with_blind_queries": ((1, 1, 140, 140, 16), masked(band(None, -3))),
        "causal_padded": ((2, 1, 300, 300, 64), masked(causal)),
        "window_padded": ((2, 1, 300, 300, 16), masked(window)),
        "window_that_only_dims": ((1, 1, 200, 200, 64), masked(band(-40, 24), -2.0)),
        "capped": ((1, 1, 200, 200, 64), masked(causal, scores=capped)),
        "step": ((2, 1, 4, 1100, 64), masked(UNPADDED)),
        "head_of_36": ((2, 3, 70, 150, 36), masked(UNPADDED)),
        "head_of_27": ((1, 2, 40, 300, 27), masked(band())),
        "range": ((batch, 2, tokens, tokens, 16), masked(causal)),
    }
    found = {name: attention(*case, precision) for name, case in listed.items()}
    infinite = masked(window, -np.inf)
    return found | {
        "grouped": attention((2, 4, 70, 70, 16), masked(band()), precision, key_heads=2),
        "infinite": attention((2, 1, 300, 300, 16), infinite, precision, empty_rows_zero=True),
    }


def paddings(keys):
    """Masks for two sequences. Under a band, most leave some queries with no key."""
    at = np.arange(keys)
    pairs = [(at >= 0, at < keys - 7), (at < 37, at >= keys - 100), (at < 0, (at < 9) | (at > 250))]
    return [np.reshape(pair, (2, 1, 1, keys)).astype(np.int64) for pair in pairs]


def inputs_with(workload, *extras):
    draw = np.random.default_rng(0)
    own = [draw.standard_normal(x.shape).astype(x.dtype) for x in workload.inputs[:3]]
    return [*own, *extras]
