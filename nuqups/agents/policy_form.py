"""What a black-box agent searches, where the task calls for memory or gives a controller."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nuqups.agents.base import Trial
from nuqups.agents.imitation import imitate_controller
from nuqups.agents.normalisation import Statistics
from nuqups.errors import require
from nuqups.policies.controller import Controller
from nuqups.policies.families import Linear, Policy
from nuqups.problem.rest import rest_action
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited

RESPONSE = 0.15  # the share of an episode in which a state is taken to move through its spread
SUMMED = 0.25  # the share of an episode for which an error is taken to add up
LEAST_MOVE = 0.25  # of a set-point's range: how far a trial's command is from the start at least


class PolicyForm:
    """The optimiser moves the weights of `searched`, and `policy` is what runs.

    They are the same but for a task with set-points or a controller. Then `searched` is a linear
    law on errors, which is a PID for one state, and `policy` adds it to the user's own, if any.
    """

    def __init__(self, task: Task, policy: Policy) -> None:
        self.task, self.rest, self.commands = task, rest_action(task), task.commands
        self.idle = self.rest  # the action of the first `searched`
        changes = int(bool(task.positions or task.setpoints))
        changes = changes if task.memory is None else task.memory
        sums = tuple(self.commands.command.items())
        window = Window(task.space, changes, task.delay or 0, self.commands.names, sums=sums)
        self.window = window.joined(rate_limited(task))
        self.in_errors = bool(task.setpoints or task.controller)
        if not self.in_errors:
            self.searched = self.policy = replace(policy, space=self.window.space)
            return
        linear = policy.kind == "linear" and policy.bias
        require(linear, "task.setpoints and task.controller need policy=linear, with a bias")
        own = imitate_controller(task, self.rest) if task.controller else None
        if own is not None:
            self.window, self.commands = own.window.joined(self.window), own.setpoints
            self.idle = np.array(task.space.action_centre)
        space, self.mixing = self.window.space, self.window.in_errors()
        self.policy = Linear(space, squash="clip")
        names = space.states[: self.mixing.shape[1]]
        errors = replace(
            space, observations=names, angles=(), sine_cosine={}, ignore=(), derived={}
        )
        self.searched = Linear(errors, squash="clip")
        self.given = np.zeros((len(space.states) + 1, len(space.actions)))  # the bias is last
        if own is not None:
            rows = [*self.window.columns(own.window), -1]
            self.given[rows] = own.parameters[: own.policy.size].reshape(len(rows), -1)

    @cached_property
    def blank(self) -> Controller:
        zeros = self.policy.pack(np.zeros(self.policy.size))
        controller = Controller(self.policy, zeros, self.rest, self.window, self.commands)
        return controller.safeguarded(self.task)

    def statistics(self, system: Statistics) -> Statistics:
        """Of the features of `searched`, from those of the system's states."""
        window, space, horizon = self.window, self.task.space, self.task.horizon
        if window.plain and not self.in_errors:
            return system
        state, changes, actions, _ = window.parts
        shift, scale = np.zeros(self.searched.inputs), np.ones(self.searched.inputs)
        shift[state], scale[state] = system[0][state], system[1][state]
        for name, (low, high) in self.task.setpoints.items():
            shift[space.index(name)], scale[space.index(name)] = 0.0, (high - low) / 4
        scale[changes] = np.tile(scale[state], window.changes) / max(1.0, RESPONSE * horizon)
        shift[actions] = np.tile(self.rest, window.actions) * self.searched.bias
        scale[actions] = np.tile(space.action_radius, window.actions)
        summed = [space.index(name) for name, _ in window.sums]
        scale[window.summed] = scale[summed] * SUMMED * horizon
        return shift, scale

    def controller(self, parameters: np.ndarray) -> Controller:
        """From the parameters of `searched`."""
        if self.in_errors:
            parts = self.searched.unpack(parameters)
            gains = parts["readout"] / parts["scale"][:, None]
            weights = np.vstack([self.mixing @ gains, parts["bias"] - parts["shift"] @ gains])
            parameters = self.policy.pack((self.given + weights).ravel())
        return self.blank.with_parameters(parameters)

    def parameters(self, controller: Controller) -> np.ndarray:
        """The inverse of `controller`."""
        if not self.in_errors:
            return controller.parameters
        weights = controller.parameters[: self.policy.size].reshape(self.given.shape) - self.given
        return self.searched.pack(np.append(weights[: self.mixing.shape[1]], weights[-1]))

    def trial(self, controller: Controller) -> Trial:
        """Every trial has the same command, so that their scores compare.

        It is the reference, or else the default, unless the system starts too near to that.
        """
        commands, space, start = self.commands, self.task.space, self.task.start
        if not commands.names:
            return Trial(controller)
        if self.task.reference:
            return Trial(
                controller, commands=np.array(self.task.reference[: self.task.horizon + 1])
            )
        low, high, default = np.array([commands.low, commands.high, commands.default])
        homes = np.array(
            [start.mean[space.index(name)] if start else 0.0 for name in commands.names]
        )
        move = LEAST_MOVE * (high - low)
        away = homes + np.where(high - homes >= homes - low, move, -move)
        return Trial(controller.with_setpoint(np.where(abs(default - homes) < move, away, default)))
