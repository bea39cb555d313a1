"""Controllers whose gains are tuned: the user's own code, and a PID."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.agents.imitation import imitate_controller
from nuqups.agents.probing import caller, checked_actions
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError, require
from nuqups.policies.controller import Controller, Gains
from nuqups.policies.linear import Linear
from nuqups.problem.schema import Parameter
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited
from nuqups.propagation.scenarios import TimedLaw

Values = dict[str, float]
GUESSES = 192  # PIDs that are tried on the model, where nothing says where to begin


@dataclass(frozen=True)
class Law(ABC):
    task: Task
    rest: np.ndarray

    @property
    def ranges(self) -> dict[str, Parameter]:
        """What the user said of each gain."""
        return {name: Parameter(**one) for name, one in self.task.parameters.items()}

    @property
    def window(self) -> Window:
        """What a simulated loop must hold for it."""
        return Window(self.task.space, setpoints=self.task.commands.names).joined(
            rate_limited(self.task)
        )

    @abstractmethod
    def on(self, loop: ClosedLoop, candidates: Sequence[Values], scenarios: int) -> TimedLaw:
        """Fresh controllers, from (candidates, scenarios, Z) windows to their actions."""

    @abstractmethod
    def controller(self, values: Values) -> Controller:
        """What a run stores of it, which holds no code."""

    def guesses(self, rng: np.random.Generator) -> list[Values]:
        """Further gains from which a search might begin."""
        return []

    def describe(self, values: Values) -> str:
        return ", ".join(f"{name}={value:.4g}" for name, value in values.items())


class OwnLaw(Law):
    """`task.controller(**gains)`. It may be any Python, so each scenario gets its own object."""

    def _built(self, values: Values) -> Task:
        assert self.task.controller
        try:
            return replace(self.task, controller=self.task.controller(**values))
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise InputError(
                f"task.controller is built as controller(**{values}), but it raised {problem}"
            ) from error

    def on(self, loop: ClosedLoop, candidates: Sequence[Values], scenarios: int) -> TimedLaw:
        space, names, parts = self.task.space, self.task.commands.names, loop.window.parts
        calls = [
            caller(self._built(values).controller, self.task)
            for values in candidates
            for _ in range(scenarios)
        ]

        def law(seen: Tensor, step: int) -> Tensor:
            rows = seen.flatten(0, 1).cpu().nan_to_num().clamp(-1e9, 1e9)
            readings = space.observed(rows[:, parts[0]]).nan_to_num().numpy()
            commands = (dict(zip(names, row, strict=True)) for row in rows[:, parts[3]].tolist())
            answers = [
                call(one, told) for call, one, told in zip(calls, readings, commands, strict=True)
            ]
            return seen.new_tensor(checked_actions(space, answers)).view(*seen.shape[:2], -1)

        return law

    def check(self, values: Values) -> None:
        """Its faults must show before any trial."""
        task, space = self.task, self.task.space
        start = space.observed(torch.tensor([task.objective()[0].mean])).nan_to_num().numpy()[0]
        checked_actions(
            space, [caller(self._built(values).controller, task)(start, task.commands.command)]
        )

    def controller(self, values: Values) -> Controller:
        try:
            copy = imitate_controller(self._built(values), self.rest)
            return copy.with_gains(Gains(values, "linear copy"))
        except InputError:  # it is far from linear
            window = self.window
            policy = Linear(window.space, squash="clip")
            idle = Controller.for_task(
                self.task, policy, policy.resting(self.rest), self.rest, window
            )
            return idle.with_gains(Gains(values, "none"))


@dataclass(frozen=True)
class PID(Law):
    """action = rest + kp e + ki ∫e dt - kd dy/dt. The integral stops at the action's limits."""

    period: float = 1.0

    def __post_init__(self) -> None:
        task = self.task
        require(
            len(task.space.actions) == len(task.setpoints or task.target or ()) == 1,
            "policy=pid is one loop: it needs one action, and one state in task.setpoints or "
            "task.target. For several, give task.controller with task.parameters",
        )
        for name in task.parameters:
            require(name in ("kp", "ki", "kd"), f"policy=pid has kp, ki and kd, and no {name!r}")

    @property
    def _held(self) -> tuple[str, float]:
        [pair] = (self.task.commands.command or self.task.target or {}).items()
        return pair

    @property
    def window(self) -> Window:
        return Window(self.task.space, changes=1, sums=(self._held,)).joined(super().window)

    def _parameters(self, values: Mapping[str, float]) -> np.ndarray:
        (name, target), window, space = self._held, self.window, self.task.space
        kp, ki, kd = (values.get(key, 0.0) for key in ("kp", "ki", "kd"))
        gains, index = np.zeros(len(window.space.states)), space.index(name)
        gains[index], gains[window.parts[1].start + index] = -kp, -kd / self.period
        gains[window.summed], gains[window.parts[3]] = ki * self.period, kp
        bias = space.unit_action(self.rest + (0 if window.setpoints else kp * target))
        return self._policy.pack(np.append(gains / space.action_radius, bias))

    @property
    def _policy(self) -> Linear:
        return Linear(self.window.space, squash="clip")

    def on(self, loop: ClosedLoop, candidates: Sequence[Values], scenarios: int) -> TimedLaw:
        parameters = torch.tensor(np.array(list(map(self._parameters, candidates))))
        law = replace(loop, policy=self._policy).law(parameters.to(loop.device))
        return lambda seen, _: law(seen)

    def controller(self, values: Values) -> Controller:
        own = Controller.for_task(
            self.task, self._policy, self._parameters(values), self.rest, self.window
        )
        return own.with_gains(Gains(values, "exact"))

    def guesses(self, rng: np.random.Generator) -> list[Values]:
        """Of either sign, with a proportional band from far wider than a step to far narrower."""
        if self.task.parameters:
            return []
        task, (name, target) = self.task, self._held
        start = task.objective()[0]
        home, sd = (part[task.space.index(name)] for part in (start.mean, start.sd))
        span = np.ptp([home - sd, home + sd, target, *task.setpoints.get(name, ())]) or 1.0
        most = np.log([300, 10 * task.steps, max(1, task.steps / 5)])
        band, ti, td = np.exp(rng.uniform(np.log([0.03, 3, 0.1]), most, (GUESSES, 3))).T
        kp = band * task.space.action_radius[0] / span * rng.choice([-1, 1], GUESSES)
        gains = np.stack([kp, kp / (ti * self.period), kp * td * self.period], -1)
        return [dict(zip(("kp", "ki", "kd"), row, strict=True)) for row in gains.tolist()]

    def describe(self, values: Values) -> str:
        kp, ki, kd = (values.get(key, 0.0) for key in ("kp", "ki", "kd"))
        times = f" (Ti={kp / ki if ki else math.inf:.4g}, Td={kd / kp:.4g})" if kp else ""
        return super().describe(values) + times
