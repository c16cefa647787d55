import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from tests.runtime.building import CASES, assert_same, build, layers_feed, truth

PROJECT = CASES.parents[2]
SERVE = """
import importlib.util, sys, numpy, gputune_flow
assert not any(map(importlib.util.find_spec, ["prefect", "lightgbm", "onnx", "sqlalchemy"]))
numpy.savez("out.npz", *gputune_flow.load(sys.argv[1]).run(None, dict(numpy.load("in.npz"))))
"""


@pytest.mark.extended
def test_the_documented_install_serves_bundles(layers_model, layers_bundle, tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    page = (PROJECT / "docs" / "serving.md").read_text()

    def install(arguments):
        words = [str(PROJECT) if word == "PROJECT" else word for word in shlex.split(arguments)]
        subprocess.run(["uv", "pip", "install", "-p", python, *words], cwd=tmp_path, check=True)

    def serve(bundle, feed):
        np.savez(tmp_path / "in.npz", **feed)
        command = [python, "-c", SERVE, bundle]
        ended = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True)
        if ended.returncode == 0:
            assert_same(list(np.load(tmp_path / "out.npz").values()), truth(layers_model, feed))
        return ended.returncode, ended.stderr.decode()

    subprocess.run(["uv", "venv", "-p", sys.executable, tmp_path / "venv"], check=True)
    for arguments in re.findall(r"^pip install (.+)$", page, re.MULTILINE):
        install(arguments)
    assert serve(layers_bundle, layers_feed(8)) == (0, "")

    install("typer rich")
    here, options = {"cwd": tmp_path, "check": True}, ["--target", "cpu", "--out", "out"]
    options.append("--no-benchmark")  # on a busy machine, the race may give it all to ONNX Runtime
    subprocess.run([sys.executable, "-m", "gputune_flow", "build", layers_model, *options], **here)
    subprocess.run([python.with_name("gputune"), "verify", "out"], env={"PATH": ""}, **here)

    any_shape = build(layers_model, tmp_path / "any.gputune", any_shape=True)
    assert "install onnxruntime" in serve(any_shape, layers_feed(5))[1]
    install(re.search(r"on the CPU \| `(.+)` \|", page)[1])
    assert serve(any_shape, layers_feed(5))[0] == 0
