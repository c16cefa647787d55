"""The table that the GPU's kernel for copies is given."""

from unittest.mock import Mock

import pytest

from gputune_flow.devices.cuda import copier


@pytest.mark.parametrize("count", [1, 64, 65, 130])
def test_each_copy_is_launched_once_on_a_stream_and_in_a_graph(monkeypatch, count):
    copies = [(at, at + 1000, 20_000 * at) for at in range(count)]
    queue, launched = copier.Copier(Mock(), None), []

    def launch(_function, *grid):
        launched.append((grid[:3], queue._table.tolist()[: 3 * grid[1]]))
        return (0,)

    monkeypatch.setattr(copier, "cuda", Mock(cuLaunchKernel=launch))
    queue(copies)
    assert [word for _, table in launched for word in table] == [x for y in copies for x in y]
    calls = copier.copy_calls(None, copies)
    assert [(x.launch.grid, list(x.addresses[: 3 * x.launch.grid[1]])) for x in calls] == launched


def test_each_gated_launch_knows_its_first_line_of_the_gate():
    copies, gate = [(0, 0, 100_000)] * 65, Mock(address=4096)
    calls = copier.copy_calls(None, copies, gate)
    assert [call.addresses[-2:] for call in calls] == [(4096, 0), (4096, 64)]
    assert [call.launch.grid for call in calls] == [(2, 64, 1), (2, 1, 1)]
