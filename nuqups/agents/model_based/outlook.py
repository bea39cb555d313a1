"""A whole trial on the model: its policy, its commands, its excitation and its guard."""

from dataclasses import replace

import torch
from torch import Tensor

from nuqups.agents.base import Outlook, Trial
from nuqups.closed_loop import ClosedLoop
from nuqups.policies.guard import Guard, Watch
from nuqups.problem.task import Task
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.scenarios import Paths, Scenarios
from nuqups.search.scenarios import disturbed

SCENARIOS = 128
TAIL = 0.05  # of the predictions, outside each end of a range


@torch.no_grad()
def trial_paths(
    loop: ClosedLoop, trial: Trial, seen: Tensor, seed: int, persistence: float = 0.0
) -> Paths:
    """With only the system's own states, whatever the loop remembers. `seen` are real states."""
    controller, task, tensor = trial.controller, unwindowed(loop.task), seen.new_tensor
    task = replace(task, rest=dict(zip(task.space.actions, controller.rest.tolist(), strict=True)))
    window = replace(loop.window, setpoints=tuple(task.setpoints)).joined(controller.window)
    loop = ClosedLoop(task, loop.dynamics, controller.policy, loop.episodes, window)
    scenarios = disturbed(Scenarios.sample(loop, SCENARIOS, seed, persistence), seen, seed)
    if task.setpoints:
        commands = tensor(trial.commanded(task.steps + window.preview, task.commands.default))
        scenarios = scenarios.commanding(commands.unsqueeze(1).expand(-1, SCENARIOS, -1))
    own, rest = loop.law(tensor(controller.parameters)), tensor(controller.rest)
    guard, watch = trial.guard or Guard(), list[Watch | None]([None])

    def law(read: Tensor, step: int) -> Tensor:
        state, added = read[..., window.parts[0]], tensor(trial.added(step))
        action, watch[0] = guard.apply(window.system, rest, state, own(read), added, watch[0])
        return action

    paths = scenarios.scored(*scenarios.rollout(law))
    return replace(paths, states=paths.states[..., window.parts[0]])


def outlook(task: Task, paths: Paths) -> Outlook:
    """A prediction that runs off counts as reaching a limit."""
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
    """For each last axis of (T, scenarios, n) values."""
    low, high = values.amin(0).nanquantile(TAIL, 0), values.amax(0).nanquantile(1 - TAIL, 0)
    return torch.stack([low, high], -1).nan_to_num().tolist()
