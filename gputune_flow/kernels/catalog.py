"""Each target's templates and compiler, behind one set of functions."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from gputune_flow.devices.selection import check_devices
from gputune_flow.kernels import c_source
from gputune_flow.kernels.cuda import occupancy, overlap
from gputune_flow.kernels.cuda.codegen import KERNELS
from gputune_flow.kernels.template import Kernel, Template
from gputune_flow.workloads import Config, DeviceInfo, TargetName, Workload


class Compiler(Protocol):
    """Implemented by each target's `compiler` module. It needs no device."""

    def version(self) -> str:
        """Raises BadInputError, with the cure, where there is no compiler."""

    def flags(self, architecture: str) -> tuple[str, ...]: ...

    def compile_source(self, source: str, architecture: str) -> bytes:
        """A cubin or a shared object. Raises CompileError."""


def check_machine(target: TargetName, gpus: Sequence[int] = (), gpu_share: int = 100) -> None:
    """Raises BadInputError, with the cure, unless kernels can be compiled and run here."""
    check_devices(target, gpus, gpu_share)
    compiler_for(target).version()


def compiler_for(target: TargetName) -> Compiler:
    return cast(Compiler, import_module(f"gputune_flow.kernels.{target}.compiler"))


@cache
def all_templates(target: TargetName) -> dict[str, Template]:
    """By name, the most specialised first."""
    listed = import_module(f"gputune_flow.kernels.{target}.templates").TEMPLATES
    return {template.NAME: template for template in listed}


def templates_for(workload: Workload, device: DeviceInfo) -> list[Template]:
    """Those that take the workload. Every target takes every workload."""
    templates = all_templates(device.target).values()
    return [template for template in templates if template.accepts(workload, device)]


def default_config(workload: Workload, device: DeviceInfo) -> Config:
    template = templates_for(workload, device)[0]
    return Config.of(template.NAME, template.default(workload, device))


def make_kernel(workload: Workload, device: DeviceInfo, config: Config) -> Kernel:
    template, knobs = all_templates(device.target)[config.template], config.knobs
    return overlapped(template.kernel(workload, device, knobs), device, config)


def overlapped(kernel: Kernel, device: DeviceInfo, config: Config) -> Kernel:
    """From the kernel for `with_usual_overlap(config)`. It is far quicker than making one."""
    if device.target != "cuda":
        return kernel
    return overlap.overlapped(kernel, device, config.knobs["overlap"])


def with_usual_overlap(config: Config, device: DeviceInfo) -> Config:
    """One config for all that have the same binary."""
    if device.target != "cuda" or not config.knobs["overlap"]:
        return config
    return Config.of(config.template, config.knobs | {"overlap": occupancy.USUAL_OVERLAP})


def copier_source(target: TargetName) -> str | None:
    """Of the kernel that moves a call's arrays into the arena and out, where that pays."""
    return c_source.assemble(KERNELS, "copier.cu", {}) if target == "cuda" else None


def overlap_values(device: DeviceInfo) -> tuple[int, ...]:
    """The ways in which a launch can overlap the one before it."""
    return overlap.values_in_a_model(device) if device.target == "cuda" else ()


@cache
def source_hash(target: TargetName, template: str) -> str:
    digest = hashlib.sha256()
    for path in all_templates(target)[template].SOURCES:
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:16]
