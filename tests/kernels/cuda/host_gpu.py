"""An emulated GPU that runs the CUDA templates' own source on the host, for tiny shapes."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gputune_flow.devices.cpu.device import CpuDevice, Library
from gputune_flow.devices.cpu.stream import CpuStream
from gputune_flow.errors import DeviceError
from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.kernels.cuda.codegen import KERNELS
from gputune_flow.measure.harness import check_kernel
from gputune_flow.workloads import DeviceInfo
from tests.kernels.cpu.running import prepare_binary

HOST = Path(__file__).parent / "host"
CARDS = {
    "sm_75": DeviceInfo("cuda", "T4", "sm_75", 40, 64 << 10, 4 << 20),
    "sm_80": DeviceInfo("cuda", "A100", "sm_80", 108, 163 << 10, 40 << 20),
    "sm_90a": DeviceInfo("cuda", "H200", "sm_90a", 132, 227 << 10, 60 << 20),
}
_ENTRY = """
static const Arguments* pointers;
static const TensorMap* maps;
extern "C" void set_arguments(const Arguments* p, const TensorMap* m) {{ pointers = p, maps = m; }}
{bodies}
"""


def _compile(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("CXX", "c++"), "-xc++", "-", "-std=c++17", "-w", "-shared"]
        command += ["-fPIC", "-fno-strict-aliasing", f"-I{HOST}", *flags, "-o", f"{folder}/k.so"]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return Path(folder, "k.so").read_bytes()


@cache
def _machine():
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(_compile((HOST / "machine.cpp").read_text(), "-O2"))
        file.flush()
        machine = ctypes.CDLL(file.name, ctypes.RTLD_GLOBAL)
    machine.run_grid.restype = ctypes.c_char_p
    return machine


def compile_for_host(kernel):
    source = kernel.source.replace((KERNELS / "hopper.cuh").read_text(), "")
    source = source.replace((KERNELS / "signals.cuh").read_text(), "")
    source = source.replace((KERNELS / "primitives.cuh").read_text(), '#include "primitives.h"\n')
    bodies = []
    for launch in kernel.launches:
        maps = "".join(f", maps[{index}]" for index in range(len(launch.tensor_maps)))
        call = f"{launch.entry}(*pointers{maps});"
        bodies.append(f'extern "C" void body_of_{launch.entry}() {{ {call} }}')
    source += _ENTRY.format(bodies="\n".join(bodies))
    # The machine supplies the sanitizer's handler, so its runtime is not linked.
    flags = ("-fsanitize=alignment", "-nodefaultlibs", "-fno-exceptions", "-fno-gnu-unique")
    return _compile(source, *flags, "-Wl,-Bsymbolic", "-lm", "-lc", "-lgcc")


def _host_map(recipe, address):
    """The fields of machine.h's TensorMap."""
    shape, strides = list(recipe.shape), list(recipe.strides)
    if len(shape) == 4:
        shape.insert(3, 1)
        strides.insert(2, 0)
    fields = [address, 128 // recipe.box[0], recipe.box[1]]
    fields += [*(*shape, 1, 1, 1)[:5], *(*strides, 0, 0, 0)[:4], *(*recipe.steps, 1, 1, 1)[:3]]
    fields += [*(*recipe.lower_corner, 0, 0, 0)[:3], *(*recipe.upper_corner, 0, 0, 0)[:3]]
    return fields


class HostStream(CpuStream):
    def record(self, work):
        def replay():
            for call in work:
                launch, pointers = call.launch, (ctypes.c_void_p * 64)(*call.addresses)
                fields = [x for m in launch.tensor_maps for x in _host_map(m, pointers[m.pointer])]
                maps = (ctypes.c_long * len(fields))(*fields)
                signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
                signature(call.binary.address_of("set_arguments"))(pointers, maps)
                body = ctypes.c_void_p(call.binary.address_of(f"body_of_{launch.entry}"))
                sizes = (launch.grid[0], launch.block[0], launch.cluster[0], launch.shared_bytes)
                if fault := _machine().run_grid(body, *sizes):
                    raise DeviceError(fault.decode())

        return replay


class HostGpu(CpuDevice):
    def load(self, binary):
        _machine()
        return Library(binary)

    def new_stream(self):
        return HostStream(1)


def check_on_host(workload, card, config):
    kernel = make_kernel(workload, card, config)
    assert all(launch.shared_bytes <= card.fast_memory_bytes for launch in kernel.launches)
    check_kernel(HostGpu(), workload, kernel, compile_for_host(kernel))


def outputs_on_host(workload, inputs):
    """What the default kernel computes from these inputs."""
    card = CARDS["sm_80"]
    kernel = make_kernel(workload, card, default_config(workload, card))
    device, binary = HostGpu(), compile_for_host(kernel)
    return prepare_binary(device, device.new_stream(), workload, inputs, kernel, binary)()
