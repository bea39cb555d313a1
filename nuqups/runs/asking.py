"""`ask` and `tell --retry`, which are instant because a prepared trial needs no torch."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nuqups.errors import require
from nuqups.runs.journal import Journal
from nuqups.runs.trials import TRIAL, describe_trial, hand_out, next_trial


def ask(
    folder: Path, say: Callable[[str], object], changes: Mapping[str, Any] | None = None
) -> Path:
    """The folder of the waiting trial: the same one until its outcome is told."""
    with Journal(folder).writing() as journal:
        if next_trial(journal) is None or changes:
            from nuqups.runs.rig import prepare

            prepare(journal, say, changes)
        trial = hand_out(journal)
        say(describe_trial(json.loads((trial / TRIAL).read_bytes())))
        return trial


def retry(folder: Path) -> Path:
    """The rig was at fault and not the policy: nothing is learned, and the trial still waits."""
    with Journal(folder).writing() as journal:
        require(next_trial(journal, asked=True), "no trial is waiting, so there is none to retry")
        return hand_out(journal)
