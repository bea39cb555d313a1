"""Every experiment config, at a reduced setting."""

import json
import math
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch

import nuqups
from nuqups.cli.main import run as command
from nuqups.errors import InputError
from nuqups.plots.sweep import load_groups
from nuqups.propagation.base import Distribution
from nuqups.studies.distributions import divergence, histogram

QUICK = ("episodes=3", "agent.effort=0.2")
REDUCED = {
    "figure2": (
        "study.samples=4000",
        "study.rules.gauss.cells=400",
        "study.rules.lattice.nodes=2500",
        "study.learned_sds=[]",
    ),
    "figure3": ("study.rules.gauss.cells=50",),
    "figure4": (
        "study.grid=[2,1]",
        "study.steps=2",
        "study.guesses=8",
        "study.rules.gauss.cells=40",
        "study.rules.lattice.nodes=900",
    ),
    "accuracy": (
        "study.nodes=[200,5000]",
        "study.particles=[16]",
        "study.starts=[2]",
        "study.reference=1024",
        "study.policies=1",
    ),
    "figure5": ("search.effort=0.05", "+task.lookahead=5"),
    "figure6": ("+task.lookahead=5",),
}


def study(name, folder):
    nuqups.train(f"experiment={name}", *QUICK, *REDUCED[name], run_dir=folder, quiet=True)
    assert (folder / f"{name}.png").stat().st_size > 10_000
    return json.loads((folder / f"{name}.json").read_text())


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", sys.argv)
        monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
        command(["train", *words, "seed=0", "episodes=1", "eval_episodes=2", f"run_dir={tmp_path}"])
        return load_groups([tmp_path])

    return run


def test_no_experiment_of_the_paper_lacks_a_reduced_setting():
    names = {path.name[:-5] for path in (files("nuqups_configs") / "experiment").iterdir()}
    assert {name for name in names if name.startswith("figure")} | {"accuracy"} == set(REDUCED)


def test_the_divergence_of_two_gaussians():
    normal = torch.special.ndtri(torch.quasirandom.SobolEngine(2, True, 0).draw(2**17).double())
    box, shares = np.array([[-8.0, -8.0], [8.0, 8.0]]), torch.full((2**17,), 2.0**-17)
    p, q = (histogram(Distribution(points, shares), box) for points in (normal, 2 * normal))
    assert divergence(p, q) == pytest.approx(2 * math.log(2) - 0.75, rel=0.03)


def test_figure2(tmp_path):
    [numbers] = study("figure2", tmp_path).values()
    assert len(numbers["kl"]["gauss"]) == 31
    assert numbers["final_kl"]["gauss"] < numbers["final_kl"]["moment matching"]


def test_figure3(tmp_path):
    assert study("figure3", tmp_path) == {"gauss": {"cells": 50, "nodes": 1250}}


def test_figure4(tmp_path):
    numbers = study("figure4", tmp_path)
    assert list(numbers) == ["starting guess", "gauss", "lattice", "moment matching"]
    distances = np.array([maps["90"]["distances"] for maps in numbers.values()])
    assert distances.shape == (4, 2, 1) and (distances > 0).all()
    assert (distances[1:] != distances[0]).any()


def test_accuracy(tmp_path):
    methods = study("accuracy", tmp_path)["methods"]
    assert set(methods) == {"gauss", "stroud", "lattice", "particles", "moment matching"}
    for rule in ("gauss", "stroud", "lattice"):
        assert methods[rule][-1]["return_error"] < 0.15


def test_figure5(sweep):
    assert [(g.task, g.label) for g in sweep("experiment=figure5", *REDUCED["figure5"])] == [
        (task, f"agent={agent}")
        for task in ("cart_pole_10hz", "double_pendulum")
        for agent in ("nuqups", "pilco")
    ]


def test_figure6(sweep):
    groups = sweep("experiment=figure6", *REDUCED["figure6"])
    assert [g.label[6:] for g in groups] == ["linpvi", "nuqups", "pilco", "pvi"]
    assert all(math.isfinite(g.runs[0][0]["predicted_return"]) for g in groups)


def test_the_papers_rules_run_in_two_four_and_six_dimensions(sweep):
    words = ("task=mountain_car,cart_pole,double_pendulum", "rule=gauss,stroud", "++rule.cells=20")
    groups = sweep("-m", *words, "policy=linear", "agent.effort=0.05", "+task.lookahead=5")
    assert len(groups) == 6
    for [[line]] in (group.runs for group in groups):
        assert line["cells"] <= 20 and 0 <= line["lost_mass"] <= 1 and "sampled_return" in line


def test_the_manuals_own_rule_trains(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/paper.md").read_text(encoding="utf-8")
    (tmp_path / "my_rules.py").write_text(page.split("```python")[1].split("```")[0])
    monkeypatch.chdir(tmp_path)
    words = ("rule=custom", "rule.cell_rule=my_rules:simpson", "rule.cells=30", "episodes=1")
    [line] = nuqups.train(*words, "agent.effort=0.1", run_dir="run").metrics
    assert (line["cells"], line["nodes"]) == (30, 256 + 30 * 9)

    monkeypatch.delitem(sys.modules, "my_rules")
    mine = ("+rule@study.rules.mine=custom", "study.rules.mine.cell_rule=my_rules:simpson")
    nuqups.train("experiment=figure3", *mine, "study.rules.gauss.cells=9", *QUICK, run_dir="cells")
    assert set(json.loads(Path("cells/figure3.json").read_text())) == {"gauss", "mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("agent=pilco", "rule=gauss"), "has no quadrature rule"),
        (("agent=pvi", "rule=stroud"), "has no quadrature rule"),
        (("agent=linpvi", "rule=lattice"), "has no quadrature rule"),
        (("experiment=figure2", "task=cart_pole"), "needs 2 states"),
        (("experiment=figure2", "agent=pvi"), "needs agent="),
        (("experiment=figure4", "study.grid=[0,1]"), r"study\.grid"),
        (("experiment=accuracy", "study.nodes=[1000000000]"), "GB of memory"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        nuqups.train(*words, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
