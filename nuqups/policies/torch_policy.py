"""The user's `torch.nn.Module` as a policy."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from nuqups.errors import InputError, require
from nuqups.policies.base import Parts, Policy
from nuqups.problem.arrays import Array, constant, library
from nuqups.problem.lbfgs import minimise
from nuqups.problem.space import Space
from nuqups.tracing.lowering import lower
from nuqups.tracing.program import Program, Steps
from nuqups.tracing.symbols import Symbol
from nuqups.tracing.trace import trace_rows

MAX_WEIGHTS = 100_000
FIT_STEPS, FIT_STATES = 40, 1024  # of L-BFGS in an imitation, and the most states that it sees


@dataclass(frozen=True)
class TorchPolicy(Policy):
    """action = squash(module(state)), from the module's trace and with no need of its code.

    The weights are the module's trainable parameters. A gain and a bias follow, which are never
    learned: they are 1 and 0, but for the zero policy.
    """

    steps: Steps = field(default_factory=list, repr=False)  # from the state and each parameter
    tensors: dict[str, list[int]] = field(default_factory=dict)  # the parameters' shapes, by name
    initial: list[float] = field(default_factory=list, repr=False)  # the weights as given
    reads: int | None = None  # of a window of the past, the module sees this many: the present
    kind = "torch"
    takes_memory = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.steps, "a torch policy is made from a module: nuqups.train(policy=module)")
        require(self.bias, "policy.bias does not apply to a torch module")
        _ = self.program  # refuses what it must not run

    @classmethod
    def of(cls, space: Space, module: torch.nn.Module, **options: Any) -> "TorchPolicy":
        """The module is copied, so the user's own stays as it is."""
        module, label = copy.deepcopy(module).cpu().eval(), type(module).__name__
        free = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
        count = sum(parameter.numel() for parameter in free.values())
        require(
            0 < count <= MAX_WEIGHTS,
            f"the policy {label} has {count} trainable weights, and needs 1 to {MAX_WEIGHTS}",
        )

        def drive(state: Tensor, *values: Tensor) -> Tensor:
            result = torch.func.functional_call(module, dict(zip(free, values, strict=True)), state)
            require(isinstance(result, Tensor), f"it gave a {type(result).__name__}")
            fits = result.numel() == len(state) * len(space.actions)
            require(fits, f"for {len(state)} states it gave the shape {tuple(result.shape)}")
            return result

        weights = list(free.values())
        try:
            program = trace_rows(drive, [len(space.states)], weights, weights[0].dtype)
        except InputError as error:
            raise InputError(
                f"the policy {label} must map a tensor of states {space.states} to one of actions "
                f"{list(space.actions)}, but {error}"
            ) from error
        shapes = {name: list(parameter.shape) for name, parameter in free.items()}
        initial = torch.cat([weight.flatten() for weight in weights]).tolist()
        traced: dict[str, Any] = {"steps": program.steps, "reads": len(space.states)}
        return cls(space, tensors=shapes, initial=initial, **traced, **options)

    @property
    def fits_a_window(self) -> bool:
        """A window does not say which angles to wrap, so it cannot have sines and cosines."""
        return not self.space.sine_cosine

    @cached_property
    def program(self) -> Program:
        return Program(self.steps)

    @cached_property
    def embedded(self) -> tuple[bool, ...]:
        return (False,) * len(self.space.states)

    @property
    def size(self) -> int:
        return len(self.initial)

    @property
    def basis_size(self) -> int:
        """About as many states as pin the law down."""
        return min(self.size, FIT_STATES)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int]]:
        fixed = {"gain": (1, 1), "bias": (1, self.outputs)}
        normalisation = {"shift": (1, self.inputs), "scale": (1, self.inputs)}
        return {"weights": (1, self.size)} | fixed | normalisation

    @cached_property
    def first_layer(self) -> tuple[str, str] | None:
        """The names of the weight and bias of a linear layer, if the state enters only that.

        Such a layer can undo any shift and scale, so the search may normalise the state.
        """
        names = ["", *self.tensors]

        def sole_user(place: int) -> list[Any]:
            users = [step for step in self.steps if step[0] != "constant"]
            users = [step for step in users for at in _places(step[1]) if at == place]
            return users[0] if len(users) == 1 else ["", []]

        layer = sole_user(0)
        if layer[0] != "addmm.default" or layer[2] or _places(layer[1])[1] != 0:
            return None
        bias, _, transposed = _places(layer[1])
        if transposed < len(names) or sole_user(transposed) is not layer:
            return None
        turn = self.steps[transposed - len(names)]
        if turn[0] != "permute.default":
            return None
        [weight] = _places(turn[1])
        own = max(weight, bias) < len(names) and sole_user(weight) is turn
        return (names[weight], names[bias]) if own and sole_user(bias) is layer else None

    def _split(self, weights: Tensor) -> list[Tensor]:
        shapes = self.tensors.values()
        pieces = weights.split([math.prod(shape) for shape in shapes])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def state_dict(self, parameters: np.ndarray) -> dict[str, Tensor]:
        """The trainable parameters under which the user's module gives this policy's drive."""
        parts = self.unpack(torch.tensor(parameters))
        require(parts["gain"] == 1, "this is the zero policy: nothing has been learned yet")
        values = dict(zip(self.tensors, self._split(parts["weights"][0]), strict=True))
        if self.first_layer:
            weight, bias = self.first_layer
            values[weight] = values[weight] / parts["scale"][: self.reads]
            values[bias] = values[bias] - values[weight] @ parts["shift"][: self.reads]
        return values

    def pack(self, weights: Array, shift: Array = 0.0, scale: Array = 1.0) -> Array:
        fixed = 0 * weights[..., :1] + constant((1.0,) + (0.0,) * self.outputs, weights)
        return super().pack(library(weights).concatenate([weights, fixed], -1), shift, scale)

    def features(self, parts: Parts, state: Array) -> Array:
        if paired := len(self.space.sine_cosine):
            # A model's angles wind on, while those from a sine and a cosine never do.
            xp, angles = library(state), state[..., -paired:]
            angles = xp.atan2(xp.sin(angles), xp.cos(angles))
            state = xp.concatenate([state[..., :-paired], angles], -1)
        return super().features(parts, state)

    def readout(self, parts: Parts) -> Callable[[Array], Array]:
        if isinstance(parts["weights"], np.ndarray):
            return self._numpy_readout(parts)
        weights, gain = parts["weights"][..., 0, :], parts["gain"]

        def single(own: Tensor, rows: Tensor) -> Tensor:
            return self.program.rows(rows[..., : self.reads], shared=self._split(own))

        def drive(features: Tensor) -> Tensor:
            if weights.ndim == 1:
                flat = single(weights, features.reshape(-1, self.inputs))
                return gain[0] * flat.reshape(*features.shape[:-1], self.outputs)
            batch = features.shape[:-2]
            each = weights.expand(*batch, -1).reshape(-1, self.size)
            flat = torch.vmap(single)(each, features.flatten(0, -3))
            return gain * flat.unflatten(0, batch)

        return drive

    def _numpy_readout(self, parts: Parts) -> Callable[[Array], Array]:
        tensors = {name: torch.tensor(part) for name, part in parts.items()}
        law = self.readout(tensors)

        def drive(features: Array) -> Array:
            if not isinstance(features, Symbol):
                return law(torch.from_numpy(features)).numpy()
            weights = self._split(tensors["weights"][0])
            return parts["gain"][0] * lower(self.program, features[: self.reads], weights)

        return drive

    def resting(self, rest: np.ndarray, *, responsive: bool = False) -> np.ndarray:
        parts = self.unpack(super().resting(rest, responsive=responsive))
        return self.join(parts | {"weights": np.array(self.initial), "gain": np.zeros(1)})

    def start(self, states: Tensor, rng: np.random.Generator) -> Parts:
        parts = super().start(states, rng)
        parts["weights"], parts["gain"] = states.new_tensor([self.initial]), parts["gain"] + 1
        if self.first_layer is None:
            parts["shift"], parts["scale"] = 0 * parts["shift"], torch.ones_like(parts["scale"])
        return parts

    def random(self, states: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        parameters = self.join(self.start(states, rng)).repeat(count, 1)
        weights = parameters[:, : self.size]
        noise = np.exp(rng.uniform(-1, 1, (count, 1))) * rng.normal(size=weights.shape)
        weights += states.new_tensor(noise) * weights.abs().mean().clamp_min(0.1)
        return parameters

    def fit(self, parts: Parts, states: Tensor, drives: Tensor, ridge: float) -> Tensor:
        stride = math.ceil(len(states) / FIT_STATES)
        features, wanted = self.features(parts, states[::stride]), drives[:, ::stride].detach()
        features = features.detach().expand(len(drives), -1, -1)
        weights = parts["weights"].repeat(len(drives), 1, 1).requires_grad_()

        def loss() -> Tensor:
            found = self.readout(parts | {"weights": weights})(features)
            misfit = torch.nn.functional.huber_loss(found, wanted, reduction="none").mean((1, 2))
            moves = (weights - parts["weights"]).square().sum((1, 2))
            # Under a logarithm, a hard fit in the batch does not drown an easy one.
            return (misfit + ridge * moves + 1e-12).log().sum()

        minimise(loss, [weights], maxiter=FIT_STEPS, maxcor=30)
        parameters = self.join(parts).repeat(len(drives), 1)
        parameters[:, : self.size] = weights.detach()[:, 0]
        return parameters


def _places(arguments: Any) -> list[int]:
    """The values that a step reads."""
    leaves = tree_leaves(arguments, is_leaf=lambda entry: isinstance(entry, dict))
    return [leaf["value"] for leaf in leaves if isinstance(leaf, dict) and "value" in leaf]
