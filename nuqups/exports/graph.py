"""A controller, and a trial's guard, as short lists of operations on vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from nuqups.policies.controller import Controller, require_known
from nuqups.policies.graph import Graph, Step, Value
from nuqups.policies.guard import SHYEST, Bands, Guard, measures
from nuqups.problem.space import Space
from nuqups.problem.window import Window


class Program(NamedTuple):
    steps: list[Step]
    outputs: dict[str, Value]


@dataclass(frozen=True)
class Slots:
    """Where a memory's numbers stand. All zeros is a memory that has been reset."""

    window: Window

    ACTED, READ = 0, 1  # flags: it holds an action, and it holds a reading

    @property
    def readings(self) -> range:
        """The last state, then as many of its changes as the next window needs."""
        size = len(self.window.system.states)
        return range(2, 2 + size * max(self.window.changes, 1))

    @property
    def actions(self) -> range:
        first = self.readings.stop
        return range(first, first + len(self.window.system.actions) * self.window.actions)

    @property
    def sums(self) -> range:
        return range(self.actions.stop, self.actions.stop + len(self.window.sums))

    @property
    def size(self) -> int:
        return 0 if self.window.plain else self.sums.stop


def trace(controller: Controller, trial: bool = False) -> Program:
    """To `action`, `fault` and any `memory`.

    The inputs are `observation`, the action limits `low` and `high`, and, where the controller has
    them, `memory` and `setpoint`. A trial has its guard's `added`, `least` and `most` too.
    """
    require_known(controller.policy)
    graph, space, window = Graph(), controller.space, controller.window
    low, high, added, least, most = (
        Value(name, len(space.actions)) for name in ("low", "high", "added", "least", "most")
    )
    observation = Value("observation", len(space.observations))
    setpoint = Value("setpoint", len(window.setpoints))
    fault = graph.add("nonfinite", observation, size=1)
    if window.setpoints:
        fault = graph.add("max", fault, graph.add("nonfinite", setpoint, size=1))
    seen = _state(graph, space, _unless(graph, fault, observation, 0.0))
    if not window.plain:
        seen = _recall(graph, controller, seen, setpoint, fault)

    action = controller.policy.export(graph, controller.parameters, seen)
    fault = graph.add("max", fault, graph.add("nan", action, size=1))
    if trial:
        action = graph.add("add", _clip(graph, action, low, high), added)
        action = _clip(graph, action, least, most)
    action = _clip(graph, _unless(graph, fault, action, controller.rest), low, high)
    if window.max_change:
        last = graph.take(seen, _indices(seen, window.parts[2])[: action.size])
        sides = (graph.rescale(last, 1.0, sign * np.array(window.max_change)) for sign in (-1, 1))
        action = _clip(graph, _clip(graph, action, *sides), low, high)

    outputs = {"action": action, "fault": fault}
    if not window.plain:
        outputs["memory"] = _remember(graph, window, seen, action, fault)
    return Program(graph.needed(*outputs.values()), outputs)


def _recall(
    graph: Graph, controller: Controller, state: Value, setpoint: Value, fault: Value
) -> Value:
    """The window, as `Memory.read` gives it."""
    window, slots, commands = controller.window, Slots(controller.window), controller.setpoints
    memory, turns = Value("memory", slots.size), math.tau * np.array(window.system.is_angle)
    read, acted = graph.take(memory, [slots.READ]), graph.take(memory, [slots.ACTED])
    before = graph.take(memory, list(slots.readings[: state.size]))
    if commands.home and turns.any():
        near = _where(graph, read, before, _constant(graph, fault, commands.home))
        state = graph.add("sub", state, _whole_turns(graph, graph.add("sub", state, near), turns))
    parts = [state]
    if window.changes:
        parts.append(_change(graph, state, _where(graph, read, before, state), turns))
    if window.changes > 1:
        parts.append(graph.take(memory, list(slots.readings[state.size :])))
    if window.actions:
        count, actions = len(controller.rest), graph.take(memory, list(slots.actions))
        rest = _constant(graph, fault, controller.rest)
        last = _where(graph, acted, graph.take(actions, list(range(count))), rest)
        still = graph.take(last, list(range(count)) * window.actions)
        parts.append(_where(graph, read, actions, still))
    if window.sums:
        parts.append(graph.take(memory, list(slots.sums)))
    if window.setpoints:
        sides = (_constant(graph, fault, side) for side in (commands.low, commands.high))
        parts.append(_clip(graph, _unless(graph, fault, setpoint, commands.default), *sides))
    return graph.join(*parts)


def _remember(graph: Graph, window: Window, seen: Value, action: Value, fault: Value) -> Value:
    """After a fault it forgets its readings, and goes on from its sums and its last action."""
    readings = graph.take(seen, list(range(len(Slots(window).readings))))
    flags = graph.affine(fault, np.array([[0.0, -1.0]]), 1.0)
    parts = [flags, _unless(graph, fault, readings, 0.0)]
    if window.actions:
        parts.append(action)
    if window.actions > 1:
        parts.append(graph.take(seen, _indices(seen, window.parts[2])[: -action.size]))
    if window.sums:
        low, high = (Value(name, action.size) for name in ("low", "high"))
        inside = graph.join(graph.add("less", low, action), graph.add("less", action, high))
        held = graph.affine(inside, -np.ones((inside.size, 1)), inside.size)
        errors = graph.affine(seen, *map(np.array, window.summands))
        errors = _unless(graph, graph.add("max", held, fault), errors, 0.0)
        parts.append(graph.add("add", graph.take(seen, _indices(seen, window.summed)), errors))
    return graph.join(*parts)


def trace_guard(guard: Guard, controller: Controller) -> Program:
    """`Guard.leeway`, from `observation` and `excitation` to `added`, `least` and `most`.

    `watch` goes in and out: a flag that there was a reading, then the fields of `Watch`.
    """
    graph, space = Graph(), controller.space
    observation = Value("observation", len(space.observations))
    excitation, size = Value("excitation", len(space.actions)), len(space.states)
    watch = Value("watch", 1 + size + excitation.size + 1)
    read, last, pushed, shyness = (
        graph.take(watch, _indices(watch, part))
        for part in (slice(1), slice(1, 1 + size), slice(1 + size, -1), slice(-1, None))
    )
    fault = graph.add("nonfinite", observation, size=1)
    state = _state(graph, space, _unless(graph, fault, observation, 0.0))
    before = _where(graph, read, last, state)
    change = _change(graph, state, before, math.tau * np.array(space.is_angle))

    def beyond(value: Value, most: float) -> Value:
        return graph.add("positive", graph.rescale(graph.add("abs", value), 1.0, -most))

    def outside(bands: Bands, moving: bool = False) -> list[Value]:
        flags = []
        for name, band in bands.items():
            index, (middle, reach, turn) = [space.index(name)], measures(space, name, band)
            centre = _constant(graph, fault, [middle])
            gap = _change(graph, graph.take(state, index), centre, np.array([turn]))
            speed = graph.take(change, index)
            ahead = graph.add("add", gap, graph.rescale(speed, guard.lookahead))
            flag, outward = beyond(ahead, reach), graph.add("mul", ahead, speed)
            flags.append(graph.add("min", flag, graph.add("positive", outward)) if moving else flag)
        return flags

    def any_of(flags: list[Value]) -> Value:
        return reduce(lambda a, b: graph.add("max", a, b), flags, fault)

    fast = [beyond(graph.take(change, [space.index(n)]), most) for n, most in guard.fastest.items()]
    wild, stopped = any_of(outside(guard.calm, moving=True) + fast), any_of(outside(guard.stop))
    least, most = (_constant(graph, fault, side) for side in guard.bounds(space))
    none = _constant(graph, fault, np.zeros(excitation.size))
    brakes = graph.add("less", graph.add("mul", excitation, pushed), none)
    bold = graph.take(graph.rescale(shyness, -1.0, 1.0), [0] * excitation.size)
    added = graph.add("mul", bold, excitation)
    added = _where(graph, wild, graph.add("mul", added, brakes), added)
    shyer = graph.rescale(shyness, 1 - guard.fading, guard.fading * SHYEST)
    pushed = graph.add("add", pushed, graph.rescale(graph.add("sub", added, pushed), guard.fading))
    outputs = {
        "added": added,
        "least": _unless(graph, stopped, least, controller.rest),
        "most": _unless(graph, stopped, most, controller.rest),
        "watch": graph.join(
            graph.rescale(fault, -1.0, 1.0), state, pushed, _where(graph, stopped, shyer, shyness)
        ),
    }
    return Program(graph.needed(*outputs.values()), outputs)


def _state(graph: Graph, space: Space, observation: Value) -> Value:
    if space.calibration:
        zeros, units = map(np.array, space.zeros_and_units)
        observation = graph.rescale(graph.rescale(observation, 1.0, -zeros), 1 / units)
    names, pool = list(space.observations), observation
    if space.sine_cosine:
        sines, cosines = (
            graph.take(observation, [names.index(name) for name in group])
            for group in zip(*space.sine_cosine.values(), strict=True)
        )
        pool = graph.join(observation, graph.add("atan2", sines, cosines))
    return graph.take(pool, [[*names, *space.sine_cosine].index(name) for name in space.states])


def _change(graph: Graph, state: Value, before: Value, turns: np.ndarray) -> Value:
    """`Space.difference`. `turns` is 2π for an angle, and else 0."""
    gap = graph.add("sub", state, before)
    return graph.add("sub", gap, _whole_turns(graph, gap, turns)) if turns.any() else gap


def _whole_turns(graph: Graph, gap: Value, turns: np.ndarray) -> Value:
    return graph.rescale(graph.add("floor", graph.rescale(gap, 1 / math.tau, 0.5)), turns)


def _indices(value: Value, part: slice) -> list[int]:
    return list(range(value.size))[part]


def _constant(graph: Graph, flag: Value, values: Sequence[float] | np.ndarray) -> Value:
    """`flag` only lends it the shape of the batch."""
    return graph.affine(flag, np.zeros((1, len(values))), np.array(values, dtype=float))


def _where(graph: Graph, flag: Value, yes: Value, no: Value) -> Value:
    return graph.add("where", graph.take(flag, [0] * yes.size), yes, no)


def _unless(
    graph: Graph, flag: Value, value: Value, instead: Sequence[float] | np.ndarray | float
) -> Value:
    return _where(graph, flag, _constant(graph, flag, np.broadcast_to(instead, value.size)), value)


def _clip(graph: Graph, value: Value, low: Value, high: Value) -> Value:
    return graph.add("min", graph.add("max", value, low), high)


def single_limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite float32 limits that lie inside the given ones."""
    most = float(np.finfo(np.float32).max)
    lower, upper = (np.clip(limit, -most, most).astype(np.float32) for limit in (low, high))
    return (
        np.where(lower < low, np.nextafter(lower, upper), lower),
        np.where(upper > high, np.nextafter(upper, lower), upper),
    )
