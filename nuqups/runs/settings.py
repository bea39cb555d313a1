"""The names of a run's settings, as config.yaml holds them."""

from collections.abc import Mapping
from typing import Any

Settings = dict[str, Any]
GROUPS = ("task", "agent", "policy", "rule", "model", "search")
SCHEDULE_KEYS = ("episodes", "eval_episodes", "eval_every")
MACHINE_KEYS = ("device", "threads")
RESUMABLE_KEYS = (*SCHEDULE_KEYS, *MACHINE_KEYS)
KEYS = (*RESUMABLE_KEYS, *GROUPS, "seed")
FROM_ENVIRONMENT = ("period", "spaces")  # stored beside the settings, and set by nobody


def given(section: Mapping[str, Any]) -> dict[str, Any]:
    """A null setting leaves the choice to the library."""
    return {key: value for key, value in section.items() if value is not None}
