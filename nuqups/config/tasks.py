"""`task=` beyond the packaged names: the user's own file, a Gymnasium id or `module:Class`."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from nuqups.config.choices import packaged
from nuqups.errors import InputError, require, require_choice

OWN_CONFIGS = Path("configs")


def task_choice(text: str, folders: Sequence[Path] = ()) -> str:
    """The name under which Hydra finds this task, in its workers too."""
    if text.endswith((".yaml", ".yml")):
        require(Path(text).expanduser().is_file(), f"there is no task file {text}")
        return register(text, _read(Path(text).expanduser()))
    candidates = [folder / "task" / f"{text}.yaml" for folder in (*folders, OWN_CONFIGS)]
    own = next((path for path in candidates if path.is_file()), None)
    if text in packaged("task"):
        if own:
            print(f"nuqups: task={text} is the packaged task; yours is task={own}", file=sys.stderr)
        return text
    if own:
        return register(text, _read(own))
    if not re.search(r":|-v\d+$", text):
        names = [*packaged("task"), *(path.stem for path in OWN_CONFIGS.glob("task/*.yaml"))]
        try:
            require_choice("task", text, names)
        except InputError as error:
            others = "A task can also be FILE.yaml, a Gymnasium id with its -vN, or module:Class."
            raise InputError(f"{error} {others}") from None
    return register(text, {"env": text})


def register(label: str, content: Mapping[str, Any]) -> str:
    """`content` is a task's settings, or a whole config with them under `task`."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", label).strip("-")
    name = name if name[:1].isalpha() and name not in packaged("task") else f"own-{name}"
    node: dict[str, Any] = dict(content) if "task" in content else {"task": dict(content)}
    for key in {"episodes", "defaults", "policy"} & set(node["task"]):
        node[key] = node["task"].pop(key)
    for key in ("agent", "rule", "seed"):
        require(key not in node["task"], f"{label}: {key}= belongs on the command line")
    if isinstance(node.get("policy"), str):
        node["defaults"] = [*node.get("defaults", []), {"override /policy": node.pop("policy")}]
    ConfigStore.instance().store(name, node, group="task", package="_global_")
    return name


def _read(path: Path) -> dict[str, Any]:
    try:
        content: Any = OmegaConf.to_container(OmegaConf.load(path))  # it reads 1e-3 as a number
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    require(content and isinstance(content, dict), f"{path} must hold `name: value` settings")
    require(isinstance(content.get("task", {}), dict), f"{path}: `task` must hold settings")
    return content
