"""What `nuqups.load_model` gives: a fitted model, with what an engineer asks of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nuqups.errors import require
from nuqups.models.base import Trajectory
from nuqups.models.fitted import FittedModel
from nuqups.policies.controller import Controller
from nuqups.problem.glitches import Pair, likely_readings
from nuqups.problem.rewards import FunctionReward
from nuqups.problem.setpoints import Command

if TYPE_CHECKING:  # python-control takes a second to import, so each method imports what it needs
    import control
    import gymnasium
    import sympy

    from nuqups.analysis.linear import Linearisation, OperatingPoint
    from nuqups.analysis.margins import LinearLoop


@dataclass(frozen=True)
class LearnedModel(FittedModel):
    episodes: Sequence[Trajectory] = field(default=(), repr=False)
    period: float | None = None  # the seconds of a step, where they are known
    spaces: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def _linear(self) -> "Linearisation":
        from nuqups.analysis.linear import Linearisation

        return Linearisation(self.task, self.dynamics, self.readings)

    @cached_property
    def readings(self) -> list[Pair]:
        """Each episode's observations, with their glitches bridged, and its actions."""
        pairs = [(seen.numpy(), actions.numpy()) for seen, actions in self.episodes]
        return [(likely_readings(self.task, *pair), pair[1]) for pair in pairs]

    @cached_property
    def equations(self) -> list["sympy.Eq"]:
        """The identified equations in the task's names and units. A plain GP has none.

        Example:
            >>> sympy.pprint(model.equations[0])
        """
        from nuqups.models.equations import equations

        return [equation.to_sympy() for equation in equations(self.dynamics, self.period)]

    def operating_point(self, setpoint: Command = None) -> "OperatingPoint":
        """The `state` and `action` at which the model rests, with some states at given values.

        Args:
            setpoint: Values by state. They amend the task's default set-points or its target.

        Example:
            >>> model.operating_point({"temp": 50}).action
        """
        task = self.task
        if not isinstance(setpoint, Mapping | None):
            setpoint = dict(zip(task.commands.names, task.commands.values(setpoint), strict=False))
        held = {**(task.target or {}), **(setpoint or {})}
        finite = all(np.ndim(x) == 0 and np.isfinite(np.array(x, float)) for x in held.values())
        require(finite, f"a set-point is a finite number for each state, not {setpoint!r:.80}")
        return self._linear.equilibrium(held)  # type: ignore[arg-type]

    def linearize(self, setpoint: Command = None) -> "control.StateSpace":
        """A discrete system from the actions to the observations, about `operating_point`.

        Its signals are deviations in the task's units, and `dt` is the period if that is known.

        Args:
            setpoint: As for `operating_point`.

        Example:
            >>> control.bode_plot(model.linearize({"temp": 50}))
        """
        import control

        point, space = self.operating_point(setpoint), self.task.space
        plant, sensors = self._linear.plant(point), self._linear.sensors(point)
        groups = space.actions, space.observations, self._linear.window.space.states
        inputs, outputs, states = ([name.replace(".", "_") for name in names] for names in groups)
        return control.ss(
            *(plant.A, plant.B, sensors @ plant.C, 0, self.period or True),
            inputs=inputs,
            outputs=outputs,
            states=states,
        )

    def loop(self, controller: Controller) -> tuple["OperatingPoint", "LinearLoop"]:
        """Where the closed loop rests under the default set-points, and its linearisation there."""
        from nuqups.analysis.margins import LinearLoop

        linear, holds = self._linear, self.task.hold and not controller.space.discrete
        stored = not controller.gains or controller.gains.law != "none"
        require(stored, "margins need a controller that is nearly linear, and yours is not")
        require(holds, "margins need continuous actions, and a state that the policy holds")
        point = linear.loop_equilibrium(
            controller, self.operating_point(controller.setpoints.command)
        )
        systems = linear.plant(point), linear.policy(controller, point)
        return point, LinearLoop.of(*systems, self.task.horizon)

    def env(self, reward: Callable[..., Any] | None = None) -> "gymnasium.Env":
        """A Gymnasium environment that runs on the model, with the real one's spaces.

        Args:
            reward: A torch function `(state, action) -> reward`. It is needed where the task's
                own is your code, which `load_model` never imports.

        Example:
            >>> observation, _ = model.env().reset(seed=0)
        """
        from nuqups.analysis.environment import ModelEnv

        task = self.task if reward is None else replace(self.task, reward=FunctionReward(reward))
        require(task.reward is not None, "this run's reward is your own code: give env(reward=...)")
        return ModelEnv(task, self.dynamics, self.spaces, self.episodes[-1][0][0].numpy())
