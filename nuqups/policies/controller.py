"""A policy with its parameters: the thing that runs on the real system."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from nuqups.errors import InputError, require, require_choice
from nuqups.policies.families import POLICIES, Policy
from nuqups.policies.torch_policy import TorchPolicy
from nuqups.problem.rest import nearest_zero
from nuqups.problem.space import Space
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
        rest: The (F,) action that an export gives after a fault; by default the nearest to 0.
        window: What it remembers, if anything. `policy.space` is then the window's.

    Example:
        >>> policy = nuqups.load_policy("runs/car")
        >>> action = policy([-0.5, 0.0])
    """

    def __init__(
        self,
        policy: Policy,
        parameters: ArrayLike,
        rest: ArrayLike | None = None,
        window: Window | None = None,
    ) -> None:
        self.policy, self.window = policy, window or Window(policy.space)
        self.space = self.window.system
        self.parameters = np.array(parameters, dtype=np.float64)
        valid = self.parameters.shape == (policy.length,)
        require(valid, f"the policy takes {policy.length} parameters")
        require(np.isfinite(self.parameters).all(), "the policy's parameters must be finite")
        law, space = policy.bind(self.parameters), self.space
        self.rest = np.array(nearest_zero(space) if rest is None else rest, dtype=np.float64)
        valid = self.rest.shape == (len(space.actions),) and all(np.isfinite(self.rest))
        require(valid, f"the rest action needs a number for each of {list(space.actions)}")
        # The same as calling it but without the checks, for inner loops.
        self.act = law if space.observes_state else lambda values: law(space.state(values))
        self._law = law
        self._memory: tuple[np.ndarray, np.ndarray] | None = None
        if not self.window.plain:
            self.act = self._act_with_memory

    def _act_with_memory(self, observation: np.ndarray) -> np.ndarray:
        window, state = self.window, self.space.state(observation)
        if self._memory is None:
            seen = window.begin(state, self.rest)
        else:
            seen = window.advance(*self._memory, state)
        action = window.restrained(seen, self._law(seen))
        self._memory = seen, action.copy()
        return action

    def with_parameters(self, parameters: ArrayLike) -> "Controller":
        return Controller(self.policy, parameters, self.rest, self.window)

    def __call__(self, observation: ArrayLike) -> np.ndarray:
        values = np.asarray(observation, dtype=np.float64)
        names = list(self.space.observations)
        require(values.shape[-1:] == (len(names),), f"expected {names}, got shape {values.shape}")
        require(np.isfinite(values).all(), "the observation holds a NaN or an infinity")
        action = self.act(values)
        return action.astype(np.int64) if self.policy.space.discrete else action

    def reset(self) -> None:
        """Call before each episode: it clears the memory of a policy that has one."""
        self._memory = None

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A torch policy's learned parameters, for `load_state_dict` of the user's own module."""
        if not isinstance(self.policy, TorchPolicy):
            raise InputError(f"policy={self.policy.kind} is no torch module: see `to_dict`")
        return self.policy.state_dict(self.parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return Controller, (self.policy, self.parameters, self.rest, self.window)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that survive JSON."""
        require_known(self.policy)
        policy = {"kind": self.policy.kind, **asdict(self.policy)}
        return {
            "policy": policy,
            "parameters": self.parameters.tolist(),
            "rest": self.rest.tolist(),
        } | ({} if self.window.plain else {"window": asdict(self.window)})

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Controller":
        options = dict(values["policy"])
        policy = make_policy(Space(**options.pop("space")), **options)
        window = values.get("window") and Window.from_dict(values["window"])
        return cls(policy, values["parameters"], values.get("rest"), window)
