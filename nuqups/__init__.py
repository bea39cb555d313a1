"""Learn controllers from very few trials."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `nuqups --help` and the numerical core stay light.
_HOMES = {
    "train": "nuqups.api",
    "resume": "nuqups.api",
    "evaluate": "nuqups.api",
    "load_policy": "nuqups.runs.stored",
    "InputError": "nuqups.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nuqups' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
