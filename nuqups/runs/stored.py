"""Reading results from a run folder."""

from pathlib import Path

from nuqups.problem.controller import Controller
from nuqups.runs.journal import Journal


def load_policy(run_dir: str | Path, episode: int | None = None) -> Controller:
    """The recommendation after `episode` (by default the last). Runs no code from the folder."""
    return Controller.from_dict(Journal(run_dir).policy(episode))
