"""A task that is only `parameters`: numbers to tune in the user's own controller."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import ValidationError

from nuqups.errors import InputError, require, require_choice
from nuqups.problem.columns import RETURN, parse_columns
from nuqups.problem.schema import Parameter, Section, plain

NAME = re.compile(r"[^\W\d][\w .\-/]*")  # a first letter keeps it from being a formula in a CSV
EXAMPLE = "{kp: {start: 2, low: 0.01, high: 100, log: true}}"


class Tuning(Section):
    parameters: dict[str, Parameter]
    constraints: list[str] | None = None  # by default, those of the first trial that has any
    restarts: bool = False  # climb again from elsewhere in the bounds, each time a climb ends
    columns: dict[str, Any] = {}  # of a table of past trials  # noqa: RUF012
    dt: ClassVar[None] = None  # a trial is one number, so it has no period


def is_tuning(section: Mapping[str, Any]) -> bool:
    """Whether it is only `parameters`, with no system to model."""
    return "parameters" in section and not any(
        map(section.get, ("observations", "env", "controller"))
    )


def require_name(what: str, name: Any) -> None:
    valid = isinstance(name, str) and NAME.fullmatch(name) and name.casefold() != RETURN
    require(valid, f"{name!r} cannot name a {what}: begin with a letter, and avoid {RETURN!r}")


def parse_tuning(section: Mapping[str, Any]) -> Tuning:
    values = {key: value for key, value in plain(section).items() if value is not None}
    for key in values:
        require_choice("setting of a task with parameters", key, Tuning.model_fields)
    require(values.get("parameters"), f"task.parameters needs some, like {EXAMPLE}")
    try:
        tuning = Tuning.model_validate(values)
    except ValidationError as error:
        first = error.errors()[-1]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"task.{place}: {first['msg']}. Parameters are like {EXAMPLE}") from None
    constraints = tuning.constraints or []
    for name in tuning.parameters:
        require_name("parameter", name)
    for name in constraints:
        require_name("constraint", name)
    names = [*tuning.parameters, *constraints]
    require(len(set(names)) == len(names), f"each name must stand once, but they are {names}")
    parse_columns(tuning.columns, names, ())
    return tuning
