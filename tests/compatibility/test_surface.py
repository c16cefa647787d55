"""What was written against a release keeps working. The surface may grow, and never shrink."""

import json

import jsonschema
import pytest

import gputune_flow
from gputune_flow.bundle.manifest import KNOWN_FEATURES
from gputune_flow.options import ModelOptions, ReleaseOptions, TuningOptions
from gputune_flow.orchestration.fleet.slots import local_slots
from gputune_flow.orchestration.flows.orders import BuildOrder, ModelResult, ShardOrder
from gputune_flow.orchestration.flows.publishing import events_of
from gputune_flow.report import Report
from tests.compatibility import surface
from tests.compatibility.released import ROOT, V1, V2, feed_for, on_x86
from tests.runtime.building import assert_same

SURFACES = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(ROOT.glob("v*/surface.json"))
}
each_surface = pytest.mark.parametrize("released", SURFACES.values(), ids=SURFACES)


def each_among(part):
    cases = [
        pytest.param(name, then, id=f"{release}-{name}")
        for release, released in SURFACES.items()
        for name, then in released[part].items()
    ]
    return pytest.mark.parametrize(("name", "then"), cases)


def assert_takes_the_same_calls(now, then):
    assert now[: len(then)] == then
    assert all(added["default"] is not None for added in now[len(then) :])


@each_among("commands")
def test_a_command_keeps_its_flags(name, then):
    now = surface.commands()[name]
    for flag, was in then.items():
        assert (now[flag]["default"], now[flag]["required"]) == (was["default"], was["required"])
        assert set(now[flag]["choices"]) >= set(was["choices"])
    assert not any(now[added]["required"] for added in now.keys() - then.keys())


@each_among("flows")
def test_a_registered_entry_point_is_still_that_flow(name, then):
    now = surface.flows([name])[name]
    assert now["name"] == then["name"]
    assert_takes_the_same_calls(now["parameters"], then["parameters"])


@each_surface
def test_a_registered_subflow_accepts_todays_orders(released):
    common = {"slot": local_slots("cpu")[0], "gpu_share": 100, "store": "a"}
    common["tuning"] = TuningOptions(trials=2)
    build = {"name": "m", "model": ModelOptions(model="m.onnx"), "summaries": [], "notes": []}
    orders = {
        "tune-shard": ShardOrder(**common, packed_tasks="", shard=[0]),
        "build-model": BuildOrder(**common, **build, out="", release=ReleaseOptions(name="m")),
    }
    for name, order in orders.items():
        jsonschema.validate(order.as_parameters(), released["order_schemas"][name])


@on_x86
@each_surface
def test_load_and_its_members(released):
    model = gputune_flow.load(V1 / "bundles/shapes.gputune")
    now = surface.python_interface(model)
    for name, then in released["python"].items():
        assert_takes_the_same_calls(now[name], then)
    arguments = [(x.name, x.type, x.shape) for x in (*model.get_inputs(), *model.get_outputs())]
    assert arguments == [
        ("x", "tensor(float)", ["batch", 64]),
        ("y", "tensor(float)", ["batch", 8]),
    ]


@on_x86
def test_dims_metadata_providers_and_pinned_arrays():
    model = gputune_flow.load((V2 / "bundles/range.gputune").read_bytes())
    about = model.get_modelmeta()
    assert (about.producer_name, about.graph_name, about.version) == ("compatibility", "pairs", 2)
    assert about.custom_metadata_map == {"labels": "a,b"}
    assert model.dims == {"batch": range(2, 9)}
    assert model.get_providers() == ["CPUExecutionProvider"]
    feed, pinned = feed_for(model, 4), model.pinned_array((4, 64), "float32")
    pinned[:] = feed["x"]
    assert_same(model.run(None, feed | {"x": pinned}), model.run(None, feed), 0)


def test_the_features_that_bundles_ask_for_stay_known():
    asked = {name for each in SURFACES.values() for name in each.get("bundle_features", ())}
    assert asked and asked <= KNOWN_FEATURES


@each_surface
def test_errors_keep_their_bases(released):
    now = surface.error_bases()
    assert all(set(now[name]) >= set(bases) for name, bases in released["errors"].items())


@each_surface
def test_reports_keep_their_fields(released):
    fields = surface.field_paths(Report.model_json_schema(mode="serialization"))
    assert set(fields) >= set(released["report"])


@each_surface
def test_events_keep_their_names_and_payload(released):
    statuses = ("promoted", "incorrect", "failed")
    outcomes = [ModelResult(name="m", status=status, regressed=True) for status in statuses]
    assert {name for each in outcomes for name in events_of(each)} == set(
        released["events"]["names"]
    )
    assert outcomes[0].model_dump().keys() >= set(released["events"]["payload"])
