"""Reading policies from files. None of this runs code that the files name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nuqups.agents.base import Outlook, Trial
from nuqups.errors import InputError, require, require_count
from nuqups.policies.controller import Controller
from nuqups.problem.task import build_task
from nuqups.runs.journal import Journal
from nuqups.runs.trials import TRIAL, describe_trial
from nuqups.runs.tuning.stored import TuningTrial


def load_policy(run_dir: str | Path, episode: int | None = None) -> Controller:
    """A run's recommended policy, which maps observations to actions in NumPy.

    Args:
        run_dir: The run folder.
        episode: The policy after this episode; by default the last.

    Example:
        >>> policy = nuqups.load_policy("runs/car")
        >>> policy.reset()
        >>> action = policy([-0.5, 0.0])
    """
    journal = Journal(run_dir)
    stored = journal.policy(episode)
    require(
        stored.get("kind") != "parameters"
        and stored.get("gains", {}).get("law") in (None, "exact"),
        f"{run_dir} holds parameters, for export or load_parameters",
    )
    return stored_controller(journal, episode)


def stored_controller(journal: Journal, episode: int | None = None) -> Controller:
    """It may be only a copy of the user's own: see its `gains`."""
    stored = journal.policy(episode)
    # Policies of format 2 and before were stored without their safeguards.
    section = journal.config["task"] | {"reward": None, "controller": None}
    return Controller.from_dict(stored).safeguarded(build_task(section))


@dataclass(frozen=True)
class AskedTrial:
    """Call it as `trial(observation, step)` for the action to apply."""

    number: int
    steps: int
    folder: Path
    plan: Trial

    @property
    def policy(self) -> Controller:
        """Without the exploration."""
        return self.plan.controller

    @property
    def excitation(self) -> np.ndarray | None:
        return self.plan.excitation

    @property
    def commands(self) -> np.ndarray:
        """(steps + 1, set-points): what this trial commands, in the order of `task.setpoints`."""
        return self.plan.commanded(self.steps)

    @property
    def parameters(self) -> dict[str, float]:
        """The gains to run, where the task has any."""
        return dict(self.policy.gains.values) if self.policy.gains else {}

    @property
    def setpoint(self) -> dict[str, float]:
        """Its last command, by name."""
        return dict(zip(self.policy.setpoints.names, self.commands[-1].tolist(), strict=True))

    @property
    def stopped(self) -> bool:
        """Whether the guard has ended it. Go on calling it, since it now retreats."""
        return self.plan.stopped

    @property
    def outlook(self) -> Outlook | None:
        """What the model expects of it, and its `limit_chance`; None while there is no model."""
        return self.plan.outlook

    def __str__(self) -> str:
        return describe_trial({"trial": self.number, "steps": self.steps, **self.plan.to_dict()})

    def __call__(self, observation: ArrayLike, step: int) -> np.ndarray:
        require_count("step", int(step), least=0)
        own = self.policy.gains and self.policy.gains.law != "exact"
        require(not own, "run your own controller, with trial.parameters and trial.commands")
        return self.policy.presented(self.plan.act(self.policy.checked(observation), int(step)))


def load_trial(folder: str | Path) -> AskedTrial | TuningTrial:
    """A trial, on a computer that has only its folder.

    Args:
        folder: What `nuqups ask` wrote.

    Example:
        >>> trial = nuqups.load_trial("runs/rig/trials/0001")
        >>> action = trial(observation, 0)
    """
    path = Path(folder) / TRIAL
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged; `nuqups ask` writes it again: {error}") from error
    if record.get("kind") == "parameters":
        return TuningTrial(record["trial"], Path(folder), record["parameters"])
    return trial_from(record, Path(folder))


def trial_from(record: dict[str, Any], folder: Path) -> AskedTrial:
    """From the contents of trial.json."""
    return AskedTrial(record["trial"], record["steps"], folder, Trial.from_dict(record))
