import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gputune_flow.graph import views
from gputune_flow.graph.layout import Layout

FACTORS = (2, 2, 3, 3)


def offsets(layout):
    parts = [part for axis in layout.axes for part in axis]
    steps = itertools.product(*(range(0, size * s, s) if s else [0] * size for size, s in parts))
    return np.array([layout.offset + sum(each) for each in steps]).reshape(layout.shape)


@st.composite
def chains(draw):
    shape, chain = (math.prod(FACTORS),), []
    for kind in draw(st.lists(st.sampled_from("rrppsb"), max_size=6)):
        if kind == "r":
            size = math.prod(shape)
            first = draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
            second = math.gcd(size // first, draw(st.integers(1, 6)))
            move = views.Reshape(shape, (first, second, size // first // second))
        elif kind == "p":
            move = views.permutation(shape, draw(st.permutations(range(len(shape)))))
        elif kind == "b":
            move = views.stretch(shape, (2, *shape))
        else:
            start, step = draw(st.integers(0, shape[0] - 1)), draw(st.integers(1, 2))
            count = draw(st.integers(1, len(range(start, shape[0], step))))
            move = views.Slice(shape, (count, *shape[1:]), 0, start, step)
        chain.append(move)
        shape = move.shape
    return tuple(chain)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(chains())
def test_a_layout_visits_the_elements_that_numpy_does(chain):
    start = np.arange(math.prod(FACTORS))
    expected, shortened = views.array_through(start, chain), views.joined((), chain)
    np.testing.assert_array_equal(views.array_through(start, shortened), expected)
    if (layout := views.layout_through(Layout.dense(start.shape), shortened)) is not None:
        np.testing.assert_array_equal(offsets(layout), expected)
    if (back := views.inverse(shortened)) is not None:
        np.testing.assert_array_equal(views.array_through(expected, back), start)


def test_a_reshape_that_needs_two_strides_can_be_undone():
    merged = Layout.dense((2, 3, 4), (1, 0, 2)).reshaped((6, 4))
    assert not merged.is_flat
    assert merged.reshaped((2, 3, 4)).strides == (4, 8, 1)
    assert merged.reshaped((3, 2, 4)) is None
