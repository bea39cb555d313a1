"""What there is to choose from, known without Hydra."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from nuqups.errors import require_choice

Settings = dict[str, Any]
GROUPS = ("task", "agent", "policy", "rule")
SCHEDULE_KEYS = ("episodes", "eval_episodes", "eval_every")
RESUMABLE_KEYS = (*SCHEDULE_KEYS, "device", "threads")
KEYS = (*RESUMABLE_KEYS, *GROUPS, "seed")


def packaged(group: str) -> list[str]:
    folder = files("nuqups_configs") / group
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def with_defaults(command: str, given: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    for key in given:
        require_choice(f"setting for {command}", key, defaults)
    return {**defaults, **given}
