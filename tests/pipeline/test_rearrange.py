import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from gputune_flow import load
from gputune_flow.graph.rearrangements import repeated_pixels
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline import rearrange
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.refine import refine
from gputune_flow.plan.duel import DuelResult
from gputune_flow.plan.whole_model_pass import PassResult
from gputune_flow.report import to_markdown
from gputune_flow.search import results
from tests.graph.builder import Builder, assert_close
from tests.pipeline.test_refine import OPTIONS, SPEC, empty_store, outputs_of, record  # noqa: F401
from tests.runtime.building import extract_from

NAME = "convs without repeated pixels"


def decoder(path, channels=8, side=4, seed=0):
    g = Builder(seed=seed)
    x = g.Resize(g.input(1, channels, side, side), None, np.array([1, 1, 4, 4], np.float32))
    y = g.Relu(g.conv(x, channels))
    return extract_from(g.save(path, y), benchmark=False), g.feeds, [y.array]


def record_both(extracted, gain, **rearranged_result):
    """As if the tasks alone had shown this gain."""
    plain, other = (extracted.rearranged(frozenset(x)).tasks for x in ((), [NAME]))
    for task in plain:
        record(task, seconds=gain / len(plain))
    for task in other:
        record(task, **(rearranged_result or {"seconds": 1 / len(other)}))


def decision(refined):
    (found,) = refined.rearrangements
    assert refined.extracted.mix.rearrangements == ({NAME} if found.is_taken else set())
    return found.is_taken, found.basis


@pytest.mark.parametrize("wins", [True, False])
def test_a_close_call_is_timed_once_and_holds_for_a_retrained_model(tmp_path, monkeypatch, wins):
    monkeypatch.setattr(rearrange, "duel", lambda one, other, _: DuelResult(one(), other(), wins))
    extracted, feed, truths = decoder(tmp_path / "m.onnx")
    record_both(extracted, 1.0)
    assert decision(refine(extracted, SPEC, OPTIONS, 0)) == (False, "records")

    refined = refine(extracted, SPEC, OPTIONS, 600)
    assert decision(refined) == (wins, "timed")
    assert_close(outputs_of(refined, feed), truths, 1e-5)

    monkeypatch.setattr(rearrange, "duel", lambda *_: None)
    retrained, *_ = decoder(tmp_path / "new.onnx", seed=1)
    for options in (OPTIONS, None):
        assert refine(retrained, SPEC, options, 60).rearrangements == refined.rearrangements
    assert decision(refine(retrained, SPEC, TuningOptions(retune=True), 60)) == (False, "records")


def test_each_form_gets_a_quarter_of_the_time_and_the_winner_keeps_what_it_found(
    tmp_path, monkeypatch
):
    def short_pass(model, start, resumed, rankings, deadline):
        seconds.append(deadline - time.monotonic())
        return PassResult(dict(start), 7, 2e-3, len(seconds) * 5e-4)

    seconds = []
    monkeypatch.setattr("gputune_flow.plan.live_model.overlap_values", lambda device: (0,))
    monkeypatch.setattr("gputune_flow.pipeline.live_models.whole_model_pass", short_pass)
    monkeypatch.setattr(rearrange, "duel", lambda *_: DuelResult(2, 1, challenger_wins=True))
    extracted, *_ = decoder(tmp_path / "m.onnx")
    record_both(extracted, 1.0)  # one config for each task, so no further pass follows
    refined = refine(extracted, SPEC, OPTIONS, 4000)
    assert seconds == pytest.approx([1000, 1000], rel=0.1)
    assert (refined.new_trials, refined.before_ms, refined.after_ms) == (14, 2.0, 1.0)


@pytest.mark.parametrize(
    ("gain", "result", "is_taken"),
    [(1.2, {}, True), (0.9, {}, False), (2, {"status": "fault"}, False)],
)
def test_the_records_decide_a_clear_case(tmp_path, gain, result, is_taken):
    extracted, *_ = decoder(tmp_path / "m.onnx")
    record_both(extracted, gain, **result)
    refined = refine(extracted, SPEC, OPTIONS, 60)
    assert decision(refined) == (is_taken, "records")
    assert not refined.extracted.programs[0].fallback_nodes


@pytest.mark.parametrize(("channels", "side", "is_taken"), [(128, 48, True), (8, 4, False)])
def test_only_a_likely_gain_is_tuned_or_taken_with_no_records(tmp_path, channels, side, is_taken):
    extracted, *_ = decoder(tmp_path / "m.onnx", channels, side)
    assert decision(refine(extracted, SPEC, None, 0)) == (is_taken, "sizes")
    tuned = {task.workload for task in extracted.tasks}
    assert tuned >= set(extracted.programs[0].workloads)
    assert (tuned >= set(extracted.rearranged(frozenset({NAME})).programs[0].workloads)) == is_taken


def test_a_search_times_a_likely_gain_whose_tasks_have_no_records(tmp_path, monkeypatch):
    monkeypatch.setattr(rearrange, "duel", lambda *_: DuelResult(1, 2, challenger_wins=False))
    extracted, *_ = decoder(tmp_path / "m.onnx", 32, 16)
    assert decision(refine(extracted, SPEC, None, 0)) == (True, "sizes")
    assert decision(refine(extracted, SPEC, OPTIONS, 60)) == (False, "timed")


def test_each_refine_trains_once_and_reads_and_picks_once_for_a_task(tmp_path, monkeypatch):
    spies = {
        "fit": Mock(),
        "_predicted_best": Mock(return_value=None),
        "load_histories": Mock(wraps=results.load_histories),
    }
    for name, spy in spies.items():
        monkeypatch.setattr(results, name, spy)
    monkeypatch.setattr(rearrange, "duel", lambda *_: DuelResult(1, 2, challenger_wins=False))
    extracted, *_ = decoder(tmp_path / "m.onnx", 32, 16)
    for runs in (1, 2):
        assert decision(refine(extracted, SPEC, TuningOptions(retune=True), 60)) == (False, "timed")
        read = [x for call in spies["load_histories"].call_args_list for x in call.args[1]]
        assert spies["fit"].call_count == runs
        assert spies["_predicted_best"].call_count == len(read) == runs * len(extracted.tasks)


def test_tuning_both_forms_does_not_count_the_weights_twice(tmp_path):
    extracted, *_ = decoder(tmp_path / "m.onnx", 128, 48)
    forms = (extracted.rearranged(frozenset()), extracted, extracted.rearranged(frozenset({NAME})))
    plain, both, rearranged = (sum(task.weight_bytes for task in x.tasks) for x in forms)
    assert both == pytest.approx((plain + rearranged) / 2, abs=4)


def test_quantised_layers_stay_as_they_are(tmp_path):
    extracted, *_ = decoder(tmp_path / "m.onnx")
    assert extracted.offers == {NAME}
    assert not replace(extracted, mix=replace(extracted.mix, other_layers="int8")).offers


@pytest.mark.parametrize("is_right", [True, False])
def test_the_report_tells_and_a_wrong_result_is_built_as_written(tmp_path, monkeypatch, is_right):
    right = repeated_pixels._transposed
    if not is_right:
        monkeypatch.setattr(repeated_pixels, "_transposed", lambda *given: right(*given) * 1.5)
    extracted, feed, truths = decoder(tmp_path / "m.onnx")
    record_both(extracted, 2)
    report = run_build(extracted, SPEC, None, [], tmp_path / "out")
    assert not report.fallback_nodes
    assert (NAME in to_markdown(report)) == is_right
    assert any("built as written" in note for note in report.notes) != is_right
    assert_close(load(report.bundle).run(None, feed), truths, 1e-5)
