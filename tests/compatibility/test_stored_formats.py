"""What users stored with a release opens whole, and can be used."""

import gzip
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from sqlalchemy import create_engine, make_url

import gputune_flow
from gputune_flow.bundle.manifest import Manifest
from gputune_flow.errors import BadInputError
from gputune_flow.records.store import open_store
from gputune_flow.release.nightly_file import read_night
from gputune_flow.report import read_report
from tests.compatibility.released import (
    V1,
    V2,
    assert_computes_its_source,
    built,
    each_released,
    each_runnable_bundle,
    feed_for,
    on_x86,
    source_of,
)
from tests.evaluation.short_timing import shorten_timing
from tests.export.cases import open_export
from tests.runtime.building import assert_same, read_manifest


def assert_holds(now, then):
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


@each_released("bundle", "bundles/*.gputune")
def test_a_bundle_keeps_every_value(bundle):
    stored = json.loads(zipfile.Path(bundle, "manifest.json").read_bytes())
    del stored["format_version"]
    manifest = read_manifest(bundle)
    assert_holds(json.loads(TypeAdapter(Manifest).dump_json(manifest)), stored)
    known = built(bundle)
    assert manifest.dims == ({"batch": known.batches} if known.names_its_batch else {})


@each_runnable_bundle
def test_a_bundle_runs_verifies_and_is_timed(gputune, monkeypatch, bundle):
    model = gputune_flow.load(bundle)
    assert_computes_its_source(model, bundle)
    assert model.other_shape_runs == len(built(bundle).other_batches)
    for batch in built(bundle).refused_batches:
        with pytest.raises(BadInputError, match="This bundle takes"):
            model.run(None, feed_for(model, batch))
    assert gputune("verify", bundle).code == 0

    shorten_timing(monkeypatch)
    report = json.loads(gputune("bench", bundle, "--model", source_of(bundle), "--json").out)
    assert all(shape["accuracy"]["correct"] and shape["speedup"] for shape in report["shapes"])


@each_runnable_bundle
def test_a_bundle_is_exported(gputune, bundle):
    assert gputune("export", bundle, "--to", "export").code == 0
    providers = gputune_flow.load(bundle).get_providers()
    assert_computes_its_source(open_export(Path("export").absolute(), providers), bundle)


@on_x86
def test_a_bundle_still_checks_its_indices():
    model = gputune_flow.load(V2 / "bundles/range.gputune")
    feed = feed_for(model, 2)
    with pytest.raises(BadInputError, match="out of range"):
        model.run(None, feed | {"ids": feed["ids"] + 4})


@each_released("path", "reports/*.json")
def test_a_report_keeps_every_value_and_can_be_compared(gputune, path):
    stored = json.loads(path.read_text())
    del stored["format_version"]
    assert_holds(json.loads(read_report(path).to_json()), stored)
    comparison = json.loads(gputune("compare", path, path, "--json").out)
    assert len(comparison["shapes"]) == len(stored["shapes"])


def records_in(export):
    with gzip.open(export, "rt") as file:
        return [line for line in file.read().splitlines()[1:] if "end" not in json.loads(line)]


def trials_in(export):
    return [each["trial"] for each in map(json.loads, records_in(export)) if "trial" in each]


def assert_store_holds_the_records(gputune, release):
    export = release / "records.jsonl.gz"
    assert gputune("records", "export", "again.jsonl.gz").code == 0
    assert set(records_in(export)) <= set(records_in("again.jsonl.gz"))
    keys = {trial["workload"] for trial in trials_in(export)}
    with open_store() as store:
        assert store.workloads(keys).keys() == keys
    assert "Added 0 new" in gputune("records", "import", export).out


@each_released("export", "records.jsonl.gz")
def test_an_export_is_imported(gputune, database_url, export):
    assert f"Added {len(trials_in(export))} new" in gputune("records", "import", export).out
    assert_store_holds_the_records(gputune, export.parent)


@each_released("store", "records.db")
def test_a_sqlite_store_takes_every_release_and_serves_a_build(
    gputune, empty_home, monkeypatch, store
):
    empty_home.mkdir()
    shutil.copy(store, empty_home)
    assert_store_holds_the_records(gputune, store.parent)
    for export in store.parents[1].glob("v*/records.jsonl.gz"):
        assert gputune("records", "import", export).code == 0
        assert_store_holds_the_records(gputune, export.parent)
    shorten_timing(monkeypatch)
    assert gputune("build", V1 / "layers.onnx", "--target", "cpu", "--dim", "batch=8").code == 0


@each_released("dump", "records.postgresql.sql")
def test_a_postgresql_store_opens(gputune, postgres_url, monkeypatch, dump):
    engine = create_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"))
    with engine.begin() as connection:
        connection.connection.cursor().execute(dump.read_text().replace("public.", ""))
    engine.dispose()
    monkeypatch.setenv("GPUTUNE_DATABASE_URL", postgres_url)
    assert_store_holds_the_records(gputune, dump.parent)


NIGHTS = {
    V1: (
        {"deadline": "1h30m", "bundles": f"{V1}/releases", "keep_runs": 3, "models_at_once": 1},
        [
            {"name": "segment", "model": f"{V1}/segment.onnx", "target": "cpu", "least_speedup": 0},
            {"precision": "fp32", "dim": ("batch=1,8",), "any_shape": True, "tolerance": 1e-3}
            | {"inputs": (f"{V1}/samples.npz",), "time_budget": "90s", "trials": 2, "seed": 3}
            | {"keep_searching": False, "gpu_share": 100, "pool_tags": ("h100",)},
            {"name": "one-shape", "shape": ("x=4x64",), "keep_searching": True}
            | {"benchmark": True, "export": "none"},
        ],
    ),
    V2: (
        {"deadline": "6h", "bundles": "", "keep_runs": 14, "models_at_once": 2},
        [
            {"dim": ("batch=3..8",), "traffic": f"{V2}/traffic.csv", "benchmark": False}
            | {"least_speedup": 0, "export": "triton"},
            {"dim": ("batch=1,8", "seq=1..512", "past=0:767", "total=past+seq")}
            | {"precision": "bf16", "export": "onnx"},
            {"shape": ("image=1x3x64..512x64..512", "image=2x3x8x8"), "export": "none"},
            *(
                {"name": "layer", "precision": precision, "inputs": (f"{V2}/samples.npz",)}
                for precision in ("int8", "int4", "fp8", "fastest")
            ),
        ],
    ),
}


@each_released("path", "nightly.yaml")
def test_a_nightly_file_means_what_it_meant(path):
    night, (settings, entries) = read_night(str(path)), NIGHTS[path.parent]
    assert night.problems == []
    assert_holds(night.settings.model_dump(), settings)
    assert_holds([entry.model_dump() for entry in night.entries], entries)


def assert_is_served(gputune, series, run):
    for name, copy in {
        "model.gputune": "latest.gputune",
        "export.zip": "latest.export.zip",
    }.items():
        kept, served = series / "runs" / run / name, series / copy
        assert served.read_bytes() == kept.read_bytes() if kept.exists() else not served.exists()
    assert gputune("verify", series / "latest.gputune").code == 0


@on_x86
@each_released("stored", "releases")
def test_releases_keep_their_pin_and_promote(gputune, tmp_path, stored):
    releases = shutil.copytree(stored, tmp_path / "releases")
    (series,) = releases.glob("*/*")
    before = json.loads((series / "latest.json").read_text())
    pinned, newer = sorted(run.name for run in (series / "runs").iterdir())
    assert_is_served(gputune, series, pinned)
    assert gputune("compare", series / "runs" / pinned, series / "runs" / newer).code == 0

    promoted = gputune("promote", newer, "--bundles", releases)
    assert (promoted.code, f"The previous one is {pinned}" in promoted.out) == (0, True)
    latest = json.loads((series / "latest.json").read_text())
    assert (latest["current"], latest["pinned"]) == (newer, [pinned])
    assert latest["pruned"] == before.get("pruned", [])
    assert latest["decision"] == before.get("decision", 0) + 1
    assert_is_served(gputune, series, newer)

    assert gputune("promote", series / "runs" / pinned).code == 0
    assert_is_served(gputune, series, pinned)


@on_x86
@each_released("archive", "releases/*/*/runs/*/export.zip")
def test_a_kept_export_computes_what_its_bundle_does(tmp_path, archive):
    shutil.unpack_archive(archive, tmp_path)
    model = gputune_flow.load(archive.parent)
    feed = feed_for(model, *model.dims["batch"])
    assert_same(open_export(tmp_path).run(None, feed), model.run(None, feed))
