"""Conv and matmul on mma.sync, in fp16 or tf32."""

from functools import cache

from gputune_flow.targets.cuda import codegen, occupancy
from gputune_flow.targets.cuda.kernels import gemm_pipeline
from gputune_flow.targets.template import Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Workload

NAME = "gemm_mma"
SOURCES = codegen.sources(NAME, *gemm_pipeline.SHARED_FILES)
_PIPELINE = gemm_pipeline.Pipeline(NAME, unit_threads=32, unit_fill=6, multiplies_per_cycle=1200)

accepts = gemm_pipeline.suits_tensor_cores
features = _PIPELINE.features
kernel = _PIPELINE.kernel


@cache
def _tiles() -> Table:
    tiles = product(
        block_rows=(16, 32, 48, 64, 80, 96, 112, 128, 256),
        block_columns=(16, 32, 48, 64, 96, 128, 256),
        warps_down=(1, 2, 3, 4, 8),
        warps_across=(1, 2, 3, 4),
        warps_deep=(1, 2, 4),
    )
    warp_rows = tiles["block_rows"] / tiles["warps_down"]
    warp_columns = tiles["block_columns"] / tiles["warps_across"]
    threads, sums = _PIPELINE.threads(tiles), warp_rows * warp_columns / 32
    whole = (warp_rows % 16 == 0) & (warp_columns % 16 == 0)
    in_registers = (sums <= 128 / tiles["warps_deep"] ** 0.5) & (threads * (sums + 80) <= 65536)
    return select(tiles, whole & in_registers & (threads >= 128) & (threads <= 384))


def space(workload: Workload, device: DeviceInfo) -> Table:
    return _PIPELINE.space(workload, device, _tiles())


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    return occupancy.sound_default(workload, device, space, features)
