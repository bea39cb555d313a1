"""A folder from someone else may hold links. No command writes through one."""

import shutil
from pathlib import Path

import pytest

import nuqups
from nuqups.runs.journal import Journal
from scripts.experiments.forks import forked


@pytest.fixture
def plant(contents):
    """Links to files and folders elsewhere, which must be replaced and their targets unchanged."""
    outside, links, before = Path("outside").absolute(), [], {}

    def link(*paths):
        for path in map(Path, paths):
            target = outside / str(len(links))
            outside.mkdir(exist_ok=True)
            if path.exists():
                shutil.move(path, target)
            elif "." in path.name:
                target.write_text("precious")
            else:
                target.mkdir()
            path.symlink_to(target)
            links.append(path)
        before.update(contents(outside))

    yield link
    assert contents(outside) == before
    assert [path for path in links if path.is_symlink()] == []


def test_pictures_and_exports(car, cli, plant):
    plant(*(car / name for name in ("compare.png", "video.gif", "plots", "export")), "mine.svg")
    for command in ("compare", "video", "plot", "export"):
        cli(command, car)
    cli("compare", car, "--out", "mine.svg")
    assert (car / "plots/learning.png").exists() and "<svg" in Path("mine.svg").read_text()


def test_a_rig_whose_every_file_is_a_link(plant):
    rig = nuqups.init("rig", task="cartpole_v1", agent="ars")
    nuqups.ask(rig)
    nuqups.tell(rig, total_reward=1.0)
    (rig / ".lock").touch()
    read_only = ("config.yaml", "format_version", "journal.db-journal")
    plant(*(path for path in list(rig.iterdir()) if path.name not in read_only))
    nuqups.ask(rig)
    nuqups.tell(rig, total_reward=2.0)
    assert [line["return"] for line in Journal(rig).metrics()] == [1, 2]


def test_a_sweep_and_its_study(plant):
    sweep = ["train", "-m", "experiment=figure3", "episodes=1", "agent.effort=0.1", "run_dir=sweep"]
    sweep += ["study.rules.gauss.cells=20", "eval_episodes=0"]
    assert forked(sweep).code == 0
    outputs = [*Path("sweep").rglob("figure3.*"), Path("sweep/multirun.yaml")]
    for path in outputs:
        path.unlink()
    plant(*outputs)
    assert forked(sweep).code == 0 and len(outputs) == 3
