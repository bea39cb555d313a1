"""A folder or a file runs no code and takes no time, whatever it holds."""

import sys
from pathlib import Path

import pytest
import yaml

import nuqups
from nuqups.config.text import read_yaml
from nuqups.imports import imported, trusting
from nuqups.runs.journal import Journal

ALIASES = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(14)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """Whether a module that lies on the path has been imported."""
    Path("marker.py").write_text("X = 1")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: "marker" in sys.modules
    sys.modules.pop("marker", None)


def amend(folder, group, values):
    journal = Journal(folder)
    journal.amend_config({group: journal.config[group] | values})


def test_only_listed_names_resolve_without_trust(marker):
    assert imported("part", "ours", {"ours": "pathlib:Path"}) is Path
    for name in ("marker", "marker.X", "marker:X", "pathlib:Path"):
        with pytest.raises(nuqups.InputError, match="--trust"):
            imported("part", name, {"ours": "pathlib:Path"})
    assert not marker()
    with trusting():
        assert imported("part", "marker.X") == 1


@pytest.mark.parametrize("name", ["marker", "marker.X", "marker:X"])
@pytest.mark.parametrize("key", ["prior", "kernel", "kind", "_target_"])
def test_a_model_that_a_folder_names_is_not_imported(car, marker, key, name):
    amend(car, "model", {key: name})
    with trusting(), pytest.raises(nuqups.InputError):
        nuqups.load_model(car)
    assert not marker()


@pytest.mark.parametrize(
    "task",
    [
        {"env": "marker:Thing-v0"},
        {"env": "marker:X"},
        {"env_options": {"env_id": "marker:Thing-v0"}},
        {"env_reward": False, "widths": None, "reward": "marker.X"},
    ],
)
def test_a_task_that_a_folder_names_needs_trust(car, marker, refused, task):
    amend(car, "task", task | {"controller": "marker.X"})
    assert "--trust" in refused("eval", car)
    nuqups.load_model(car)
    assert not marker()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "aliases repeat"),
        ("a: &a [*a]\n", "aliases repeat"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 20}]\n", "aliases repeat"),
        (CHAIN, "nested"),
        (f"a: {'[' * 5000}{']' * 5000}\n", "nest"),
    ],
    ids=["aliases", "itself", "text", "chain", "depth"],
)
def test_yaml_that_would_explode_is_refused(car, refused, text, message):
    Path("task.yaml").write_text(text)
    assert message in refused("init", "run", "task=task.yaml")
    (car / "config.yaml").write_text(f"{text}...\n")
    assert message in refused("export", car)


def test_modest_aliases_are_read():
    text = "a: &range [0, 1]\nb: {x: *range, y: *range}\n"
    Path("task.yaml").write_text(text)
    assert read_yaml(Path("task.yaml")) == yaml.safe_load(text)


def test_deep_settings_and_formulas_are_refused(refused):
    assert "nested" in refused("init", "run", f"task.low={'[' * 999}{']' * 999}")
    task = {"observations": ["x"], "actions": ["u"], "low": [0], "high": [1], "horizon": 5}
    with pytest.raises(nuqups.InputError, match="nested"):
        nuqups.make_task(**task, reward={"kind": "formula", "formula": "+".join("x" * 1500)})
