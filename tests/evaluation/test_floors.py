import pytest

from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.timing import floors
from gputune_flow.workloads import DeviceSpec, Elementwise, Operand, Workload, read
from tests.kernels.workload_samples import matmul


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_floor_follows_the_operations_or_the_bytes(target):
    def floor(workload):
        return floors.floor_seconds(workload, DeviceSpec(target))

    def copy(size):
        row = Operand.dense((size,), "float32")
        return Workload(Elementwise(), (row,), (row,), (read(0),))

    assert floor(copy(3000)) == pytest.approx(3 * floor(copy(1000)))
    small, large = (matmul("fp32", side, side, side) for side in (1 << 16, 1 << 17))
    assert floor(large) == pytest.approx(8 * floor(small))


def test_there_is_no_floor_without_a_compiler(monkeypatch):
    def no_compiler(*_):
        raise BadInputError("no compiler")

    monkeypatch.setattr(floors, "compile_cached", no_compiler)
    monkeypatch.setattr(floors, "_time", floors._time.__wrapped__)
    assert floors.floor_seconds(matmul("fp32", 8, 8, 8), DeviceSpec("cpu")) is None
