"""The scenarios that the search tries its candidates on: what a task may ask, and what may err."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.commands import followed, ramp, setpoints
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.scenarios import Actuator, Scenarios

PERSISTENCE = 0.9  # the correlation of a model's errors from step to step
CUDA_WIDTH = 4
OVERTIME = 0.3  # horizons that scenarios go on for: a policy that is about to fall must lose
# What is commanded, in turn: without a reference, and with one.
MOVES = "step", "steps", "steps", "ramp"
PATHS = "path", "path", "path", "steps", "path", "path", "path", "ramp"
SECOND_STEP = 0.3, 0.6  # the range of its time, as a share of the horizon
RAMP = 0.7  # the share of the horizon that a ramp takes
PATH_SIZES = 0.6, 1.1  # the range of factors on the reference
PATH_SPEEDS = 0.5, 1.2  # and on each axis's speed, so that no policy fits the example alone
DISTURBANCE_STEPS = 5  # how often a measured disturbance changes within the horizon
GAIN_ERROR = 1.15  # the factor by which an action's effect may be off, either way
LOAD = 0.1  # the largest, as a share of the action's radius; every other scenario has one
# One in every so many scenarios asks for each margin: twice the gain, half of it, a step of delay.
GAIN_MARGIN, MARGIN_PERIOD, MARGIN_TURNS = 2.0, 15, (2, 4, 6)


def width(loop: ClosedLoop) -> int:
    """The factor on a count of scenarios. On a GPU a step takes as long for few as for many."""
    return CUDA_WIDTH if loop.device.type == "cuda" else 1


def with_overtime(steps: int) -> int:
    return steps + math.ceil(OVERTIME * steps)


def draw(
    loop: ClosedLoop,
    seen: Tensor,
    count: int,
    seed: int,
    persistence: float = PERSISTENCE,
    *,
    loaded: bool = False,
) -> Scenarios:
    """Starts, commands and disturbances, on models whose errors persist. `seen` are real states.

    A commanded plant, or with `loaded` any, is also given loads and the errors of an actuator.
    """
    scenarios = Scenarios.sample(loop, count, seed, persistence, with_overtime(loop.task.steps))
    scenarios, generator = disturbed(scenarios, seen, seed), torch.Generator().manual_seed(seed)
    if not loop.window.setpoints:
        return replace(scenarios, actuator=actuator(scenarios, generator)) if loaded else scenarios
    commands = _commands(scenarios, generator)
    return replace(scenarios.commanding(commands), actuator=actuator(scenarios, generator))


def episodes(loop: ClosedLoop, seen: Tensor, count: int, seed: int, steps: int) -> Scenarios:
    """Like the task's own tests: they follow any reference, and else hold a set-point."""
    scenarios = disturbed(Scenarios.sample(loop, count, seed, PERSISTENCE, steps), seen, seed)
    if not (loop.task.reference and loop.window.setpoints):
        return scenarios
    path = seen.new_tensor(loop.task.reference)
    rows = _times(scenarios, loop.task.preview).long().clamp_max(len(path) - 1)
    return scenarios.commanding(path[rows, None].expand(-1, count, -1))


def disturbed(scenarios: Scenarios, seen: Tensor, seed: int) -> Scenarios:
    """With measured disturbances that step between real values, until the horizon."""
    task, generator = scenarios.loop.task, torch.Generator().manual_seed(seed + 1)
    if not task.disturbances:
        return scenarios
    real = seen[:, list(map(task.space.index, task.disturbances))]
    rows = (len(real) * _uniform(generator, seen, DISTURBANCE_STEPS + 1, len(scenarios))).long()
    times = _times(scenarios).clamp_max(task.steps)[1:, None] / task.steps
    stages = (DISTURBANCE_STEPS * times + _uniform(generator, seen, len(scenarios)) - 1).ceil()
    return replace(scenarios, disturbances=real[rows.gather(0, stages.clamp_min(0).long())])


def _commands(scenarios: Scenarios, generator: torch.Generator) -> Tensor:
    task, starts = unwindowed(scenarios.loop.task), scenarios.starts
    low, high = starts.new_tensor([task.commands.low, task.commands.high])
    start = starts[:, list(map(task.space.index, task.setpoints))]
    times = _times(scenarios, task.preview)[:, None, None]

    def between(least: float, most: float, *shape: int) -> Tensor:
        return least + (most - least) * _uniform(generator, starts, len(starts), *shape)

    first, second = (setpoints(low, high, between(0, 1, len(low))) for _ in range(2))
    kinds = {
        "step": first.expand(len(times), -1, -1),
        "steps": first.where(times < task.steps * between(*SECOND_STEP, 1), second),
        "ramp": ramp(start, first, times / (RAMP * task.steps)),
    }
    if task.reference:
        factors = between(*PATH_SIZES, 1), between(*PATH_SPEEDS, len(low))
        kinds["path"] = followed(task, start, between(0, 1, 1), times, *factors)
    turns = PATHS if task.reference else MOVES
    columns = [kinds[turns[row % len(turns)]][:, row] for row in range(len(starts))]
    return torch.stack(columns, 1).clamp(low, high)


def actuator(scenarios: Scenarios, generator: torch.Generator) -> Actuator:
    """Loads and errors of gain, and in a few scenarios the margins that a policy should bear."""
    starts, space = scenarios.starts, scenarios.loop.task.space
    errors, loads = 2 * _uniform(generator, starts, 2, len(starts), len(space.actions)) - 1
    rows = torch.arange(len(starts), device=starts.device).unsqueeze(-1)
    high, low, late = (rows % MARGIN_PERIOD == turn for turn in MARGIN_TURNS)
    gain = (GAIN_ERROR**errors).masked_fill(high, GAIN_MARGIN).masked_fill(low, 1 / GAIN_MARGIN)
    onsets = scenarios.loop.task.steps * _uniform(generator, starts, len(starts), 1) / 2
    loaded = (_times(scenarios)[:-1, None, None] >= onsets) & (rows % 2 == 1)
    load = LOAD * starts.new_tensor(space.action_radius) * loads * loaded
    return Actuator(gain, load, late, extreme=(high | low | late)[:, 0])


def _times(scenarios: Scenarios, beyond: int = 0) -> Tensor:
    return torch.arange(scenarios.steps + 1 + beyond, device="cpu").to(scenarios.starts)


def _uniform(generator: torch.Generator, like: Tensor, *shape: int) -> Tensor:
    """The same on every device."""
    return torch.rand(shape, generator=generator, dtype=like.dtype, device="cpu").to(like)
