"""A fleet as the manual sets it up, through nights in which things go wrong."""

import re
import socket
from contextlib import ExitStack

import httpx
import numpy as np
import onnxruntime
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings
from sqlalchemy import make_url

import gputune_flow
from gputune_flow.orchestration.fleet.provisioning import deploy_parents, set_up
from gputune_flow.records.entries import Trial
from gputune_flow.records.store import open_store
from gputune_flow.release.versions import Series
from tests.orchestration.harness import Api, Command, save_slow_model, wait_for
from tests.orchestration.hosts import hosts, relayed
from tests.release.s3_server import BUCKET, s3_server

BUNDLES, MODEL = f"s3://{BUCKET}/bundles", f"s3://{BUCKET}/net.onnx"
POOLS = ("gputune-gpu", "second")
FEED = {"image": np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)}


class Site:
    """Prefect's server and the parents' worker on this host, and a worker on each of two others."""

    def __init__(self, stack, folder, postgres_url):
        self.stack, self.folder, self.trials = stack, folder, set()
        self.address, self.hosts = stack.enter_context(hosts(2))
        self.s3 = stack.enter_context(s3_server(self.address))
        database = make_url(postgres_url)
        port = stack.enter_context(relayed(self.address, (database.host, database.port or 5432)))
        database = database.set(host=self.address, port=port).render_as_string(hide_password=False)
        with socket.create_server((self.address, 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://{self.address}:{self.port}/api"
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("GPUTUNE_DATABASE_URL", database)
        patch.setenv("PREFECT_HOME", str(folder / "prefect"))
        patch.setenv("PREFECT_API_URL", self.url)
        self.start_server()
        self.api = stack.enter_context(Api(self.url))
        with temporary_settings({PREFECT_API_URL: self.url}):
            for pool in POOLS:
                set_up(pool)
            deploy_parents(None)
        parents = stack.enter_context(Command(folder, "worker", "--parents-only"))
        self.workers = [self.start_worker(number) for number in (0, 1)]
        for worker in (parents, *self.workers):
            worker.ready()

    def start_server(self):
        arguments = ("server", "start", "--host", self.address, "--port", self.port, "--no-ui")
        self.server = self.stack.enter_context(Command(self.folder, *arguments, module="prefect"))

        def answers():
            try:
                return httpx.get(f"{self.url}/health").is_success
            except httpx.TransportError:
                return False

        self.server.wait_until(answers, "the server")

    def start_worker(self, number):
        arguments = ("worker", "--target", "cpu", "--pool", POOLS[number])
        own = {"host": self.hosts[number], "GPUTUNE_HOME": self.folder / f"host{number}"}
        return self.stack.enter_context(Command(self.folder, *arguments, **own))

    def train(self, seed):
        """Returns the new model's outputs."""
        # More tasks than one night finishes, so that the next has work when its worker is killed.
        path = save_slow_model(self.folder / "net.onnx", channels=8, seed=seed, layers=20)
        self.s3.put_file(str(path), MODEL)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return session.run(None, FEED)

    def begin_night(self):
        file = self.folder / "nightly.yaml"
        options = "trials: 500, time_budget: 15s, least_speedup: 0"
        file.write_text(f"bundles: {BUNDLES}\nmodels: [{{model: '{MODEL}', {options}}}]")
        return self.api.trigger("nightly/nightly", file=str(file))

    def count_trials(self):
        """None that was ever stored may be missing."""
        with open_store() as store:
            before, self.trials = self.trials, {trial.id for trial in store.all_of(Trial)}
        assert before <= self.trials
        return len(self.trials)

    def morning(self, night, outputs):
        """The summary, and the run that it says is served. `outputs` are what that must give."""
        self.api.ended(night)
        self.count_trials()
        (artifact,) = self.api.artifacts(night)
        summary = artifact.data.replace("\\", "")
        (run,) = re.findall(r"Servers load run ([\w-]+)", summary)
        (series,) = Series.all_of(BUNDLES, "net")
        self.s3.invalidate_cache()
        served = self.s3.cat_file(series.latest_bundle)
        assert served == self.s3.cat_file(f"{series.run_location(run)}/model.gputune")
        (self.folder / f"{night.id}.gputune").write_bytes(served)
        model = gputune_flow.load(self.folder / f"{night.id}.gputune")
        np.testing.assert_allclose(model.run(None, FEED), outputs, rtol=1e-3, atol=1e-5)
        return summary, run


@pytest.mark.extended
@pytest.mark.timeout(1200)
@pytest.mark.xdist_group("fleet")
def test_no_trial_is_lost_and_each_summary_says_what_is_served(tmp_path, postgres_url):
    with ExitStack() as stack:
        site = Site(stack, tmp_path, postgres_url)
        api = site.api

        first_outputs = site.train(seed=0)
        night = site.begin_night()
        api.tuning_shards(night, 2)
        site.server.kill_all()
        site.count_trials()
        site.start_server()
        summary, first = site.morning(night, first_outputs)
        assert ": 1 promoted" in summary and "OLDER" not in summary
        runs = (api.ended(night), *api.descendants(night))
        assert [run.state.name for run in runs] == ["Completed"] * 5

        retrained_outputs = site.train(seed=1)
        assert not np.allclose(first_outputs, retrained_outputs, rtol=1e-2)
        night = site.begin_night()
        api.tuning_shards(night, 2)
        site.workers[1].kill_all()
        trials_at_death = site.count_trials()
        summary, second = site.morning(night, retrained_outputs)
        assert "the model changed" in summary and "OLDER" not in summary
        assert second != first and site.count_trials() > trials_at_death
        assert "Crashed" in {run.state.name for run in api.descendants(night, "tune-shard")}

        night = site.begin_night()
        wait_for(lambda: api.descendants(night, "build-model"), "the build")
        with Command(tmp_path, "promote", first, "--pin", "--bundles", BUNDLES) as rollback:
            assert rollback.finish() == 0
        summary, served = site.morning(night, first_outputs)
        assert served == first
        assert "older version of 1 model: net" in summary and "which is pinned" in summary
        api.completed(night)

        site.s3.rm(MODEL)
        summary, served = site.morning(site.begin_night(), first_outputs)
        assert served == first
        assert ": 1 failed" in summary and "was not found" in summary
