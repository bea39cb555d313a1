import io
from pathlib import Path

import pytest
import torch

import nuqups
from nuqups.runs.journal import Journal
from scripts.experiments.kills import SCENARIOS, disturb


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


def test_a_checkpoint_cannot_name_code(car, refused):
    torch.save({"told": Path("not a tensor")}, state := io.BytesIO())
    Journal(car).sql("UPDATE checkpoints SET state=?", state.getvalue())
    assert "checkpoint" in refused("resume", car)
