"""scripts/setup with stand-ins for Python, and the dependencies that it installs."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = """#!/bin/sh
case "$1 $2" in
  "--version ") echo Python {version} ;;
  "-m venv") mkdir -p .venv/bin; [ -e .venv/bin/python ] || ln -s "$0" .venv/bin/python ;;
  "-m pip") echo {version} >> installs ;;
esac
"""


def install(name, version):
    path = Path("bin", name).absolute()
    path.write_text(PYTHON.format(version=version))
    path.chmod(0o755)
    return path


@pytest.fixture
def setup():
    for folder in ("bin", "scripts", ".venv/bin"):
        Path(folder).mkdir(parents=True)
    for name in ("pyproject.toml", "scripts/setup", "scripts/constraints.txt"):
        shutil.copy(ROOT / name, name)
    for tool in ("bash", "cat", "cksum", "dirname", "grep", "ln", "mkdir", "rm"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    Path(".venv/bin/python").symlink_to(install("python3", "3.14.0"))

    def run(**environment):
        environment["PATH"] = str(Path("bin").absolute())
        return subprocess.run("scripts/setup", env=environment, capture_output=True, text=True)

    return run


def test_a_wrong_python_is_named_and_a_right_one_replaces_it(setup):
    refused = setup()
    assert refused.returncode == 1 and "python3 is Python 3.14.0" in refused.stderr
    first, other = install("python3.12", "3.12.1"), install("my python", "3.11.9")
    assert setup().returncode == setup().returncode == 0
    assert "nowhere is missing" in setup(PYTHON="nowhere").stderr and Path(".venv").exists()
    assert setup(PYTHON=str(other)).returncode == setup().returncode == 0
    other.unlink()
    assert setup().returncode == 0 and Path(".venv/bin/python").resolve() == first
    assert Path("installs").read_text().split() == ["3.12.1", "3.11.9", "3.12.1"]


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    own, imported = {"nuqups", "gibo", "envs"}, set()
    for path in (path for folder in own for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {name.name.partition(".")[0] for name in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    others = imported - sys.stdlib_module_names - own - {"nuqups_envs", "nuqups_configs"}
    missing = {name for name in others if not declared & set(map(str.lower, providers[name]))}
    assert missing == {"submitit"}  # of the extra `slurm`, and imported only if it is there
