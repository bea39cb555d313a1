"""The package as users get it. Its dependencies come from here, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from scripts.experiments.pages import BLOCK, follow

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("nuqups", "gibo", "envs", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_it_trains_beside_the_users_own_envs_and_configs(way, source, tmp_path):
    home, work = tmp_path / "venv", tmp_path / "work"
    venv.create(home)
    packages = next(home.glob("lib/*/site-packages"))
    # A path in a .pth file adds our dependencies, but not the editable install among them.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    if way == "wheel":
        call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the source"]:
            call(*git, *words)
        package = f"git+{source.as_uri()}"
    call(home / "bin/python", *PIP[1:], "install", *OFFLINE, "--ignore-installed", package)
    shutil.rmtree(source)
    assert not {"envs", "configs", "tests"} & {path.name for path in packages.iterdir()}

    tutorial = BLOCK.findall((ROOT / "docs/tutorial-simulator.md").read_text(encoding="utf-8"))
    files = {title: text for _, title, text in tutorial}
    own = {"envs/robot.py": files["envs/robot.py"], "configs/task/joint.yaml": files["joint.yaml"]}
    own |= {"envs/__init__.py": "", "configs/__init__.py": "", "configs/config.yaml": "other: 1"}
    for name, text in own.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text, encoding="utf-8")
    options = {"cwd": work, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    task = "task=joint" if way == "wheel" else "task=mountain_car"
    cheap = ["episodes=1", "agent.effort=0.1", "rule.nodes=400"]
    assert "Learned from 1" in call(home / "bin/nuqups", "train", task, *cheap, **options)
    where = "import nuqups, nuqups_configs; print(nuqups.__file__, nuqups_configs.__file__)"
    assert call(home / "bin/python", "-c", where, **options).count(str(packages)) == 2


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("simulator", '"eval_success": 1.0'),
        ("rig", "The pendulum stands"),
        ("setpoints", " cm, and was "),
        ("gains", "The tuned loop"),
    ],
)
def test_the_tutorials_work_as_written(page, result, tmp_path):
    assert result in follow(ROOT / f"docs/tutorial-{page}.md", tmp_path)
