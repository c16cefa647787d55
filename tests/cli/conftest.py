from dataclasses import dataclass

import pytest

from gputune_flow.cli.main import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def gputune(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, from an empty folder."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Outcome(ending.value.code, *capfd.readouterr())

    return run
