"""A whole trial on the model: its policy, its set-point, its excitation and its guard."""

from dataclasses import dataclass, replace
from itertools import count

import torch
from torch import Tensor

from nuqups.agents.base import Outlook, Trial
from nuqups.closed_loop import ClosedLoop, Law
from nuqups.policies.guard import Guard, Watch
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.particles import ParticleObjective, Paths
from nuqups.search.screening import PERSISTENCE

PARTICLES = 128
TAIL = 0.05  # of the predictions, outside each end of a range


@dataclass(frozen=True)
class TrialLoop(ClosedLoop):
    trial: Trial = None  # type: ignore[assignment]

    def law(self, parameters: Tensor) -> Law:
        """It counts its calls as the trial's steps."""
        own, trial, steps = super().law(parameters), self.trial, count()
        guard, rest = trial.guard or Guard(), parameters.new_tensor(trial.controller.rest)
        watch: Watch | None = None

        def guarded(seen: Tensor) -> Tensor:
            nonlocal watch
            state, added = (
                seen[..., self.window.parts[0]],
                seen.new_tensor(trial.added(next(steps))),
            )
            action, watch = guard.apply(self.window.system, rest, state, own(seen), added, watch)
            return action

        return guarded


@torch.no_grad()
def trial_paths(loop: ClosedLoop, trial: Trial, seed: int, persistence: float = 0.0) -> Paths:
    """With only the system's own states, whatever the loop remembers."""
    controller, task = trial.controller, unwindowed(loop.task)
    commanded = {name: (value, value) for name, value in controller.setpoints.command.items()}
    rest = dict(zip(task.space.actions, controller.rest.tolist(), strict=True))
    task = replace(task, setpoints=commanded, rest=rest)
    window = replace(loop.window, setpoints=tuple(commanded)).joined(controller.window)
    whole = TrialLoop(task, loop.dynamics, controller.policy, loop.episodes, window, trial)
    parameters = loop.dynamics.sensor_sd.new_tensor(controller.parameters)
    paths = ParticleObjective(whole, PARTICLES, seed, persistence).paths(parameters)
    return replace(paths, states=paths.states[..., window.parts[0]])


def outlook(loop: ClosedLoop, trial: Trial, seed: int) -> Outlook:
    """Under model errors that persist. A prediction that runs off counts as reaching a limit."""
    paths, task = trial_paths(loop, trial, seed, PERSISTENCE), unwindowed(loop.task)
    states, space, chance = paths.states, task.space, None
    if task.limits:
        inside = (torch.stack(task.margins(states)) > 0).all(0).cumprod(0).bool()
        chance = 1 - inside[-1].double().mean().item()
        last = inside.sum(0).clamp_max(len(states) - 1)  # a trial ends where it leaves them
        times = torch.arange(len(states), device=states.device)[:, None].minimum(last)
        states = states.take_along_dim(times[..., None], 0)
    total = task.action_repeat * paths.rewards.sum(0).nan_to_num(torch.nan, torch.nan, torch.nan)
    return Outlook(
        total.nanmean().nan_to_num().item(),
        chance,
        dict(zip(space.states, _ranges(states), strict=True)),
        dict(zip(space.states, _ranges(states[-1:]), strict=True)),
        dict(zip(space.actions, _ranges(paths.actions), strict=True)),
    )


def _ranges(values: Tensor) -> list[list[float]]:
    """For each last axis of (T, particles, n) values."""
    low, high = values.amin(0).nanquantile(TAIL, 0), values.amax(0).nanquantile(1 - TAIL, 0)
    return torch.stack([low, high], -1).nan_to_num().tolist()
