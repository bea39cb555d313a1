"""Settings from Python's keywords. Hydra is told only which groups they choose."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from nuqups.config.compose import compose
from nuqups.config.tasks import OWN_KEYS, register, task_choice
from nuqups.errors import require, require_choice
from nuqups.problem.schema import plain
from nuqups.runs.objects import KEYWORDS, is_data
from nuqups.runs.settings import GROUPS, KEYS, Settings

BLANK_AGENT = "own:agent"  # like any user's agent, it brings no rule and no model


def dotted(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords under the names of settings, with a task's dict taken apart."""
    values = {KEYWORDS.get(key, key): plain(value) for key, value in keywords.items()}
    if isinstance(values.get("task"), dict):
        task = values.pop("task")
        values = {k if k in OWN_KEYS else f"task.{k}": v for k, v in task.items()} | values
    elif isinstance(values.get("task"), str | PathLike):
        values["task"] = task_choice(str(values["task"]))
    elif "task" in values:
        values = {"task.env": values.pop("task")} | values
    if values.get("device") is not None:
        values["device"] = str(values["device"])
    optional = (*GROUPS, *KEYWORDS.values(), "run_dir")
    return {key: value for key, value in values.items() if not (value is None and key in optional)}


def compose_keywords(overrides: Sequence[str], keywords: Mapping[str, Any]) -> Settings:
    """An override string beats a keyword of the same name."""
    task, values = _task(keywords)
    overridden = [word.partition("=")[0].lstrip("+~") for word in overrides]
    values = {key: value for key, value in values.items() if key not in overridden}
    if not task and "task" not in overridden and "task.env" in values:
        task = "custom"  # another system inherits nothing from the default task
    words = []
    for group in values.keys() & {*GROUPS, "experiment"}:
        if isinstance(values[group], str):
            words.append(f"{group}={values.pop(group)}")
            continue
        inner = [key for key in (*overridden, *values) if key.startswith(f"{group}.")]
        require(
            not inner, f"{', '.join(inner)} cannot apply: {group} is an object, so set it there"
        )
        require(not is_data(values[group]), f"{group} must be a name or an object")
        words += [f"agent={BLANK_AGENT}"] if group == "agent" else []
    settings = compose([*sorted(words), *overrides], task=task)
    if keywords.get("env") is not None and not any("env_options" in key for key in overridden):
        settings["task"].pop("env_options", None)  # they were another environment's
    if "reward" in keywords and "task.reward" in values:
        settings["task"].pop("widths", None)
    for key, value in values.items():
        _assign(settings, key, value)
    return settings


def _task(keywords: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The task's name in Hydra, and the other keywords. Those include the task's objects."""
    task = plain(keywords.get("task"))
    if isinstance(task, dict):
        data = {key: value for key, value in task.items() if is_data(value)}
        objects = {key: value for key, value in task.items() if key not in data}
        return register("python", data), dotted({**keywords, "task": objects})
    values = dotted(keywords)
    return values.pop("task", ""), values


def _assign(settings: Settings, key: str, value: Any) -> None:
    *parents, leaf = path = key.lstrip("+").split(".")
    require_choice("setting", path[0], (*KEYS, "run_dir", "study", *KEYWORDS))
    section = settings
    for parent in parents:
        section = section.setdefault(parent, {})
        require(isinstance(section, dict), f"{key}: {parent} has no settings inside it")
    if isinstance(value, dict) and isinstance(section.get(leaf), dict):
        value = section[leaf] | value  # as an override would
    section[leaf] = value
    if key in GROUPS:
        settings["choices"][key] = getattr(value, "__name__", type(value).__name__)
