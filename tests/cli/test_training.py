import json
import subprocess
import sys
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import nuqups
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.runs.journal import Journal


def events(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "images": 0}).Reload()


def test_metrics_have_a_line_for_each_episode(trained):
    lines = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    assert [(m["episode"], m["env_steps"]) for m in lines] == [(1, 30), (2, 60), (3, 90)]
    assert {"return", "predicted_return", "nodes", "lost_mass"} <= lines[-1].keys()
    assert 0 < lines[0]["cpu_seconds"] < lines[1]["cpu_seconds"] < lines[2]["cpu_seconds"]


def test_tensorboard_has_scalars_settings_and_the_forecast(trained):
    board, lines = events(trained), Journal(trained).metrics()
    assert [e.value for e in board.Scalars("return")] == pytest.approx([m["return"] for m in lines])
    content = board.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["rule.nodes"].number_value == 400
    image = board.Images("predicted_against_real")[-1]
    assert image.step == 3 and image.encoded_image_string.startswith(b"\x89PNG")


def test_cut_off_twice_it_ends_as_the_unbroken_run(trained, cheap, cli, monkeypatch, capsys):
    learn, update, calls = ModelBasedAgent.learn, Journal.add_update, []

    def stop_at(number, function):
        def stopping(*arguments, **options):
            calls.append(function)
            if calls.count(function) == number:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return stopping

    monkeypatch.setattr(ModelBasedAgent, "learn", stop_at(2, learn))
    monkeypatch.setattr(Journal, "add_update", stop_at(3, update))
    for words in ["train", *cheap, "episodes=3", "run_dir=cut"], ["resume", "cut"]:
        with pytest.raises(SystemExit) as stop:
            cli(*words)
        assert stop.value.code == 130 and "nuqups resume cut" in capsys.readouterr().err
        assert Journal("cut").recorded == Journal("cut").learned + 1
    cli("resume", "cut")
    for episode in (1, 2, 3):
        cut, whole = (nuqups.load_policy(folder, episode) for folder in ("cut", trained))
        assert np.array_equal(cut.parameters, whole.parameters)
    assert [e.step for e in events("cut").Scalars("return")] == [1, 2, 3]


def test_a_longer_budget_equals_a_long_run(cli):
    quick = ["task=lqr", "task.horizon=5", "agent=ars", "eval_episodes=1"]
    long = nuqups.train(*quick, episodes=30, run_dir="long", quiet=True)
    nuqups.train(*quick, episodes=7, run_dir="short", quiet=True)
    assert "Learned from 30 episodes" in cli("resume", "short", "episodes=30")
    assert np.array_equal(nuqups.load_policy("short").parameters, long.policy.parameters)
    assert long.policy.parameters[:9].any()
    assert "Already learned" in cli("resume", "short")


def test_train_never_overwrites(car, refused, contents, tmp_path):
    before = contents(car)
    assert "already holds a run" in refused("train", f"run_dir={car}")
    assert "already holds a run" in refused("init", car, "task=mountain_car")
    assert "already has 3" in refused("resume", car, "episodes=2")
    assert "seed" in refused("resume", car, "seed=4")
    assert contents(car) == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.yaml").write_text("mine")
    assert "not empty" in refused("train", "run_dir=mine")
    assert "is a file" in refused("train", "run_dir=mine/config.yaml")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("task=montain_car", "Did you mean 'mountain_car'"),
        ("agent=nuqup", "Did you mean 'nuqups'"),
        ("rule=latice", "Did you mean 'lattice'"),
        ("episods=3", "Did you mean 'episodes'"),
        ("+colour=red", "colour"),
        ("agent.efort=1", "agent.efort"),
        ("task.target.positon=1", "Did you mean 'position'"),
        ("episodes=0", "episodes must be"),
        ("episodes=2.5", "episodes must be"),
        ("seed=-1", "seed must be"),
        ("seed=1,2", "multirun"),
        ("policy.squash=tan", "Did you mean 'tanh'"),
        ("task.widths.position=0", "widths.position"),
        ("task.start=3", "task.start must be"),
        ("task=Pendulum-v1 task.target=[0,1]", "task.target must be"),
        ("agent=particles rule=lattice", "no quadrature rule"),
        ("device=gpu", "unknown device"),
        ("device=cuda:63", "CUDA"),
        ("rule.nodes=100000000000", "memory"),
        ("task=Nowhere-v0", "Nowhere"),
        ("task=absent.yaml", "absent.yaml"),
        ("task=absent:Env", "absent"),
        ("task.widths=null task.reward=math:sin", "math:sin"),
    ],
)
def test_bad_settings_get_a_short_error_and_leave_nothing(words, cause, refused):
    assert cause in refused("train", *words.split(), "run_dir=run")
    assert not Path("run").exists()


def test_a_run_folder_may_have_any_name(cli):
    name = "läufe/gain=2, it's (new)"
    cli("train", "task=lqr", "agent=ars", "episodes=1", "eval_episodes=0", f"run_dir={name}")
    assert Journal(name).learned == 1


def test_python_calls_leave_the_process_as_it_was():
    def state():
        return torch.get_num_threads(), list(sys.path), torch.random.get_rng_state().tolist()

    before = state()
    with hydra.initialize(version_base="1.3"):  # the caller's own Hydra application
        result = nuqups.train(task="lqr", agent="ars", episodes=np.int64(2), threads=2, quiet=True)
        assert hydra.compose(overrides=["+own=1"]).own == 1
    assert state() == before
    assert result.run_dir.parent == Path("runs") and len(result.metrics) == 2
    first, second = (nuqups.evaluate(result.run_dir, eval_episodes=2) for _ in range(2))
    assert first == second != nuqups.evaluate(result.run_dir, eval_episodes=2, seed=5)


def test_help_and_a_waiting_ask_load_no_heavy_library():
    nuqups.init("rig", task="lqr", agent="ars")
    code = """if True:
        import sys, contextlib
        from nuqups.cli.main import run
        with contextlib.suppress(SystemExit):
            run(["--help"])
        run(["ask", "rig"])
        assert not {"torch", "hydra", "gymnasium"} & set(sys.modules)"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    assert b"retarget" in printed and b"0001" in printed
