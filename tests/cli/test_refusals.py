from pathlib import Path

import numpy as np
import pytest

from gputune_flow.orchestration import local
from tests.source.models import CASES, save

MODEL = CASES / "valid/dynamic_batch_cnn.onnx"
CAUSES = {
    "absurd_input_shape": "limit for one tensor",
    "custom_domain_op": "org.example.custom",
    "empty": "is empty",
    "external_data_escapes": "outside the model's folder",
    "external_data_missing": "'not_copied.data' is missing",
    "git_lfs_pointer": "git lfs pull",
    "graph_cycle": "has a cycle",
    "pytorch_checkpoint": "PyTorch checkpoint",
    "truncated": "is truncated",
}


@pytest.fixture
def refusal(gputune, empty_home, monkeypatch):
    """The one message of a command that must stop before Prefect, having written nothing."""
    monkeypatch.setattr(local, "run_tune", lambda *_: pytest.fail("Prefect was started"))

    def run(*arguments):
        outcome = gputune(*arguments)
        assert (outcome.code, outcome.out) == (2, "")
        assert not empty_home.exists()
        assert not list(Path.cwd().iterdir())
        (message,) = outcome.err.splitlines()
        return message

    return run


@pytest.mark.parametrize("command", ["tune", "build", "tasks"])
@pytest.mark.parametrize("path", sorted(CASES.glob("bad/*")), ids=lambda path: path.stem)
def test_bad_files(refusal, command, path):
    assert CAUSES[path.stem] in refusal(command, path, "--target", "cpu")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--precision", "FP16"], "needs --target cuda"),
        (["--precision", "tf32"], "needs --target cuda"),
        (["--precision", "fp8"], "needs --target cuda"),
        (["--gpus", "0"], "need a GPU"),
        (["--gpu-share", "10"], "need a GPU"),
        (["--gpus", "0;1"], "Cannot read --gpus"),
        (["--time-budget", "soon"], "90s, 10m or 2h"),
        (["--tolerance", "nan"], "above 0"),
        (["--tolerance", "0"], "above 0"),
        (["--dim", "size=2"], "It has: 'batch'"),
        (["--dim", "batch=99999999999"], "too large"),
        (["--shape", "x=1x3"], "does not fit"),
        (["--inputs", "absent.npz"], "does not exist"),
        (["--out", "s3://bucket/results"], "not a URL"),
        (["--out", MODEL / "results"], "is not a folder"),
    ],
)
def test_bad_options(refusal, options, cause):
    assert cause in refusal("tune", MODEL, "--target", "cpu", *options)


@pytest.mark.parametrize("options", [["--trials", "0"], ["--target", "tpu"], ["--fast"]])
def test_bad_usage(gputune, options):
    outcome = gputune("tune", MODEL, *options)
    assert outcome.code == 2
    assert options[0] in outcome.err


def test_samples_that_the_model_rejects(refusal, tmp_path):
    text = "g (int64[1] i) => (float[1] y) <float[2] w = {1, 2}> { y = Gather(w, i) }"
    np.savez(tmp_path / "samples.npz", i=[5])
    options = ["--target", "cpu", "--inputs", tmp_path / "samples.npz"]
    assert "cannot run the model on sample 0" in refusal("tune", save(tmp_path, text), *options)


def test_no_compiler(refusal, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "Install gcc or clang" in refusal("tune", MODEL, "--target", "cpu")


def test_a_bad_store_address(refusal, monkeypatch):
    monkeypatch.setenv("GPUTUNE_DATABASE_URL", "mysql://me:secret@127.0.0.1/records")
    message = refusal("tune", MODEL, "--target", "cpu")
    assert "GPUTUNE_DATABASE_URL" in message
    assert "secret" not in message


@pytest.mark.parametrize("command", ["bench", "verify"])
def test_files_that_are_no_bundles(refusal, command):
    assert MODEL.name in refusal(command, MODEL)
    assert "absent.gputune" in refusal(command, "absent.gputune")


def test_files_that_are_no_reports(refusal):
    assert "report" in refusal("compare", MODEL, MODEL)


def test_control_codes_and_markup_in_a_message_stay_text(refusal):
    assert r"[red]\x1b[2J\r:smile:[/b].onnx" in refusal("tasks", "[red]\x1b[2J\r:smile:[/b].onnx")
