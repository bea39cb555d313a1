"""`task=` beyond the packaged names: the user's own file, a Gymnasium id or `module:Class`."""

import os
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from nuqups.config.choices import packaged
from nuqups.config.text import literal, read_yaml, unquote
from nuqups.errors import InputError, require, require_choice
from nuqups.problem.schema import Section, TaskSettings
from nuqups.problem.tuning import Tuning, is_tuning

OWN_CONFIGS = Path("configs")
SUFFIXES = (".yaml", ".yml")
OWN_KEYS = {"episodes", "defaults", "policy"}  # of the run, but a task may choose them


class _Length(Section):
    episodes: int


def task_choice(text: str, folders: Sequence[Path] = ()) -> str:
    """The name under which Hydra finds this task, in its workers too."""
    if text.lower().endswith(SUFFIXES):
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


def task_choices(value: str, folders: Sequence[Path] = ()) -> str:
    """For the value of `task=`: one task, whatever its file is called, or a sweep over several."""
    whole = value.strip("'\" ")
    if whole.lower().endswith(SUFFIXES) and os.path.isfile(Path(whole).expanduser()):  # noqa: PTH113
        return task_choice(whole, folders)
    if re.fullmatch(r"\w+\(.*\)", value):  # Hydra's glob(...) and the like
        return value
    texts = [text.strip("'\" ") for text in re.findall(r"""'[^']*'|"[^"]*"|[^, ][^,]*""", value)]
    names = [task_choice(text, folders) for text in texts or [""]]
    require(len(set(names)) >= len(set(texts)), f"the names of these tasks are too alike: {value}")
    return ",".join(names)


def own_part(group: str, address: str) -> str:
    """The name under which Hydra finds the user's `module:name`, as an agent, rule or model."""
    name = "own-" + re.sub(r"[^A-Za-z0-9_]+", "-", address)
    ConfigStore.instance().store(name, {"kind": literal(address)}, group=group)
    return name


def register(label: str, content: Mapping[str, Any]) -> str:
    """`content` is a task's settings, or a whole config with them under `task`."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", label).strip("-")
    if re.search(r"[^A-Za-z0-9_./\\:~-]", label):  # or θ.yaml and φ.yaml would be one task
        name += f"-{zlib.crc32(label.encode(errors='replace')):08x}"
    name = name if name[:1].isalpha() and name not in packaged("task") else f"own-{name}"
    node: dict[str, Any] = dict(content) if "task" in content else {"task": dict(content)}
    for key in OWN_KEYS & set(node["task"]):
        node[key] = node["task"].pop(key)
    for key in ("agent", "rule", "model", "seed"):
        require(key not in node["task"], f"{label}: {key}= belongs on the command line")
    if isinstance(node.get("policy"), str):
        node["defaults"] = [*node.get("defaults", []), {"override /policy": node.pop("policy")}]
    ConfigStore.instance().store(name, literal(node), group="task", package="_global_")
    return name


def _read(path: Path) -> dict[str, Any]:
    content = read_yaml(path)
    require(content and isinstance(content, dict), f"{path} must hold `name: value` settings")
    require(isinstance(content.get("task", {}), dict), f"{path}: `task` must hold settings")
    task = content.get("task", content)
    unquote(task, Tuning if is_tuning(task) else TaskSettings)
    unquote(content, _Length)
    return content
