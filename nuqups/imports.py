"""The one place where a name from a run folder, a task file or a setting becomes code."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nuqups.errors import InputError, require

# False by default, so that a reader of folders cannot run their code by an oversight.
_TRUSTED: ContextVar[bool] = ContextVar("trusted", default=False)


@contextmanager
def trusting(trust: bool = True) -> Iterator[None]:
    """Within it, whether the user vouches for the names that are resolved."""
    token = _TRUSTED.set(trust)
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def require_trust(label: str, name: str) -> None:
    require(
        _TRUSTED.get(),
        f"{label} would import and run {name!r}, which the folder names: "
        "if you trust it, add --trust",
    )


def imported(label: str, name: str, built_in: Mapping[str, str] | None = None) -> Any:
    """What a name stands for. Only those that `built_in` maps to an address need no trust."""
    address = (built_in or {}).get(name)
    if address is None:
        require_trust(label, name)
    try:
        return pkgutil.resolve_name(address or name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{label}: cannot import {name!r}: {error}") from error
