"""A policy with its parameters: the thing that runs on the real system."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from nuqups.errors import InputError, require, require_choice
from nuqups.policies.families import POLICIES, Policy
from nuqups.policies.guard import Leeway
from nuqups.policies.memory import Memory
from nuqups.policies.torch_policy import TorchPolicy
from nuqups.problem.rest import fault_action, nearest_zero, rest_action
from nuqups.problem.setpoints import Command, Setpoints
from nuqups.problem.space import Space
from nuqups.problem.task import Task
from nuqups.problem.window import Window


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


class Controller:
    """Maps observations to actions in NumPy: (D,) -> (F,) or (B, D) -> (B, F).

    Args:
        policy: The family, with the names and limits in `policy.space`.
        parameters: Its parameter vector.
        rest: The (F,) action that the system is under after a reset; by default the nearest to 0.
        window: What it remembers, if anything. `policy.space` is then the window's.
        setpoints: What may be commanded, and what is by default.
        fault: The (F,) action once a sensor has failed; by default the nearest to 0.

    Example:
        >>> policy = nuqups.load_policy("runs/car")
        >>> action = policy([-0.5, 0.0])
        >>> action = nuqups.load_policy("runs/servo")([0.1], setpoint={"angle": 0.3})
    """

    def __init__(
        self,
        policy: Policy,
        parameters: ArrayLike,
        rest: ArrayLike | None = None,
        window: Window | None = None,
        setpoints: Setpoints | None = None,
        fault: ArrayLike | None = None,
    ) -> None:
        self.policy, self.window = policy, window or Window(policy.space)
        self.space, self.setpoints = self.window.system, setpoints or Setpoints()
        valid = self.window.setpoints in ((), self.setpoints.names)
        require(valid, f"the policy needs the ranges of its set-points {self.window.setpoints}")
        self.parameters = np.array(parameters, dtype=np.float64)
        valid = self.parameters.shape == (policy.length,)
        require(valid, f"the policy takes {policy.length} parameters")
        require(np.isfinite(self.parameters).all(), "the policy's parameters must be finite")
        law, space = policy.bind(self.parameters), self.space
        self.rest = np.array(nearest_zero(space) if rest is None else rest, dtype=np.float64)
        valid = self.rest.shape == (len(space.actions),) and all(np.isfinite(self.rest))
        require(valid, f"the rest action needs a number for each of {list(space.actions)}")
        self.fault = np.array(nearest_zero(space) if fault is None else fault, dtype=np.float64)
        self._law, self._default = law, np.array(self.setpoints.default)
        self._memory = Memory(self.window, self.rest, self.setpoints.home)
        self._remembers = not self.window.plain

    @classmethod
    def for_task(
        cls,
        task: Task,
        policy: Policy,
        parameters: ArrayLike,
        rest: ArrayLike | None = None,
        window: Window | None = None,
    ) -> "Controller":
        """With the task's set-points and fault action, and by default its rest action."""
        rest = rest_action(task) if rest is None else rest
        fault = fault_action(task.space, task.fault, task.rest)
        return cls(policy, parameters, rest, window, task.commands, fault)

    def act(
        self,
        observation: np.ndarray,
        setpoint: np.ndarray | None = None,
        leeway: Leeway | None = None,
    ) -> np.ndarray:
        """A call without the checks, for inner loops. A trial gives its `leeway`."""
        seen = self.space.state(observation)
        if self._remembers:
            seen = self._memory.read(seen, self._default if setpoint is None else setpoint)
        action = self._law(seen)
        if leeway is not None:
            action = np.clip(action + leeway.added, leeway.low, leeway.high)
        if self._remembers:
            action = self.window.restrained(seen, action)
            self._memory.action = action.copy()
        return action

    def with_parameters(self, parameters: ArrayLike) -> "Controller":
        return Controller(
            self.policy, parameters, self.rest, self.window, self.setpoints, self.fault
        )

    def with_setpoint(self, values: ArrayLike) -> "Controller":
        """The same law with these (S,) set-points as its default command."""
        setpoints = self.setpoints.with_default(values)
        return Controller(
            self.policy, self.parameters, self.rest, self.window, setpoints, self.fault
        )

    def checked(self, observation: ArrayLike) -> np.ndarray:
        values = np.asarray(observation, dtype=np.float64)
        names = list(self.space.observations)
        require(values.shape[-1:] == (len(names),), f"expected {names}, got shape {values.shape}")
        require(np.isfinite(values).all(), "the observation holds a NaN or an infinity")
        return values

    def __call__(self, observation: ArrayLike, setpoint: Command = None) -> np.ndarray:
        values = self.checked(observation)
        command = None if setpoint is None else self.setpoints.values(setpoint, values.shape[:-1])
        action = self.act(values, command)
        return action.astype(np.int64) if self.space.discrete else action

    def reset(self) -> None:
        """Call before each episode: it clears the memory of a policy that has one."""
        self._memory.reset()

    def applied(self, action: ArrayLike) -> None:
        """Say which action was really applied, where it was not the one that the policy gave.

        Args:
            action: Of the shape that the last call returned; after `reset`, the action so far.

        Example:
            >>> policy.reset()
            >>> policy.applied([35.0])  # take over from a heater that runs at 35%
        """
        values = np.array(action, dtype=np.float64)
        valid = values.shape[-1:] == self.rest.shape and np.isfinite(values).all()
        require(valid, f"the action needs a finite number for each of {list(self.space.actions)}")
        if self._memory.seen is not None:
            values = np.broadcast_to(values, self._memory.action.shape)
        self._memory.action = values.clip(self.space.low, self.space.high)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A torch policy's learned parameters, for `load_state_dict` of the user's own module."""
        if not isinstance(self.policy, TorchPolicy):
            raise InputError(f"policy={self.policy.kind} is no torch module: see `to_dict`")
        return self.policy.state_dict(self.parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return Controller, (
            self.policy,
            self.parameters,
            self.rest,
            self.window,
            self.setpoints,
            self.fault,
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values that survive JSON."""
        require_known(self.policy)
        policy = {"kind": self.policy.kind, **asdict(self.policy)}
        values = {
            "policy": policy,
            "parameters": self.parameters.tolist(),
            "rest": self.rest.tolist(),
            "fault": self.fault.tolist(),
        }
        if not self.window.plain:
            values["window"] = asdict(self.window)
        if self.setpoints.home:
            values["setpoints"] = asdict(self.setpoints)
        return values

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Controller":
        options = dict(values["policy"])
        policy = make_policy(Space(**options.pop("space")), **options)
        window = values.get("window") and Window.from_dict(values["window"])
        setpoints = Setpoints.from_dict(values.get("setpoints", {}))
        return cls(
            policy, values["parameters"], values.get("rest"), window, setpoints, values.get("fault")
        )
