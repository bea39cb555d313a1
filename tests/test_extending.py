import re
from pathlib import Path

import numpy as np
import pytest
import torch

import nuqups

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"


@pytest.mark.filterwarnings("ignore::botorch.exceptions.InputDataWarning")
def test_the_examples_run_and_each_part_takes_effect(tmp_path, monkeypatch):
    train, runs = nuqups.train, []

    def quickly(**settings):
        quick = {"search": nuqups.Search(0.1), "rule": nuqups.Particles(16), "eval_episodes": 0}
        quick = {"eval_episodes": 0} if "agent" in settings else quick
        runs.append(train(**quick | settings | {"episodes": 1, "quiet": True}))
        return runs[-1]

    monkeypatch.setattr(nuqups, "train", quickly)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    own = runs.pop().metrics[0]
    assert own["best_return"] == own["return"]
    assert len(runs) == 8 and all(run.metrics[0]["predicted_return"] > 0 for run in runs)
    assert names["model"].dynamics.prior.parameters["mass"] != 1.5
    drive = names["network"](torch.tensor([-0.5, 0.0])).item()
    assert runs[2].policy([-0.5, 0.0]) == pytest.approx(4 * np.tanh(drive), abs=1e-4)
    sampled = nuqups.Particles(512).objective(names["loop"], names["parameters"], 0)
    assert names["value"].item() == pytest.approx(sampled(names["parameters"]).item(), rel=0.02)
    assert names["gradient"][0] < 0  # a stronger gain reaches the target sooner
