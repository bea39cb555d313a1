"""Things that may happen to a closed loop, and the one time loop that simulates them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, pairwise

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop, Plant
from nuqups.problem.arrays import constant, sobol
from nuqups.problem.window import Window

TimedLaw = Callable[[Tensor, int], Tensor]  # from what is seen, and the step, to the action


@dataclass(frozen=True)
class Paths:
    states: Tensor  # (T + 1, ..., S, D)
    actions: Tensor  # (T, ..., S, F)
    alive: Tensor  # (T + 1, ..., S): falls smoothly to 0 at a limit
    rewards: Tensor  # (T, ..., S), 0 after the end


@dataclass(frozen=True)
class Actuator:
    """How what reaches the plant differs from the action, in each scenario."""

    gain: Tensor  # (S, F), about the rest action
    load: Tensor  # (T, S, F), added
    late: Tensor  # (S, 1): whether it comes a step later than the model says
    extreme: Tensor  # (S,): whether it tests a margin, where all that is asked is to settle
    earlier_load: Tensor | float = 0.0  # (S, F), before the first step

    def output(self, action: Tensor, rest: Tensor, step: int) -> Tensor:
        load = self.earlier_load if step < 0 else self.load[step]
        return rest + self.gain * (action - rest) + load


@dataclass(frozen=True)
class Scenarios:
    """S of them, over T steps. They hold all that is random, so candidates can be paired on them.

    Without `noise`, they follow the model's mean.
    """

    loop: ClosedLoop  # its model may be a draw for each scenario
    starts: Tensor  # (S, D)
    steps: int
    noise: tuple[Tensor, Tensor] | None = None  # as `ClosedLoop.noise` gives it
    commands: Tensor | None = None  # (T + 1 + preview, S, set-points); else the starts' are held
    disturbances: Tensor | None = None  # (T, S, measured ones) after each step; else they are held
    actuator: Actuator | None = None

    @classmethod
    def sample(
        cls, loop: ClosedLoop, size: int, seed: int, persistence: float = 0.0, steps: int = 0
    ) -> "Scenarios":
        """Episodes from the task's start, by default over the steps that it predicts.

        `persistence` is the correlation between a scenario's model errors at successive steps. The
        propagators take it as 0, as the paper does; but a wrong model stays wrong, so the search
        raises it. A model with uncertain weights then draws them for each scenario.
        """
        steps, own = steps or loop.task.steps, len(loop.dynamics.sensor_sd)
        levels = sobol(size, loop.size + 2 * steps * own, seed, loop.device)
        normal = torch.special.ndtri(levels[:, loop.size :]).view(size, steps, 2, own)
        normal = normal.transpose(0, 2)
        if persistence:
            generator = torch.Generator().manual_seed(seed)
            normals = partial(torch.randn, generator=generator, dtype=levels.dtype, device="cpu")
            drawn = loop.dynamics.drawn(lambda n: normals(size, n).to(levels))
            if drawn is loop.dynamics:
                _correlate(normal[1], loop, persistence)
            loop = replace(loop, dynamics=drawn)
        return cls(loop, loop.start.quantile(levels[:, : loop.size]), steps, loop.noise(normal))

    def __len__(self) -> int:
        return len(self.starts)

    def commanding(self, commands: Tensor) -> "Scenarios":
        """Each starts under its first command, as a controller does after a reset."""
        window = self.loop.window
        state, _, actions, _ = (self.starts[:, part] for part in window.parts)
        starts = window.begin(state, actions[:, : len(window.system.actions)], commands[0])
        return replace(self, starts=starts, commands=commands)

    def rollout(self, law: TimedLaw, batch: tuple[int, ...] = ()) -> tuple[Tensor, Tensor]:
        """The states (T + 1, *batch, S, D) and actions (T, *batch, S, F) under a batch of laws."""
        loop, plant, commands = self.loop, self._plant(), self._commands
        states, actions = [self.starts.expand(*batch, -1, -1)], []
        if self.commands is not None:
            upcoming = self.commands[1:].transpose(0, 1)
            states[0] = loop.window.commanded(states[0], self.commands[0], upcoming)
        for step in range(self.steps):
            seen = states[-1] if self.noise is None else states[-1] + self.noise[0][step]
            command = None if commands is None else commands[step].expand(*batch, -1, -1)
            action, state = loop.moved(law(seen, step), states[-1], plant, command)
            actions.append(action)
            states.append(state)
        return torch.stack(states), torch.stack(actions)

    def paths(self, parameters: Tensor) -> Paths:
        """Under the loop's policy, for one parameter vector or a batch (C, P)."""
        law = self.loop.law(parameters)
        return self.scored(*self.rollout(lambda seen, _: law(seen), parameters.shape[:-1]))

    def scored(self, states: Tensor, actions: Tensor) -> Paths:
        task = self.loop.task
        alive = task.survival(states)
        if task.limits:  # the gradient of `cumprod` would wait for the device
            alive = (alive + 1e-300).log().cumsum(0).exp()
        return Paths(states, actions, alive, self.loop.reward(states[1:], actions) * alive[:-1])

    @cached_property
    def _commands(self) -> Tensor | None:
        """The end of the window after each step, from its set-points on."""
        if self.commands is None:
            return None
        window, last = self.loop.window, len(self.commands) - 1
        times = torch.arange(self.steps + window.preview + 1, device=self.starts.device)
        ahead = self.commands[times.clamp_max(last)].unfold(0, window.preview + 2, 1).mT
        before = ahead.new_zeros(*ahead.shape[:2], self.loop.size)
        before[..., window.parts[3]] = ahead[..., 0, :]
        after = window.commanded(before, ahead[..., 1, :], ahead[..., 2:, :])
        return after[..., window.parts[3].start :].contiguous()

    def _plant(self) -> Plant:
        """The model for one rollout. It counts its calls as the steps."""
        model, system = self.loop.dynamics, self.loop.window.system
        task, window, steps = self.loop.task, model.window or Window(system), count()
        rest = constant(tuple(task.rest.get(name, 0.0) for name in system.actions), self.starts)
        places = system.rows(task.disturbances, rest)
        others = 1 - places.sum(0)
        reached: list[Tensor] = []  # what the actuator has put out, newest first
        before = self.starts[..., self.loop.window.parts[2]].split(len(rest), -1)
        before = [*before[: self.loop.window.actions], *[rest] * (window.actions + 1)]

        def predict(state: Tensor, action: Tensor) -> Tensor:
            step, actuator = next(steps), self.actuator
            if actuator is not None:
                if not reached:
                    reached.extend(actuator.output(u, rest, -1).expand_as(action) for u in before)
                reached.insert(0, actuator.output(action, rest, step))
                pushes = torch.cat(reached[: window.actions + 2], -1)
                pushes = pushes[..., len(rest) :].where(actuator.late, pushes[..., : -len(rest)])
                action, past = pushes[..., : len(rest)], pushes[..., len(rest) :]
                state = torch.cat([state[..., : window.parts[2].start], past], -1)
            if self.noise is None:
                following = model.mean(state, action)
            else:
                mean, variance = model(state, action)
                following = mean.addcmul((variance + 1e-300).sqrt(), self.noise[1][step])
            if self.disturbances is None:
                return following
            return following * others + self.disturbances[step] @ places

        return predict


def margin(loop: ClosedLoop, states: Tensor) -> Tensor:
    """To the nearest limit. It is negative beyond one, and where a prediction ran off."""
    least = torch.stack([torch.ones_like(states[..., 0]), *loop.task.margins(states)]).amin(0)
    return least.where(states.sum(-1).isfinite(), -1.0)


def _correlate(normal: Tensor, loop: ClosedLoop, persistence: float) -> None:
    exact = loop.task.velocities  # a position follows its velocity without error
    kept = normal.new_tensor([persistence * (n not in exact) for n in loop.window.system.states])
    for before, after in pairwise(normal):
        after.mul_((1 - kept.square()).sqrt()).addcmul_(kept, before)
