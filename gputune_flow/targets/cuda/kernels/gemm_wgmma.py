"""Conv and matmul on Hopper's wgmma, in fp16. The `warps_*` knobs count warpgroups."""

from functools import cache

from gputune_flow.targets.cuda import codegen, occupancy
from gputune_flow.targets.cuda.architecture import has_warpgroups
from gputune_flow.targets.cuda.kernels import gemm_pipeline
from gputune_flow.targets.template import Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Workload

NAME = "gemm_wgmma"
SOURCES = codegen.sources(NAME, "warpgroup.cuh", *gemm_pipeline.SHARED_FILES)
_PIPELINE = gemm_pipeline.Pipeline(NAME, unit_threads=128, unit_fill=1, multiplies_per_cycle=2048)

features = _PIPELINE.features
kernel = _PIPELINE.kernel


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    # Not tf32: wgmma reads activations from shared memory, where it can only truncate them.
    suits = gemm_pipeline.suits_tensor_cores(workload, device)
    return suits and workload.precision == "fp16" and has_warpgroups(device)


@cache
def _tiles() -> Table:
    tiles = product(
        warps_down=(1, 2, 3, 4),
        warps_across=(1, 2),
        warps_deep=(1, 2),
        block_columns=(16, 32, 48, 64, 80, 96, 128, 192, 256),  # those of warpgroup.cuh
    )
    threads, sums = _PIPELINE.threads(tiles), tiles["block_columns"] // 2
    tiles["block_rows"] = 64 * tiles["warps_down"]
    tiles["block_columns"] = tiles["block_columns"] * tiles["warps_across"]
    narrow_enough = tiles["block_columns"] <= gemm_pipeline.WIDEST_TILE
    return select(tiles, narrow_enough & (threads <= 512) & (threads * (sums + 64) <= 65536))


def space(workload: Workload, device: DeviceInfo) -> Table:
    return _PIPELINE.space(workload, device, _tiles())


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    return occupancy.sound_default(workload, device, space, features)
