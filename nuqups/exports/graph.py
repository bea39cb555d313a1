"""A controller as a short list of operations on vectors, from observation to action."""

import numpy as np

from nuqups.policies.controller import Controller, require_known
from nuqups.policies.graph import Graph, Step, Value
from nuqups.problem.space import Space


def trace(controller: Controller) -> list[Step]:
    """The steps from the value named `observation`; the last one gives the action."""
    graph, policy, space = Graph(), controller.policy, controller.policy.space
    require_known(policy)
    action = policy.export(graph, controller.parameters, _state(graph, space))
    graph.add("limit", action, space.low, space.high, controller.rest)
    return graph.needed()


def _state(graph: Graph, space: Space) -> Value:
    names, observation = list(space.observations), Value("observation", len(space.observations))
    pool = observation
    if space.sine_cosine:
        sines, cosines = (
            graph.take(observation, [names.index(name) for name in group])
            for group in zip(*space.sine_cosine.values(), strict=True)
        )
        pool = graph.join(observation, graph.add("atan2", sines, cosines))
    return graph.take(pool, [[*names, *space.sine_cosine].index(name) for name in space.states])


def single_limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite float32 limits that lie inside the given ones."""
    most = float(np.finfo(np.float32).max)
    lower, upper = (np.clip(limit, -most, most).astype(np.float32) for limit in (low, high))
    return (
        np.where(lower < low, np.nextafter(lower, upper), lower),
        np.where(upper > high, np.nextafter(upper, lower), upper),
    )
