"""Python objects among a run's settings. config.yaml describes them, and never holds them.

They stand at the top level (`model`) or in the task (`task.reward`), and go by those names.
"""

import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from nuqups.errors import InputError, require, require_choice
from nuqups.imports import imported, trusting
from nuqups.runs.settings import GROUPS, Settings

OBJECT = "_object_"
ENVIRONMENT = ("task.env", "task.env_options")
KEYWORDS = {
    "env": "task.env",
    "env_options": "task.env_options",
    "reward": "task.reward",
    "controller": "task.controller",
}


def is_data(value: Any) -> bool:
    """Whether YAML holds it as it is."""
    if type(value) is dict:
        return all(map(is_data, [*value, *value.values()]))
    if type(value) is list:
        return all(map(is_data, value))
    return value is None or type(value) in (str, int, float, bool)


def is_missing(value: Any) -> bool:
    """Whether it is only the description of an object."""
    return isinstance(value, Mapping) and OBJECT in value


def description(value: Any) -> str:
    """What an object is, the same in every process and however it has been used."""
    if is_data(value):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {description(item)}" for key, item in value.items()) + "}"
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    if hasattr(value, "named_parameters"):  # a torch module
        parts = [description(child) for child in value.children()]
        parts += [f"{name}{list(p.shape)}" for name, p in value.named_parameters(recurse=False)]
    elif dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        shown = {f: description(getattr(value, f.name)) for f in dataclasses.fields(value)}
        own = [f for f in shown if shown[f] != description(f.default) and f.name != "space"]
        parts = [f"{field.name}={shown[field]}" for field in own]
    else:
        return type(getattr(value, "unwrapped", value)).__name__
    return f"{type(value).__name__}({', '.join(parts)})"


def storable(settings: Settings) -> Settings:
    """The settings as config.yaml holds them."""
    stored = {**settings, "task": dict(settings["task"])}
    for section, key, name in _places(stored):
        if not is_data(value := section[key]):
            address = name in ("task.env", "task.reward", "task.controller") and _address(value)
            section[key] = address or {OBJECT: description(value)}
    return stored


def changed(stored: Settings, changes: Mapping[str, Any], allowed: tuple[str, ...]) -> Settings:
    """A stored run's settings, with its objects given again and new values for `allowed`."""
    settings = {**stored, "task": dict(stored["task"])}
    places = {name: (section, key) for section, key, name in _places(settings)}
    for name, value in changes.items():
        section, key = places.get(name, ({}, name))
        if name in allowed:
            settings[name] = value
        elif not is_data(value):
            _require_same(name, section.get(key), value)
            section[key] = value
        elif value != (stored["choices"].get(name) if name in GROUPS else section.get(key)):
            require(name not in places, f"the run's {name} is fixed, and cannot change here")
            require_choice("setting", name, allowed)
    return settings


def require_objects(settings: Settings, *, but: tuple[str, ...] = ()) -> None:
    """Name every object that the run was given and has not been given again."""
    keywords = {name: keyword for keyword, name in KEYWORDS.items()}
    lacking = [
        f"{keywords.get(name, name)}= ({what})"
        for section, key, name in _places(settings)
        if name not in but and (what := _lacking(section[key]))
    ]
    if lacking:
        raise InputError(
            "this run was given Python objects, which its folder cannot hold. "
            f"Call it from Python, and pass the same again: {', '.join(lacking)}"
        )


def _lacking(value: Any) -> str | None:
    if isinstance(value, str) and value.startswith("__main__:"):  # of another script or notebook
        name = value.removeprefix("__main__:")
        return None if hasattr(sys.modules["__main__"], name.partition(".")[0]) else name
    return value[OBJECT] if is_missing(value) else None


def _places(settings: Settings) -> Iterator[tuple[dict[str, Any], str, str]]:
    yield from ((settings["task"], key, f"task.{key}") for key in settings["task"])
    yield from ((settings, key, key) for key in settings if key != "task")


def _address(code: Any) -> str | None:
    """`module:name`, for a class or function that a later command can import by itself."""
    try:
        name = f"{code.__module__}:{code.__qualname__}"
        with trusting():  # the user gave the object itself
            return name if imported("an object", name) is code else None
    except (InputError, AttributeError):
        return None


def _require_same(name: str, stored: Any, value: Any) -> None:
    if name == "task.env":  # any instance of the system will do; its sizes are checked later
        return
    if isinstance(stored, str):
        was = stored.replace(":", ".").rpartition(".")[2]
    else:
        require(is_missing(stored), f"this run was given no object as {name}, and that is fixed")
        was = stored[OBJECT]
    now = description(value)
    require(was == now, f"this run was made with {name}={was}, not {now}")
