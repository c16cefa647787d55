"""The executor as C: in a C++ program, under sanitizers, fuzzed, and on a mock CUDA driver."""

import os
import pickle
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from gputune_flow.bundle.archive import Bundle, open_bundle
from gputune_flow.bundle.blobs import read_blob
from gputune_flow.bundle.manifest import RANGES
from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.export.exporting import LIBRARY_NAME, MODEL_NAME, export_bundle, write_files
from gputune_flow.export.library import SOURCES, library_bytes
from gputune_flow.workloads.launch import TensorMap
from tests.compatibility.released import V1, on_x86
from tests.export.cases import LOOKUPS, documented
from tests.runtime.building import truth

NATIVE = Path(__file__).with_name("native")
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1")
WARNINGS = ("-Wall", "-Wextra", "-Werror")
MAPS = (
    TensorMap(1, "float16", (64, 6), (128,), (64, 8)),
    TensorMap(0, "float32", (32, 7, 5, 1), (128, 896, 4480), (32, 64), (2, 3), (-1, -2), (-3, 0)),
    TensorMap(0, "uint8", (256, 6), (256,), (128, 8)),
)


def output_of(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def sanitize(folder):
    (folder / LIBRARY_NAME).write_bytes(library_bytes(*SANITIZERS, *WARNINGS))


def as_if_for_a_gpu(bundle, copier):
    """Its kernels are still the CPU's, which is what the mock driver runs."""

    def hopper_like(kernel):
        changes = {"block": (32, 2, 3), "cluster": (2, 1, 1), "shared_bytes": 99000}
        launches = tuple(
            replace(x, grid=(x.grid[0], 4, 5), starts_early=True, tensor_maps=MAPS, **changes)
            for x in kernel.launches
        )
        return replace(kernel, launches=launches)

    plans = tuple(
        replace(plan, steps=tuple(hopper_like(x) if x.kind == "kernel" else x for x in plan.steps))
        for plan in bundle.manifest.plans
    )
    device = replace(bundle.manifest.device, target="cuda", architecture="sm_90a")
    blobs = MemoryBlobs()
    for digest in bundle.manifest.blobs():
        blobs.add(read_blob(bundle.blobs, digest))
    copier = blobs.add(copier) if RANGES in bundle.manifest.features else None
    return Bundle(replace(bundle.manifest, plans=plans, device=device, copier=copier), blobs)


@on_x86
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc")
def test_the_library_needs_only_an_old_glibc(exported):
    library = exported("ranges").folder / LIBRARY_NAME
    headers = output_of("objdump", "-p", library)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 17
    needed = set(re.findall(r"NEEDED\s+(\S+)", headers))
    assert needed == {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    offered = output_of("nm", "-D", "--defined-only", "--format=just-symbols", library)
    assert offered.split() == ["RegisterCustomOps"]


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    program = tmp_path_factory.mktemp("fuzz") / "fuzz"
    sources = [SOURCES / f"{name}.c" for name in ("checksum", "error", "sizing", "stage")]
    output_of("cc", *SANITIZERS, "-I", SOURCES, NATIVE / "fuzz.c", *sources, "-o", program)
    return program


@pytest.mark.extended
@pytest.mark.parametrize("name", ["ranges", "segment", "any shape", "an empty input", "a lookup"])
def test_a_damaged_plan_is_refused_or_safe(exported, fuzzer, tmp_path, name):
    with open_bundle(exported(name).bundle) as opened:
        bundle = as_if_for_a_gpu(opened, b"a copier")
        binaries = {kernel.binary for plan in bundle.manifest.plans for kernel in plan.kernels}
        # With short binaries, nearly all of the damage lands on words that are parsed.
        blobs = SimpleNamespace(
            size=bundle.blobs.size,
            chunks=lambda x: [np.ones(8, np.uint8)] if x in binaries else bundle.blobs.chunks(x),
        )
        write_files(Bundle(bundle.manifest, blobs), tmp_path)
    nodes = onnx.load(tmp_path / MODEL_NAME, load_external_data=False).graph.node
    for seed, node in enumerate(node for node in nodes if node.domain == "gputune"):
        (tmp_path / "plan").write_bytes(node.attribute[0].t.raw_data)
        counts = output_of(fuzzer, tmp_path / "plan", str(seed), "50000").split()
        assert min(map(int, counts)) > 500, "too few were refused, read or sized"


@pytest.fixture(scope="module", params=["1.20.1", "1.24.2"])
def compile_cpp(request, tmp_path_factory):
    """Against a released ONNX Runtime."""
    if not shutil.which("micromamba"):
        pytest.skip("micromamba, which installs onnxruntime-cpp from conda-forge, was not found")
    prefix = tmp_path_factory.mktemp("onnxruntime") / "prefix"
    package = f"onnxruntime-cpp={request.param}=*cpu*"
    output_of("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", package)
    headers = next(prefix.glob("include/**/onnxruntime_cxx_api.h")).parent
    linking = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime", "-pthread"]

    def compile_cpp(source, program, *flags):
        output_of("c++", "-std=c++17", *flags, "-I", headers, source, "-o", program, *linking)
        return program

    return compile_cpp


@pytest.mark.extended
@pytest.mark.parametrize("flags", [(), SANITIZERS], ids=["plain", "sanitized"])
def test_a_cpp_program_serves_exports_from_four_threads(exported, compile_cpp, tmp_path, flags):
    program = compile_cpp(NATIVE / "serve.cpp", tmp_path / "serve", *flags, "-O0")
    for name in ("ranges", "segment", "quantised", "any shape", "a segment for each shape"):
        folder = shutil.copytree(exported(name).folder, tmp_path / name)
        if flags:
            sanitize(folder)
        arrays = (x for feed, outputs in exported(name).runs for x in (*feed.values(), *outputs))
        lines = (" ".join(map(str, (x.ndim, *x.shape, *x.flat))) for x in arrays)
        (folder / "runs").write_text("\n".join(lines))
        printed = output_of(program, folder / LIBRARY_NAME, folder / MODEL_NAME, folder / "runs")
        assert printed == "800 of 800 right\n", name


@on_x86
@pytest.mark.extended
def test_the_documented_cpp_program(compile_cpp, tmp_path):
    export_bundle(V1 / "bundles/plain.gputune", tmp_path / "exported")
    (tmp_path / "main.cpp").write_text(documented("cpp", "Ort::Session"))
    printed = output_of(compile_cpp(tmp_path / "main.cpp", tmp_path / "main"), cwd=tmp_path)
    (y,) = truth(V1 / "layers.onnx", {"x": np.full((1, 64), 0.5, np.float32)})
    assert float(printed) == pytest.approx(y[0, 0], rel=1e-4)


@pytest.fixture(scope="module")
def on_mock_gpu(exported, unpacked, tmp_path_factory):
    """Runs a function of mock_gpu.py under AddressSanitizer, and gives what it printed."""
    headers = next(unpacked("nvidia-cuda-runtime==13.0.*").rglob("cuda.h")).parent
    driver = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", *SANITIZERS]
    output_of("gcc", *flags, "-I", SOURCES, "-I", headers, *NATIVE.glob("mock_*.c"), "-o", driver)
    copier = driver.with_name("copier.so")
    output_of("gcc", "-shared", "-fPIC", NATIVE / "copier.c", "-o", copier)
    runtimes = (output_of("gcc", f"-print-file-name=lib{x}.so").strip() for x in ("asan", "stdc++"))
    # Python itself leaks, so the mock counts what is left on the device instead.
    settings = {"LD_PRELOAD": ":".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}

    def run(check, name):
        folder = tmp_path_factory.mktemp("mock")
        with open_bundle(exported(name).bundle) as bundle:
            write_files(as_if_for_a_gpu(bundle, copier.read_bytes()), folder)
        sanitize(folder)
        shutil.copy(driver, folder)
        (folder / "runs.pickle").write_bytes(pickle.dumps(exported(name).runs))
        script = NATIVE.with_name("mock_gpu.py")
        return output_of(sys.executable, script, check, cwd=folder, env=os.environ | settings)

    return run


@pytest.mark.extended
@pytest.mark.parametrize(
    ("check", "name"),
    [
        *((check, "ranges") for check in ("threads", "reuse", "capture", "failures", "refusals")),
        *(("threads", name) for name in ("segment", "any shape", "only a segment")),
        *((check, name) for check in ("wrong_indices", "failures") for name in LOOKUPS),
        *((check, "a lookup") for check in ("capture", "direct")),
        ("in_place", "a state"),
        ("threads", "more tensors than one copier takes"),
    ],
)
def test_the_cuda_executor_keeps_the_drivers_rules(on_mock_gpu, check, name):
    assert on_mock_gpu(check, name) == ""


@pytest.mark.extended
@pytest.mark.parametrize("check", ["linked_launches", "captured_launches"])
def test_launches_reach_the_driver_as_the_plan_has_them(on_mock_gpu, check):
    maps = [
        "tiled float16 shape=64,6 strides=128 box=64,8 steps=1,1",
        "im2col lower=-1,-2 upper=-3,0 tfloat32 shape=32,7,5,1 strides=128,896,4480 box=32,64 "
        "steps=1,2,3,1",
        "tiled uint8 shape=256,6 strides=256 box=128,8 steps=1,1",
    ]
    shape = "launch y=4 z=5 block=32,2,3 shared=99000"
    launch = [*maps, shape, "map-of=1", "map-of=0", "map-of=0", "cluster=2,1,1"]
    copier = "launch y=2 z=1 block=256,1,1 shared=0"  # for both inputs
    expected = [copier, *launch, *launch, "early"]
    assert on_mock_gpu(check, "ranges").splitlines()[: len(expected)] == expected
