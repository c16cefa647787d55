from pathlib import Path

import fsspec
import pytest

from gputune_flow.errors import BadInputError
from gputune_flow.options import parse_duration
from gputune_flow.release.nightly_file import BadEntry, read_night

FULL = """\
version: 1
deadline: 2h
bundles: kept
defaults:
  least_speedup: 1.2
  pool_tags: [h100]
models:
  - name: Café
    model: nets/encoder.onnx
    precision: fp16
    dim: [batch=1,8, sequence=128]
    inputs: samples.npz
    tolerance: 5e-3
    time_budget: 10m
  - model: s3://bucket/v2/detector.onnx
    shape: {image: [1, 3, 640, 640]}
    least_speedup: 2
  - sample:resnet18
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "nightly.yaml").write_bytes(text.encode(encoding))
        return read_night(str(tmp_path / "nightly.yaml"))

    return read


def test_entries_take_defaults_and_paths_start_at_the_file(read, tmp_path):
    night = read(FULL)
    encoder, detector, sample = night.entries
    assert night.settings.bundles == f"{tmp_path}/kept"
    assert encoder.model == f"{tmp_path}/nets/encoder.onnx"
    assert encoder.inputs == (f"{tmp_path}/samples.npz",)
    assert encoder.dim == ("batch=1,8", "sequence=128")
    assert (encoder.tolerance, encoder.least_speedup, encoder.keep_searching) == (5e-3, 1.2, True)
    assert (detector.name, detector.least_speedup) == ("detector", 2)
    assert detector.shape == ("image=1,3,640,640",)
    assert (sample.name, sample.model) == ("resnet18", "sample:resnet18")
    assert sample.pool_tags == ("h100",)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FULL, "utf-8-sig"),
        (FULL.replace("\n", "\r\n"), "utf-16"),
        (FULL.replace("models:", "Models:").replace("precision: fp16", "PRECISION: FP16"), "utf-8"),
        (FULL.replace("time_budget", "Time-Budget").replace("[h100]", "h100"), "utf-8"),
        (FULL.replace("version: 1", "---\nkeep_runs:"), "utf-8"),
        (f"---\n{FULL}---\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(read, text, encoding):
    assert read(text, encoding).entries == read(FULL).entries


def test_a_byte_of_another_encoding_is_found(read):
    with pytest.raises(BadInputError, match="line 8 has a stray byte"):
        read(FULL, "cp1252")


@pytest.mark.parametrize(
    ("field", "texts"),
    [
        ("shape: {image: [1x3x8x8, 2x3x8x8]}", ("image=1x3x8x8", "image=2x3x8x8")),
        ("shape: {ids: [[1, 8], [2, 8]], n: scalar}", ("ids=1,8", "ids=2,8", "n=scalar")),
        ("shape: ids=(8,)", ("ids=(8,)",)),
        ("dim: {seq: [8..16, 128, 32:64], batch: 1..8}", ("seq=8..16, 128, 32:64", "batch=1..8")),
        ("dim: [seq=1, 8..16, batch=1:8]", ("seq=1,8..16", "batch=1:8")),
        ("dim: {a: 1-8, b: a, total: past+a}", ("a=1-8", "b=a", "total=past+a")),
        ("dim: batch=[1, 8]", ("batch=[1, 8]",)),
    ],
)
def test_sizes_as_people_write_them(read, field, texts):
    (entry,) = read(f"models:\n- model: a\n  {field}").entries
    assert entry.shape + entry.dim == texts


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2hrs", 7200), ("1d", 86400), (".5h", 1800), ("00:10:00", 600), ("3600", 3600)],
)
def test_durations_as_people_write_them(read, text, seconds):
    assert parse_duration(read(f"deadline: {text}\nmodels: [a]").settings.deadline) == seconds


def test_values_are_not_guessed_at_and_merges_work(read):
    night = read("models:\n- &a {name: no, model: a, seed: 010}\n- {<<: *a, name: 1.10}")
    assert [(entry.name, entry.seed) for entry in night.entries] == [("no", 10), ("1.10", 10)]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("precision: fp4", "precision: Input should be 'auto', 'fp32', 'tf32', 'fp16', 'bf16'"),
        ("budget: 10m", "budget: no such field (did you mean time_budget?)"),
        ("time_budget: soon", "time_budget: Cannot read the duration 'soon'"),
        ("tolerance: nan", "tolerance: Input should be a finite number"),
        ("trials: 0", "trials: Input should be greater than or equal to 1"),
        ("shape: 1x3x8x8", "shape: write '1x3x8x8' as NAME=SIZES"),
        ("dim: {batch: [[1]]}", "dim: give each name its sizes"),
        ("inputs: 'https://me:hunter2@host/x.npz'", "inputs: the URL holds a password"),
        ("dim: {batch: abc}", "dim: Cannot read 'batch=abc': sizes are whole numbers"),
        ("dim: batch=8..1", "dim: 'batch=8..1': the range is reversed"),
        ("shape: {image: 1x3xHxW}", "shape: Cannot read 'image=1x3xHxW'"),
        ("time_budget: 1:30", "time_budget: The duration '1:30' needs a unit"),
        ("Model: other.onnx", "model: given twice"),
    ],
)
def test_a_bad_entry_is_named_with_its_field_and_spares_the_others(read, field, message):
    night = read(f"models:\n- a.onnx\n- model: b.onnx\n  {field}\n- c.onnx")
    assert [isinstance(entry, BadEntry) for entry in night.entries] == [False, True, False]
    assert "nightly.yaml, entry 2" in night.problems[0]
    assert message in night.problems[0]
    assert "hunter2" not in str(night.entries)


def test_entries_that_would_share_versions_are_refused(read):
    night = read(
        "models:\n- {model: a/net.onnx, precision: fp16}\n- {model: net.onnx, precision: tf32}\n"
        "- b/Net.onnx"
    )
    (problem,) = night.problems
    assert "entry 3 (Net): name: entry 1 has the same" in problem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected lines of the form"),
        ("models: []", "models: List should have at least 1 item"),
        ("version: 2\nnew_thing: 1", "reads up to 1. Upgrade"),
        ("deadline: never\nmodels: [a]", "deadline: Cannot read"),
        ("defaults: {trials: many}\nmodels: [a]", "defaults: trials"),
        ("models: [a]\nmodels: [b]", "line 2 is not valid YAML: 'models' is given twice"),
        ("models:\n\t- https://me:hunter2@host/a", "line 2 is not valid YAML: it has a tab"),
        ("# é\nmodels: [a]\x00", "not a text file: line 2"),
        ("models: [a]\n---\nmodels: [b]", "has several parts"),
        ("deadline: 6\nmodels: [a]", "deadline: The duration '6' needs a unit"),
        ("bundles: $HOME/b\nmodels: [a]", r"bundles: \$HOME is not expanded"),
        ("bundles: /data/${USER}\nmodels: [a]", "is not expanded"),
        ("bundles: s3:/bucket/b\nmodels: [a]", "bundles: .* Begin it with s3://"),
        ("bundles: gs//bucket/b\nmodels: [a]", "Begin it with gs://"),
        ("models: " + "[" * 2000, "not valid YAML"),
        ("#" * 2**20 + "\nmodels: [a]", "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unusable_file_is_refused(read, text, message):
    with pytest.raises(BadInputError, match=message) as refusal:
        read(text)
    assert "hunter2" not in str(refusal.value)


def test_a_remote_file_names_models_beside_itself():
    fsspec.filesystem("memory").pipe("/team/nightly.yaml", b"models: [net.onnx]")
    assert read_night("memory://team/nightly.yaml").entries[0].model == "memory://team/net.onnx"


def test_the_repositorys_own_file_is_valid():
    night = read_night(str(Path(__file__).parents[2] / "models/nightly.yaml"))
    assert not night.problems
    assert all(
        each.model.startswith("sample:") or Path(each.model).exists() for each in night.entries
    )
