"""The whole training loop on an emulated device. Run as a script, this file does the training."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import nuqups

QUICK = ("agent.effort=0.1", "eval_episodes=1", "episodes=1")
DOUBLE = ("task=double_pendulum", "task.horizon=10", "model=gp")
CASES = {
    "two states": ("task=mountain_car", "task.horizon=10", "rule.nodes=2500"),
    "four states": ("task=cart_pole", "task.horizon=10", "rule.nodes=100", "model=gp"),
    "wide start": ("task=cart_pole_anywhere", "task.horizon=10", "model=mechanics"),
    "moving cells": (*DOUBLE, "rule=stroud", "rule.cells=4"),
    "particles": (*DOUBLE, "agent=particles"),
}


def learn(case, folder):
    nuqups.train(*CASES[case], *QUICK, run_dir=folder, quiet=True)
    return nuqups.resume(folder, episodes=2, quiet=True).metrics


def main():
    from tests.second_device import DEVICE, calls

    here, there = torch.ones(2), torch.ones(2, device=DEVICE)
    for mistake in (lambda: here + there, lambda: here[there.long()], there.numpy):
        with pytest.raises((RuntimeError, TypeError), match=r"two devices|numpy"):
            mistake()
    results = {}
    for case in CASES:
        calls.clear()
        with patch("nuqups.runs.build.build_device", return_value=DEVICE):
            moved = learn(case, f"{case} moved")
        results[case] = {"moved": moved, "cpu": learn(case, case), "calls": dict(calls)}
    Path("results.json").write_text(json.dumps(results))


def test_training_and_resuming_never_mix_devices(tmp_path):
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    command = [sys.executable, __file__]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "two devices" not in done.stderr, done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    for case, result in results.items():
        assert result["calls"]["linalg_cholesky_ex"] > 0, case  # the model was fitted there
        for moved, cpu in zip(result["moved"], result["cpu"], strict=True):
            assert moved.keys() == cpu.keys(), case
            assert moved["predicted_return"] == pytest.approx(cpu["predicted_return"], rel=0.02), (
                case
            )
    for case in "two states", "wide start":
        assert results[case]["calls"]["sparse_csr_tensor"] > 0


if __name__ == "__main__":
    main()
