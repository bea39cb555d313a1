"""Learn controllers from very few trials."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `nuqups --help` and the numerical core stay light.
_COMMANDS = "train resume evaluate init ask tell withdraw retarget export plot video"
_HOMES = {
    **dict.fromkeys(_COMMANDS.split(), "nuqups.api"),
    "load_trial": "nuqups.runs.stored",
    "load_policy": "nuqups.runs.stored",
    "InputError": "nuqups.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nuqups' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
