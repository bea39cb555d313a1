"""The episodes that a model-based agent has been told."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.discovery.contacts import with_found_stops
from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.change import has_changed
from nuqups.models.transitions import Transitions
from nuqups.problem.glitches import without_glitches
from nuqups.problem.real_starts import with_real_start
from nuqups.problem.stops import clear_of_stops
from nuqups.problem.task import Task
from nuqups.problem.window import Window


@dataclass
class Experience:
    device: torch.device
    episodes: list[Trajectory] = field(default_factory=list)
    asked: list[bool] = field(
        default_factory=list
    )  # for each, whether it is a trial from its start
    logged: list[Tensor] = field(default_factory=list)  # the actions of those that are not
    since: int = 0  # how many were of the plant as it was before it last changed
    learned: int = 0  # how many the last model was offered

    def add(self, observations: np.ndarray, actions: np.ndarray, asked: bool) -> None:
        self.episodes.append((self.tensor(observations), self.tensor(actions)))
        self.asked.append(asked)
        self.logged += [] if asked else [self.tensor(actions)]

    @property
    def steps(self) -> int:
        return sum(len(actions) for _, actions in self.episodes)

    def evidence(self, task: Task, part: slice | None = None) -> tuple[Task, list[Trajectory]]:
        """The task with its real start, and the episodes without their glitches and contacts."""
        part = part or slice(self.since, None)
        raw = [(x.cpu().numpy(), u.cpu().numpy()) for x, u in self.episodes[part]]
        sound, asked = without_glitches(task, raw, self.asked[part])
        task = with_real_start(task, [x for x, _ in sound], asked)
        task, sound = clear_of_stops(with_found_stops(task, sound, asked), sound)
        return task, [(self.tensor(x), self.tensor(u)) for x, u in sound]

    def drop_outdated(self, task: Task, model: Model, previous: Dynamics | None) -> bool:
        """Leave out the earlier episodes if the plant has changed since `previous` was learned."""
        known, self.learned = self.learned, len(self.episodes)
        if previous is None or not self.since < known < self.learned:
            return False
        old, new = (
            self.evidence(task, slice(*ends))[1] for ends in ((self.since, known), (known, None))
        )
        if changed := has_changed(task, model, previous, old, new):
            self.since = known
        return changed

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def state_dict(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("episodes", "asked", "logged")}
        return lists | {"since": self.since}

    @classmethod
    def loaded(cls, state: dict[str, Any], device: torch.device) -> "Experience":
        episodes = [(x.to(device), u.to(device)) for x, u in state["episodes"]]
        asked = state.get("asked", [False] * len(episodes))
        logged, since = list(state.get("logged", [])), state.get("since", 0)
        return cls(device, episodes, list(asked), logged, since, len(episodes))


def seen_states(loop: ClosedLoop, episodes: Sequence[Trajectory]) -> Tensor:
    """(N, D) real states that cover all the others, as the loop has them."""
    window = Window(loop.window.system, loop.window.changes, loop.window.actions)
    data = Transitions.of(window.system, episodes, window, full=False)
    seen = data.states[data.representative(window.space)]
    commanded = seen[:, list(map(window.system.index, loop.window.setpoints))]
    held = torch.cat([seen, commanded], -1)  # each where it is, with no change to come
    return torch.nn.functional.pad(held, (0, loop.size - held.shape[1]))
