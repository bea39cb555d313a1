"""A controller as a short list of operations on vectors, from observation to action."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nuqups.errors import InputError
from nuqups.policies.controller import Controller
from nuqups.policies.families import Greedy, Parts, Policy


@dataclass(frozen=True)
class Value:
    name: str
    size: int


@dataclass(frozen=True)
class Step:
    operation: str
    result: Value
    inputs: tuple[Value, ...]
    constants: tuple[np.ndarray, ...]


@dataclass
class Graph:
    steps: list[Step] = field(default_factory=list)

    def add(self, operation: str, *arguments: Any, size: int | None = None) -> Value:
        """Arguments are values, then constants. The result is as long as the first by default."""
        inputs = tuple(a for a in arguments if isinstance(a, Value))
        constants = tuple(np.asarray(a) for a in arguments[len(inputs) :])
        result = Value(f"v{len(self.steps)}", size or inputs[0].size)
        self.steps.append(Step(operation, result, inputs, constants))
        return result

    def take(self, x: Value, indices: list[int]) -> Value:
        whole = indices == list(range(x.size))
        return x if whole else self.add("take", x, indices, size=len(indices))

    def join(self, *values: Value) -> Value:
        return self.add("join", *values, size=sum(value.size for value in values))

    def affine(self, x: Value, matrix: np.ndarray, bias: Any = 0.0) -> Value:
        size = matrix.shape[1]
        return self.add("affine", x, matrix, np.broadcast_to(bias, size), size=size)

    def rescale(self, x: Value, factor: Any, offset: Any = 0.0) -> Value:
        return self.add(
            "rescale", x, np.broadcast_to(factor, x.size), np.broadcast_to(offset, x.size)
        )


def trace(controller: Controller) -> list[Step]:
    """The steps from the value named `observation`; the last one gives the action."""
    graph, policy = Graph(), controller.policy
    space, parts = policy.space, policy.unpack(controller.parameters)
    basis = _basis(graph, policy, parts, _features(graph, policy, parts))
    drive = graph.affine(basis, parts["readout"], parts.get("bias", 0.0))
    if space.discrete:
        choice = graph.add("positive" if drive.size == 1 else "argmax", drive, size=1)
        action = graph.rescale(choice, 1.0, space.low)
    else:
        unit = _squashed(graph, policy, parts, drive)
        action = graph.rescale(unit, space.action_radius, space.action_centre)
    graph.add("limit", action, space.low, space.high, rest_action(policy))
    return graph.steps


def rest_action(policy: Policy) -> np.ndarray:
    """What stands in for an action that is not a number: the one nearest to zero."""
    return np.clip(0.0, policy.space.low, policy.space.high)


def _features(graph: Graph, policy: Policy, parts: Parts) -> Value:
    space = policy.space
    names, observation = list(space.observations), Value("observation", len(space.observations))
    pool = observation
    if space.sine_cosine:
        sines, cosines = (
            graph.take(observation, [names.index(name) for name in group])
            for group in zip(*space.sine_cosine.values(), strict=True)
        )
        pool = graph.join(observation, graph.add("atan2", sines, cosines))
    state = graph.take(pool, [[*names, *space.sine_cosine].index(name) for name in space.states])
    if embedded := [i for i, angle in enumerate(policy.embedded) if angle]:
        angles, size = graph.take(state, embedded), state.size
        pool = graph.join(state, graph.add("sin", angles), graph.add("cos", angles))
        order = [size + embedded.index(i) if i in embedded else i for i in range(size)]
        state = graph.take(pool, [*order, *range(size + len(embedded), pool.size)])
    # Two steps, so that a large shift cancels before it is scaled.
    return graph.rescale(graph.rescale(state, 1.0, -parts["shift"]), 1 / parts["scale"])


def _basis(graph: Graph, policy: Policy, parts: Parts, features: Value) -> Value:
    if policy.kind in ("linear", "linear_sum"):
        return features
    if policy.kind == "mlp":
        return graph.add("tanh", graph.affine(features, parts["hidden"], parts["hidden_bias"]))
    if policy.kind not in ("rbf", "greedy", "local_linear"):
        raise InputError(f"a policy of kind {policy.kind!r} cannot be exported")
    centres, weights = parts["centres"], -0.5 * np.exp(-2 * parts["log_widths"])
    closeness = graph.add("distances", features, centres, weights, size=len(centres))
    if policy.kind != "local_linear":
        return graph.add("exp", closeness)
    size = features.size
    affine = graph.affine(features, np.eye(size, size + 1), np.eye(size + 1)[-1])
    return graph.add("outer", graph.add("softmax", closeness), affine, size=policy.basis_size)


def _squashed(graph: Graph, policy: Policy, parts: Parts, drive: Value) -> Value:
    if isinstance(policy, Greedy):
        best = graph.add("argmax", drive, size=1)
        return graph.add("row", best, policy.choices, size=len(policy.space.actions))
    if policy.squash == "sine98":
        sines = graph.add("sin", graph.join(drive, graph.rescale(drive, 3.0)))
        drive = graph.affine(sines, np.kron([[9 / 8], [1 / 8]], np.eye(drive.size)))
    elif policy.squash != "clip":
        drive = graph.add({"sine": "sin", "tanh": "tanh"}[policy.squash], drive)
    if policy.kind == "linear_sum":
        shares = np.exp(parts["mix"] - parts["mix"].max())
        mixing = np.kron(shares[:, None] / shares.sum(), np.eye(len(policy.space.actions)))
        return graph.affine(drive, mixing)
    return drive


def single_limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite float32 limits that lie inside the given ones."""
    most = float(np.finfo(np.float32).max)
    lower, upper = (np.clip(limit, -most, most).astype(np.float32) for limit in (low, high))
    return (
        np.where(lower < low, np.nextafter(lower, upper), lower),
        np.where(upper > high, np.nextafter(upper, lower), upper),
    )
