"""A policy with its parameters: the thing that runs on the real system."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from nuqups.errors import InputError, require, require_choice
from nuqups.policies.families import POLICIES, Policy
from nuqups.policies.step import Memory, Step
from nuqups.policies.torch_policy import TorchPolicy
from nuqups.problem.readings import Credible, credible_readings
from nuqups.problem.rest import fault_action, nearest_zero, rest_action
from nuqups.problem.setpoints import Command, Setpoints
from nuqups.problem.space import Space
from nuqups.problem.task import Task
from nuqups.problem.window import Window

log = logging.getLogger(__name__)
FIELDS = ("policy", "parameters", "rest", "window", "setpoints", "fault", "credible", "gains")


def make_policy(space: Space, kind: str | torch.nn.Module | Policy, **options: Any) -> Policy:
    """A policy for a task's space.

    Args:
        space: The task's names and limits.
        kind: A family's name, or a module that maps the state to the action before squashing.
        options: The family's settings: `squash`, `bias` and `units`.

    Example:
        >>> policy = nuqups.make_policy(task.space, "linear", squash="clip")
    """
    if isinstance(kind, Policy):
        require_known(kind)
        require(kind.space == space and not options, "the policy was made for another task")
        return kind
    if isinstance(kind, torch.nn.Module):
        for key in options:
            require_choice("setting of a torch policy", key, ["squash"])
        return TorchPolicy.of(space, kind, **options)
    require_choice("policy", kind, POLICIES)
    known = [entry.name for entry in fields(POLICIES[kind]) if entry.name != "space"]
    for key in options:
        require_choice(f"setting of policy={kind}", key, known)
    return POLICIES[kind](space, **options)


def require_known(policy: Policy) -> None:
    """A subclass would be stored or exported as its parent, and so act differently."""
    require(
        POLICIES.get(getattr(policy, "kind", "")) is type(policy),
        f"{type(policy).__name__} is not one of nuqups' policies, so it cannot be stored or "
        "exported; write your own law as a torch.nn.Module, and give that as the policy",
    )


class Gains(NamedTuple):
    """The named gains behind a controller, and what its policy is of the law that has them."""

    values: dict[str, float]
    law: Literal["exact", "linear copy", "none"]


class Controller:
    """Maps observations to actions in NumPy: (D,) -> (F,) or (B, D) -> (B, F).

    A discrete action has no last axis. A bad reading holds the last action, and several in a row
    give the fault action, for as long as `faulted` says.

    Args:
        policy: The family, with the names and limits in `policy.space`.
        parameters: Its parameter vector.
        rest: The (F,) action that the system is under after a reset; by default the nearest to 0.
        window: What it remembers, if anything. `policy.space` is then the window's.
        setpoints: What may be commanded, and what is by default.
        fault: The (F,) action once a sensor has failed; by default the nearest to 0.
        credible: Which readings can be true; by default any that is finite.
        gains: Where it stands for a controller whose gains were tuned, those.

    Example:
        >>> policy = nuqups.load_policy("runs/car")
        >>> action = policy([-0.5, 0.0])
        >>> action = nuqups.load_policy("runs/servo")([0.1], setpoint={"angle": 0.3})
    """

    memory: Memory

    def __init__(
        self,
        policy: Policy,
        parameters: ArrayLike,
        rest: ArrayLike | None = None,
        window: Window | None = None,
        setpoints: Setpoints | None = None,
        fault: ArrayLike | None = None,
        credible: Credible | None = None,
        gains: Gains | None = None,
    ) -> None:
        self.gains = gains
        self.policy, self.window = policy, window or Window(policy.space)
        self.space, self.setpoints = self.window.system, setpoints or Setpoints()
        valid = self.window.setpoints in ((), self.setpoints.names)
        require(valid, f"the policy needs the ranges of its set-points {self.window.setpoints}")
        self.parameters = np.array(parameters, dtype=np.float64)
        valid = self.parameters.shape == (policy.length,)
        require(valid, f"the policy takes {policy.length} parameters")
        require(np.isfinite(self.parameters).all(), "the policy's parameters must be finite")
        self.rest, self.fault = self._action("rest", rest), self._action("fault", fault)
        self.credible = credible or Credible.anything(self.space)
        self.step = Step(
            policy,
            self.parameters,
            self.window,
            self.setpoints,
            self.rest,
            self.fault,
            self.credible,
        )
        self._default = np.array(self.setpoints.default)
        self.reset()

    def _action(self, name: str, given: ArrayLike | None) -> np.ndarray:
        space = self.space
        action = np.array(nearest_zero(space) if given is None else given, dtype=np.float64)
        valid = action.shape == (len(space.actions),) and np.isfinite(action).all()
        require(valid, f"the {name} action needs a number for each of {list(space.actions)}")
        return action.clip(space.low, space.high)

    @classmethod
    def for_task(
        cls,
        task: Task,
        policy: Policy,
        parameters: ArrayLike,
        rest: ArrayLike | None = None,
        window: Window | None = None,
    ) -> "Controller":
        """With the task's set-points and its safeguards, and by default its rest action."""
        rest = rest_action(task) if rest is None else rest
        return cls(policy, parameters, rest, window, task.commands).safeguarded(task)

    def safeguarded(self, task: Task) -> "Controller":
        """With the task's fault action, and the readings that are credible by it."""
        fault = fault_action(self.space, task.fault, task.rest)
        return self._with(fault=fault, credible=credible_readings(task, self.space))

    def with_parameters(self, parameters: ArrayLike) -> "Controller":
        return self._with(parameters=parameters)

    def with_setpoint(self, values: ArrayLike) -> "Controller":
        """The same law with these (S,) set-points as its default command."""
        return self._with(setpoints=self.setpoints.with_default(values))

    def with_gains(self, gains: Gains) -> "Controller":
        return self._with(gains=gains)

    def _with(self, **changes: Any) -> "Controller":
        return Controller(**{name: getattr(self, name) for name in FIELDS} | changes)

    def __call__(
        self,
        observation: ArrayLike,
        setpoint: Command = None,
        upcoming: Mapping[str, ArrayLike] | ArrayLike | None = None,
    ) -> np.ndarray:
        values = self.checked(observation)
        batch = values.shape[:-1]
        command = self._default if setpoint is None else self.setpoints.values(setpoint, batch)
        ahead = None if upcoming is None else self.setpoints.coming(upcoming, command, batch)
        return self.presented(self.act(values, command, ahead))

    def act(
        self,
        observation: np.ndarray,
        setpoint: np.ndarray | None = None,
        upcoming: np.ndarray | None = None,
    ) -> np.ndarray:
        """A call on arrays that fit: (..., D), (..., S) and (..., K, S) to (..., F)."""
        memory, command = self.recall(observation), self._default if setpoint is None else setpoint
        with np.errstate(all="ignore"):
            return self.keep(self.step(memory, self.space.state(observation), command, upcoming))

    def recall(self, observation: np.ndarray) -> Memory:
        """The memory, with a row for each of a batch."""
        batch, own = observation.shape[:-1], self.memory.missed.shape[:-1]
        if own == batch:
            return self.memory
        if self._called:
            require(
                self.window.plain,
                f"the policy remembers a batch of shape {own}, and this one has {batch}: "
                "call reset() first",
            )
            self.reset()
        return Memory(*(np.broadcast_to(part, (*batch, part.shape[-1])) for part in self.memory))

    def keep(self, memory: Memory) -> np.ndarray:
        """Take on the memory after a step, and give its action."""
        if np.count_nonzero(memory.faulted) and not self.memory.faulted.any():
            action = dict(zip(self.space.actions, self.fault.tolist(), strict=True))
            log.warning("The readings are bad, so the action goes to %s until they return.", action)
        self.memory, self._called = memory, True
        return memory.action.copy()

    @property
    def faulted(self) -> Any:
        """Whether the last call gave the fault action; for a batch, by row."""
        return self.memory.faulted[..., 0] > 0

    def checked(self, observation: ArrayLike) -> np.ndarray:
        values = np.asarray(observation, dtype=np.float64)
        if values.shape[-1:] != (len(self.space.observations),):
            raise InputError(f"expected {list(self.space.observations)}, got shape {values.shape}")
        return values

    def presented(self, action: np.ndarray) -> np.ndarray:
        """As the environment's action space has it."""
        return action.astype(np.int64)[..., 0][()] if self.space.discrete else action

    def reset(self) -> None:
        """Call before each episode: it clears the memory."""
        self.memory, self._called = Memory(*map(np.zeros, self.step.sizes)), False

    def applied(self, action: ArrayLike) -> None:
        """Say which action was really applied, where it was not the one that the policy gave.

        Args:
            action: Of the shape that the last call returned; after `reset`, the action so far.

        Example:
            >>> policy.reset()
            >>> policy.applied([35.0])  # take over from a heater that runs at 35%
        """
        values, space = np.array(action, dtype=np.float64), self.space
        values = values[..., None] if space.discrete and values.shape[-1:] != (1,) else values
        valid = values.shape[-1:] == self.rest.shape and np.isfinite(values).all()
        require(valid, f"the action needs a finite number for each of {list(space.actions)}")
        if self._called:
            values = np.broadcast_to(values, self.memory.action.shape)
        acted = np.ones_like(self.memory.missed)
        self.memory = self.memory._replace(acted=acted, action=values.clip(space.low, space.high))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A torch policy's learned parameters, for `load_state_dict` of the user's own module."""
        if not isinstance(self.policy, TorchPolicy):
            raise InputError(f"policy={self.policy.kind} is no torch module: see `to_dict`")
        return self.policy.state_dict(self.parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return Controller, tuple(getattr(self, name) for name in FIELDS)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that survive JSON."""
        require_known(self.policy)
        policy = {"kind": self.policy.kind, **asdict(self.policy)}
        values = {
            "policy": policy,
            "parameters": self.parameters.tolist(),
            "rest": self.rest.tolist(),
            "fault": self.fault.tolist(),
            "credible": asdict(self.credible),
        }
        if not self.window.plain:
            values["window"] = asdict(self.window)
        if self.setpoints.home:
            values["setpoints"] = asdict(self.setpoints)
        if self.gains:
            values["gains"] = self.gains._asdict()
        return values

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Controller":
        options = dict(values["policy"])
        policy = make_policy(Space(**options.pop("space")), **options)
        window = values.get("window") and Window.from_dict(values["window"])
        setpoints = Setpoints.from_dict(values.get("setpoints", {}))
        rest, fault, credible = map(values.get, ("rest", "fault", "credible"))
        credible = credible and Credible(**{key: tuple(own) for key, own in credible.items()})
        gains = Gains(**values["gains"]) if "gains" in values else None
        return cls(policy, values["parameters"], rest, window, setpoints, fault, credible, gains)
