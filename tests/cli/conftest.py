import shutil

import pytest

import nuqups
from nuqups.cli.main import run


@pytest.fixture(scope="session")
def cheap():
    return [
        "task=mountain_car",
        "agent.effort=0.1",
        "rule.nodes=400",
        "model=gp",
        "eval_episodes=0",
    ]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, cheap):
    folder = tmp_path_factory.mktemp("trained") / "car"
    return nuqups.train(*cheap, episodes=3, eval_every=3, run_dir=folder, quiet=True).run_dir


@pytest.fixture
def car(trained, tmp_path):
    """A moved copy of a finished run, free to change."""
    return shutil.copytree(trained, tmp_path / "moved car")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def call(*words):
        capsys.readouterr()
        run([str(word) for word in words])
        return capsys.readouterr().out

    return call


@pytest.fixture
def refused(cli):
    """The message of a command that must fail, briefly."""

    def call(*words):
        with pytest.raises(SystemExit) as stop:
            cli(*words)
        message = stop.value.code
        assert isinstance(message, str) and len(message) < 700 and message.count("\n") < 3
        return message

    return call


@pytest.fixture
def contents():
    return lambda folder: {p: p.read_bytes() for p in folder.rglob("*") if p.is_file()}
