"""The shapes of a task's settings, so that a wrong one is named with an example."""

from collections.abc import Callable, Mapping
from typing import Any

from nuqups.errors import require

Check = Callable[[Any], bool]


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _list(check: Check) -> Check:
    return lambda value: isinstance(value, list | tuple) and all(map(check, value))


def _named(check: Check) -> Check:
    return lambda value: isinstance(value, Mapping) and all(map(check, value.values()))


def _vector(value: Any) -> bool:
    return _number(value) or _list(_number)(value) or _named(_number)(value)


FORMS: list[tuple[str, Check, str]] = [
    ("observations actions angles ignore", _list(_name), "a list of names, like [x, theta]"),
    ("low high", _list(_number), "a list with a number for each action, like [-1]"),
    ("target widths tolerance", _named(_number), "numbers by state, like {x: 0.5}"),
    ("velocities", _named(_name), "names by position, like {x: x_dot}"),
    ("sine_cosine", _named(_list(_name)), "pairs by angle, like {theta: [sin, cos]}"),
    ("limits", _named(_list(_number)), "pairs by state, like {x: [-1, 1]}"),
    ("start", _named(_vector), "like {mean: [0, 0], sd: 0.1} or {low: -1, high: 1}"),
    ("env_options", _named(lambda _: True), "keyword arguments, like {noise: 0.1}"),
    ("env_reward discrete", lambda value: isinstance(value, bool), "true or false"),
]


def require_forms(section: Mapping[str, Any]) -> None:
    for keys, check, form in FORMS:
        for key in keys.split():
            value = section.get(key)
            require(value is None or check(value), f"task.{key} must be {form}, not {value!r}")
