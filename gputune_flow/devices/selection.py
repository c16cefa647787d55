"""Choose the target, and check that this machine has its devices."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from gputune_flow.devices.cuda import INSTALL_CURE
from gputune_flow.devices.cuda.architecture import OLDEST_SUPPORTED, capability, has_float8
from gputune_flow.devices.cuda.inventory import list_gpus, memory_by_process, sharing
from gputune_flow.errors import BadInputError
from gputune_flow.workloads import DeviceSpec, Precision, TargetName

_CUDA_MODULES = ("cupy", "cuda", "pynvml")
_DEVICE_FILES = Path("/dev")

Cards = Mapping[str, str]  # the architecture, by name


def choose_target(asked: Literal["auto", "cuda", "cpu"]) -> tuple[TargetName, str]:
    """The target, and why. A GPU that cannot be used for want of a package is an error."""
    if asked != "auto":
        return asked, "as asked"
    if not _has_cuda_extra():
        if driver_shows_gpu():
            raise BadInputError(
                "This machine has an NVIDIA GPU, but the packages to use it are missing. "
                f"{INSTALL_CURE} Or pass --target cpu."
            )
        return "cpu", "no NVIDIA GPU was found"
    gpus = list_gpus()
    if not gpus:
        return "cpu", "no NVIDIA GPU was found"
    for gpu in gpus:
        if capability(gpu.architecture) >= OLDEST_SUPPORTED:
            return "cuda", f"found {gpu.name}"
    return "cpu", f"the {gpus[0].name} is older than sm_{OLDEST_SUPPORTED}"


def check_devices(target: TargetName, gpus: Sequence[int] = (), gpu_share: int = 100) -> None:
    """Raises BadInputError, with the cure, unless those devices can be used."""
    if target == "cuda":
        _check_gpus(gpus)
    elif gpus or gpu_share != 100:
        raise BadInputError("--gpus and --gpu-share need a GPU, and the target is the CPU.")


def cards_without(
    target: TargetName, precision: Precision | None, cards: Cards | None = None
) -> str | None:
    """The names of these GPUs, or this machine's, if none has a precision of their target."""
    if (target, precision) != ("cuda", "fp8"):
        return None
    cards = cards or {gpu.name: gpu.architecture for gpu in list_gpus()}
    return None if any(map(has_float8, cards.values())) else ", ".join(cards) or None


def check_precision(
    target: TargetName, precision: Precision | None, cards: Cards | None = None
) -> None:
    if names := cards_without(target, precision, cards):
        raise BadInputError(
            f"--precision {precision} needs a GPU that has the type, which is missing from: "
            f"{names}. Use --precision int8 or fp16."
        )


def disturbances(spec: DeviceSpec) -> list[str]:
    """What may disturb timings on the device, as sentences."""
    return sharing(spec) if spec.target == "cuda" else []


def memory_holders(spec: DeviceSpec) -> Counter[int]:
    """The bytes of the device's own memory that each process holds, where that can be told."""
    return memory_by_process(spec) if spec.target == "cuda" else Counter()


def _has_cuda_extra() -> bool:
    return all(map(find_spec, _CUDA_MODULES))


def _check_gpus(indices: Sequence[int]) -> None:
    if not _has_cuda_extra():
        raise BadInputError(f"The CUDA target's packages are missing. {INSTALL_CURE}")
    present = {gpu.index: gpu.name for gpu in list_gpus()}
    if not present:
        raise BadInputError(
            "No NVIDIA GPU was found. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, "
            "or pass --target cpu."
        )
    for index in indices:
        if index not in present:
            listed = ", ".join(f"{each} ({name})" for each, name in present.items())
            raise BadInputError(f"There is no GPU {index}. This machine has: {listed}.")


def driver_shows_gpu() -> bool:
    """For when NVML's bindings, which are part of the extra, may be missing."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and any(_DEVICE_FILES.glob("nvidia[0-9]*"))
