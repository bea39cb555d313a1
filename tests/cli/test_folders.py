import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import nuqups
from nuqups.runs.checkpoints import read_checkpoint
from nuqups.runs.journal import Journal
from scripts.experiments.kills import SCENARIOS, disturb
from tests.rigs import STAGE


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("kind", ["kill", "limit"])
def test_kills_and_a_full_disk_lose_nothing(name, kind, tmp_path):
    assert disturb(name, tmp_path, faults=3, kind=kind).total() == 3


@pytest.mark.parametrize("name", ["journal.db", "config.yaml", "format_version"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_file_is_named(car, name, kept, refused):
    data = (car / name).read_bytes().rstrip(b"\n")
    (car / name).write_bytes(data[: int(kept * len(data))])
    for command in ("resume", "eval", "plot"):
        assert name in refused(command, car)


def test_a_missing_journal_is_no_empty_run(car, refused):
    (car / "journal.db").unlink()
    assert "journal.db is missing" in refused("resume", car)


def test_truncated_views_are_rebuilt(car, cli):
    whole = (car / "metrics.jsonl").read_text()
    (car / "metrics.jsonl").write_text(whole[:50])
    cli("resume", car)
    assert (car / "metrics.jsonl").read_text() == whole


def test_a_newer_format_is_named(car):
    (car / "format_version").write_text("99\n")
    with pytest.raises(nuqups.InputError, match="format version 99"):
        nuqups.load_policy(car)


class Touching:
    def __reduce__(self):
        return open, ("touched", "w")


def test_a_checkpoint_cannot_name_code(car):
    torch.save({"told": Touching()}, state := io.BytesIO())
    Journal(car).sql("UPDATE checkpoints SET state=? WHERE number=3", state.getvalue())
    with pytest.raises(nuqups.InputError, match="checkpoint"):
        read_checkpoint(Journal(car))
    assert not Path("touched").exists()


@pytest.mark.parametrize("damage", ["substr(state, 1, 999)", "''"])
def test_a_damaged_checkpoint_is_rebuilt_from_the_episodes(damage):
    def drive(folder, count):
        for _ in range(count):
            trial = nuqups.ask(folder)
            nuqups.tell(folder, total_reward=-np.square(trial.policy.parameters - 0.3).sum())
        return nuqups.ask(folder).policy.parameters

    drive(nuqups.init("whole", task=STAGE, agent="gibo"), 3)
    Journal(shutil.copytree("whole", "damaged")).sql(f"UPDATE checkpoints SET state={damage}")
    Journal("damaged").sql("DELETE FROM trials")
    assert np.array_equal(drive("damaged", 1), drive("whole", 1))


def test_a_simulated_runs_checkpoint_is_rebuilt_too(car):
    before, metrics = read_checkpoint(Journal(car)), Journal(car).metrics()
    Journal(car).sql("UPDATE checkpoints SET state=substr(state, 1, 4000) WHERE number=3")
    assert nuqups.resume(car, quiet=True).metrics == metrics
    assert read_checkpoint(Journal(car))["recommended"] == before["recommended"]
