"""Run folders that earlier versions stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nuqups
from nuqups.runs import folder as files
from nuqups.runs.database import Database
from nuqups.runs.journal import Journal

SAMPLES = Path(__file__).parent / "samples"
STORED = sorted(f"{path.parent.name}/{path.name}" for path in SAMPLES.glob("*/*/"))


def copy(name):
    return shutil.copytree(SAMPLES / name, Path(name).resolve())


def keeps_its_actions(name, folder, episode=None):
    known = np.loadtxt(SAMPLES / f"{name}.txt")  # observations, then the action
    return nuqups.load_policy(folder, episode)(known[:, :-1]) == pytest.approx(known[:, -1:])


@pytest.mark.parametrize("name", STORED)
def test_readers_write_nothing_into_a_stored_folder(name, cli, contents):
    folder = copy(name)
    before = contents(folder)
    for path in (*before, folder):
        path.chmod(0o555)
    assert keeps_its_actions(name, folder)
    assert all(path.stat().st_size for path in nuqups.export(folder, "exported"))
    assert nuqups.plot(folder, "pictures")
    assert "agent=" in cli("compare", folder, "--out", "curves.png")
    assert contents(folder) == before
    folder.chmod(0o755)


@pytest.mark.parametrize("name", [name for name in STORED if "rig" not in name])
def test_a_stored_run_goes_on(name):
    folder = copy(name)
    done = Journal(folder).learned
    assert nuqups.resume(folder, episodes=done + 1, quiet=True).metrics[-1]["episode"] == done + 1
    assert keeps_its_actions(name, folder, done)
    assert files.format_version(folder) == files.FORMAT_VERSION
    assert "_target_" not in (folder / "config.yaml").read_text()


def test_a_stored_pid_keeps_its_actions_through_saturation_and_now_fails_safe():
    policy = nuqups.load_policy(copy("2/pid_rig"))
    temps, powers = np.loadtxt(SAMPLES / "2/pid_rig_loop.txt").T
    assert [policy([temp], 55)[0] for temp in temps] == pytest.approx(powers)
    assert powers.max() == 100 and policy([-9999], 55) == pytest.approx(powers[-1])
    assert policy([temps[-1]], 55) == pytest.approx(powers[-1], abs=2)
    assert [policy([np.nan], 55)[0] for _ in range(10)][-1] == 0 < policy.rest[0]


def test_a_sine_policy_stays_a_sine_policy_on_a_gp():
    result = nuqups.resume(copy("1/model_based"), episodes=2, quiet=True)
    config = Journal(result.run_dir).config
    assert config["policy"] == {"kind": "linear", "squash": "sine", "bias": True}
    assert config["model"] == {"kind": "gp"} and config["rule"] == {"kind": "lattice", "nodes": 400}
    assert result.policy.policy.squash == "sine"
    old, new = Journal(result.run_dir).episodes()
    assert old.rewards is None and new.rewards.sum() == pytest.approx(new.total_reward)


def test_a_rig_keeps_its_waiting_trial_and_its_withdrawn_episode():
    folder = copy("1/rig")
    [(arrays,)] = Journal(folder).sql("SELECT arrays FROM withdrawn")
    trial = nuqups.ask(folder)
    handed_out = json.loads((SAMPLES / "1/rig_trial.json").read_text())
    assert (trial.number, trial.policy.parameters.tolist()) == (3, handed_out["parameters"])
    states, actions = [np.array([1.0, 0.1])], []
    for step in range(12):
        actions.append(trial(states[-1], step))
        x, v = states[-1]
        v += 0.1 * (2 * actions[-1][0] - 4 * x - 0.4 * v)
        states.append(np.array([x + 0.1 * v, v]))
    nuqups.tell(folder, {"observations": np.array(states), "actions": np.array(actions)})
    journal, policy = Journal(folder), nuqups.load_policy(folder).policy
    assert journal.origins()[3].parameters == handed_out["parameters"]
    assert (policy.kind, policy.squash, policy.units) == ("mlp", "sine", 8)
    assert journal.sql("SELECT arrays FROM withdrawn") == [(arrays,)]
    assert keeps_its_actions("1/rig", folder, 2)


def test_undoing_a_withdrawal_gives_back_what_an_old_version_had_learned():
    folder = copy("1/rig")
    metrics, trial = Journal(folder).metrics(), nuqups.ask(folder).policy.to_dict()
    nuqups.withdraw(folder)
    nuqups.withdraw(folder)
    nuqups.withdraw(folder, undo=True)
    nuqups.withdraw(folder, undo=True)
    assert keeps_its_actions("1/rig", folder) and Journal(folder).metrics() == metrics
    assert nuqups.ask(folder).policy.to_dict() == trial


@pytest.mark.parametrize("dies_at", ["config.yaml", "format_version"])
def test_a_migration_that_is_cut_off_is_finished_later(dies_at, monkeypatch):
    folder, write = copy("1/model_based"), files.write_atomically
    wanted = Journal(folder).config

    def dying(path, content):
        if path.name == dies_at:
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_atomically", dying)
        nuqups.resume(folder)
    assert files.format_version(folder) == 1 and Journal(folder).config == wanted
    nuqups.resume(folder, quiet=True)
    assert files.format_version(folder) == 3 and Journal(folder).config == wanted


def test_a_run_whose_tests_all_broke_off_is_drawn_and_compared(car, cli):
    last = Journal(car).metrics()[-1] | {"eval_return": None, "eval_return_sd": None}
    Journal(car).sql("UPDATE metrics SET line=? WHERE number=3", json.dumps(last))
    assert "learning.png" in cli("plot", car) and "mountain" in cli("compare", car)


def test_the_users_own_target_is_not_renamed():
    folder = copy("1/black_box")
    path = folder / "config.yaml"
    path.write_text(path.read_text().replace("nuqups.agents.black_box.", "mine."))
    config = Journal(folder).config
    assert config["agent"]["_target_"].startswith("mine.") and "model" not in config


def test_a_journal_is_opened_by_its_path(tmp_path, monkeypatch):
    """A Windows share's URI names a host, which SQLite refuses."""
    monkeypatch.setattr(type(tmp_path), "as_uri", lambda path: f"file://server{path}")
    database = Database(tmp_path / "a?b#c%20.db")
    with database.connected(create=True) as connection:
        connection.execute("CREATE TABLE numbers (x)")
    assert database("SELECT COUNT(*) FROM numbers") == [(0,)] and database.path.is_file()
