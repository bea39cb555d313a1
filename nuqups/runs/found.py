"""The task as a run's episodes have completed it, and the file that shows it."""

from collections.abc import Mapping
from typing import Any

import yaml

from nuqups.problem.schema import TaskSettings
from nuqups.problem.task import Task
from nuqups.runs.build import stored_task
from nuqups.runs.checkpoints import read_checkpoint
from nuqups.runs.folder import write_atomically
from nuqups.runs.journal import Journal
from nuqups.runs.objects import is_missing
from nuqups.runs.settings import given

TASK_FILE = "found_task.yaml"
HEADING = """\
# This run's task, with what its episodes showed. Each episode writes the file again.
# Copy it, edit it, and use it with task=FILE.yaml. Whatever a task declares is not looked for.
"""


def found_settings(journal: Journal, number: int | None = None) -> dict[str, Any]:
    """What was found after episode `number`, by default the last; nothing for a whole task."""
    section = journal.config["task"]
    if section.get("start") is not None and (section.get("reward") or section.get("widths")):
        return {}
    return (read_checkpoint(journal, number) or {}).get("found", {}).get("settings", {})


def at_own_rate(journal: Journal, number: int | None = None) -> dict[str, Any]:
    """`found_settings` for the environment's own steps, where the run's model took longer ones."""
    found = found_settings(journal, number)
    own_rate = {
        key: value for key, value in found.items() if key not in ("action_repeat", "horizon")
    }
    if "action_repeat" in found:
        own_rate["lookahead"] *= found["action_repeat"]
    return own_rate


def run_task(journal: Journal, number: int | None = None) -> Task:
    """With the states that the run had after episode `number`."""
    return stored_task(given(journal.config["task"]) | at_own_rate(journal, number))


def write_task_file(journal: Journal, found: Mapping[str, Any]) -> None:
    settings = {k: v for k, v in given(journal.config["task"]).items() if not is_missing(v)}
    settings |= found
    ordered = {key: settings[key] for key in TaskSettings.model_fields if key in settings}
    text = yaml.safe_dump(ordered, sort_keys=False, default_flow_style=None, width=100)
    write_atomically(journal.folder / TASK_FILE, HEADING + text)
