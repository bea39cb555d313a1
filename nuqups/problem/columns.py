"""`task.columns`: under which header, and in which unit, a log holds each of the task's names."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from nuqups.errors import require, require_choice

# Columns that are no task's names.
TIME, EPISODE, RETURN, SETPOINT = ROLES = "time", "episode", "return", "setpoint"


def _spelled(factors: Mapping[str, float]) -> dict[str, float]:
    return {word: factor for words, factor in factors.items() for word in words.split()}


SECONDS = _spelled(
    {
        "s sec secs second seconds": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us μs usec micros microseconds": 1e-6,
        "ns nsec nanoseconds": 1e-9,
        "min mins minutes": 60.0,
        "h hr hours": 3600.0,
        "d day days": 86400.0,
    }
)
RADIANS = _spelled(
    {
        "rad radian radians rad/s rad/sec radians/s": 1.0,
        "mrad mrad/s": 1e-3,
        "deg degree degrees ° deg/s deg/sec degree/s degrees/s °/s dps": math.pi / 180,
        "rev turn turns revolutions rev/s rps": 2 * math.pi,
        "rpm rev/min": 2 * math.pi / 60,
    }
)
OTHERS = _spelled(
    {
        "m m/s v a n pa kg w k c °c degc": 1.0,
        "cm cm/s": 1e-2,
        "mm mm/s mv ma mn mnm": 1e-3,
        "um μm um/s μm/s": 1e-6,
        "km kn kpa kw": 1e3,
        "km/h": 1 / 3.6,
        "in inch in/s": 0.0254,
        "ft ft/s": 0.3048,
        "mbar hpa": 1e2,
        "bar": 1e5,
        "psi": 6894.757,
    }
)
UNITS = SECONDS | RADIANS | OTHERS


def unit_key(text: str) -> str:
    return text.strip(" []()").casefold().replace(" ", "").replace("_", "/")


@dataclass(frozen=True)
class Column:
    """The task's value is `cell * unit * scale + offset`, where a unit converts to SI."""

    header: str | None = None
    unit: str | None = None
    scale: float | None = None
    offset: float = 0.0
    late: int = 0  # rows by which an action is logged after the observation that it answers

    @classmethod
    def of(cls, value: Any) -> "Column":
        """Lone text is kept as a header: only a log can show that it means a unit."""
        if isinstance(value, str):
            return cls(value)
        if isinstance(value, Mapping):
            return cls(**value)
        return cls(*value) if isinstance(value, list | tuple) else cls(scale=value)


def parse_columns(
    declared: Mapping[str, Any], observations: Collection[str], actions: Collection[str]
) -> dict[str, Column]:
    """By name. `{header: name}` will do for `{name: header}`."""
    names = [*observations, *actions]
    known, columns = [*names, *ROLES], {}
    for name, value in declared.items():
        if name not in known and value in known:
            name, value = value, name
        require_choice("name in task.columns", name, known)
        column = columns[name] = Column.of(value)
        units = SECONDS if name == TIME and name not in names else UNITS
        require(
            column.unit is None or unit_key(column.unit) in units,
            f"task.columns.{name}: unknown unit {column.unit!r}. Give a factor, as "
            f"{{scale: 0.001}}, or a unit such as {'ms' if units is SECONDS else 'deg, rpm or mm'}",
        )
        require(column.scale != 0, f"task.columns.{name}: a scale cannot be 0")
        require(name in actions or not column.late, f"task.columns.{name}: only an action is late")
    return columns
