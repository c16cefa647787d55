import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import update

from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.records import database, schema
from gputune_flow.records.entries import ModelChoice, Trial
from gputune_flow.records.store import Store, StoreError, open_store
from tests.records.samples import DEVICE, WORKLOAD, one_of_each, trial


def test_every_kind_of_record_comes_back_unchanged(database_url):
    records = one_of_each()
    with open_store() as store:
        assert store.add(records) == 2
    with open_store() as store:
        assert list(store.everything()) == records
        assert store.add(records) == 0
        assert store.workloads([WORKLOAD.key, "unknown"]) == {WORKLOAD.key: WORKLOAD}


def test_a_slice_of_a_card_has_records_of_its_own(database_url):
    share = replace(DEVICE, units=16)
    whole, sliced = trial(1, created=1.0), trial(2, created=2.0, device=share.key)
    with open_store() as store:
        store.add([DEVICE, share, whole, sliced])
        found = store.of_tasks(Trial, [WORKLOAD.key, "other"], DEVICE.key)
        assert found == {WORKLOAD.key: [whole], "other": []}
        assert store.latest_trials("cuda", 1) == [sliced]
        assert store.latest_trials("cpu", 10) == []


def test_the_latest_model_choice_holds(database_url):
    old, new = (ModelChoice(model="m", device="d", configs={}, created=at) for at in (1, 2))
    with open_store() as store:
        store.add([new, old])
        assert store.model_choice("m", "d") == new
        assert store.model_choice("m", "another") is None


def test_only_the_named_entries_are_forgotten(database_url):
    records = one_of_each()
    with open_store() as store:
        store.add(records)
        store.forget(records[3:5])
        assert list(store.everything()) == [*records[:3], records[5]]


def test_a_write_that_fails_half_way_adds_nothing(database_url):
    def interrupted():
        yield from map(trial, range(1, 700))
        raise KeyboardInterrupt

    with open_store() as store:
        with pytest.raises(KeyboardInterrupt):
            store.add(interrupted())
        assert store.count_trials() == 0


def test_racing_openers_make_one_store_and_lose_no_write(database_url, tmp_path):
    def write(_):
        with open_store() as store:
            for size in range(1, 21):
                store.add([DEVICE, trial(size)])
            return store.identity

    with ThreadPoolExecutor(6) as threads:
        identities = set(threads.map(write, range(6)))
    with open_store() as store, Store(f"sqlite:///{tmp_path}/other.db") as other:
        assert store.count_trials() == 120
        assert identities == {store.identity} != {other.identity}


def test_a_newer_store_is_refused(database_url):
    open_store().close()
    engine = database.connect(database.parse_url(database_url))
    with engine.begin() as connection:
        about = schema.ABOUT
        connection.execute(update(about).where(about.c.key == "version").values(value="2"))
    engine.dispose()
    with pytest.raises(BadInputError, match=r"newer version.*Upgrade"):
        open_store()


def test_a_file_that_is_no_store_is_named_and_left_alone(empty_home):
    empty_home.mkdir()
    (empty_home / "records.db").write_text("my notes " * 100)
    with pytest.raises(StoreError, match=r"records\.db.*Move that file"):
        open_store()
    assert (empty_home / "records.db").read_text() == "my notes " * 100


def test_the_home_may_have_any_name(tmp_path, monkeypatch):
    home = tmp_path / "what? 100%41 #é"
    monkeypatch.setenv("GPUTUNE_HOME", str(home))
    open_store().close()
    assert (home / "records.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://alice:hunter2@127.0.0.1:{port}/records",
        "postgres://127.0.0.1:{port}/records?user=alice&password=hunter2",
        "postgresql://alice:x@hunter2@127.0.0.1:{port}/records",
        "postgresql://alice:hunter2/records",
        "mysql://alice:hunter2@127.0.0.1:{port}/records",
        "alice:hunter2",
    ],
)
def test_errors_hold_no_credentials(url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(GputuneError, match="GPUTUNE_DATABASE_URL") as raised:
            Store(url.format(port=deaf.getsockname()[1]))
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None
