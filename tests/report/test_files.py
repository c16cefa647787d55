import json
import math

import fsspec
import pytest

from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.report import Report, read_report, to_markdown, write_report
from tests.report.examples import example, shape


def test_a_report_reads_back_from_its_folder_its_file_or_a_url(tmp_path):
    report = example("modèle 模型")
    write_report(report, tmp_path)
    text = (tmp_path / "report.json").read_bytes()
    fsspec.filesystem("memory").pipe("/runs/1/report.json", text)
    (tmp_path / "saved.JSON").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    for place in (tmp_path, tmp_path / "report.json", tmp_path / "saved.JSON", "memory://runs/1/"):
        assert read_report(place) == report


def test_the_top_level_figures_are_those_of_the_worst_shape():
    shapes = [shape("a", 1, 3), shape("b", 2, 1), shape("c", 1, 2)]
    stored = json.loads(example(shapes=shapes).to_json())
    assert (stored["verdict"], stored["speedup"]) == ("slower", 0.5)
    assert (stored["tuned"]["median_ms"], stored["baseline"]["median_ms"]) == (2, 1)
    assert example(shapes=shapes[::2]).speedup == 2


@pytest.mark.parametrize("error", [math.nan, math.inf])
def test_json_stays_valid_with_errors_that_are_not_finite(error):
    wrong = shape() | {"verdict": "incorrect", "speedup": None}
    wrong["accuracy"]["outputs"][0] |= {"error": error, "correct": False, "problem": "has NaN"}
    text = example(shapes=[shape("fine"), wrong]).to_json()
    assert json.loads(text, parse_constant=pytest.fail)["verdict"] == "incorrect"
    assert "Incorrect: the output 'name' has NaN" in to_markdown(Report.from_json(text))


def test_a_file_name_that_is_not_unicode_does_not_lose_the_report(tmp_path):
    write_report(example(b"caf\xe9".decode(errors="surrogateescape")), tmp_path)
    assert read_report(tmp_path).model.name.startswith("caf")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a gputune report"),
        ("[1]", "not a gputune report"),
        ('{"format_version": "x"}', "not a gputune report"),
        ('{"format_version": 2}', "Upgrade"),
        ('{"format_version": 1}', "damaged: model"),
    ],
)
def test_other_files_are_refused(tmp_path, text, words):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(BadInputError, match=words):
        read_report(tmp_path)


def test_a_failed_write_keeps_the_old_report_and_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    write_report(example("old"), tmp_path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(GputuneError, match="No space left"):
        write_report(example("new"), tmp_path)
    assert read_report(tmp_path).model.name == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "report.json"]
