"""The error that the command line shows as one line, and checks that raise it."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any


class InputError(ValueError):
    """Something that the user gave cannot be used; the message names the cause.

    Example:
        >>> try:
        ...     nuqups.tell("runs/rig", "trial.csv")
        ... except nuqups.InputError as error:
        ...     print("Nothing was stored:", error)
    """


class Unsuited(InputError):
    """The system is not for this agent, so to resume would fail again."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_count(name: str, value: Any, least: int = 1) -> None:
    whole = isinstance(value, int) and not isinstance(value, bool)
    require(whole and value >= least, f"{name} must be a whole number >= {least}, not {value!r}")


def require_choice(what: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        close = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"unknown {what} {value!r}; choose from {', '.join(choices)}.{hint}")


def with_defaults(command: str, given: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    for key in given:
        require_choice(f"setting for {command}", key, defaults)
    return {**defaults, **given}
