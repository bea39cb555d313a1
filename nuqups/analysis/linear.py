"""Where a model rests, and the model and a policy as linear systems about that point.

Both are treated as functions of their windows, so any kind of either will do.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import control
import numpy as np
import torch
from scipy.optimize import least_squares

from nuqups.errors import require
from nuqups.models.base import Dynamics
from nuqups.policies.controller import Controller
from nuqups.problem.glitches import Pair
from nuqups.problem.task import Task
from nuqups.problem.window import Window

# Slopes are secants, whose half-widths are these shares of the data's sd. Those over speeds and
# actions are wide, since the slope of dry friction or of a dead zone holds for no real motion.
POSITIONS, SPEEDS, ACTIONS = 0.05, 0.75, 1.0
CORNERS = 512  # of the box that the wide secants span, at which the model is tried
POLICY_STEP = 1e-5  # of the data's sd, for a policy's slopes, which its limits must not flatten
NEARNESS = 1e-4  # weighs the distance from the first guess, so that it decides only among equals
STILL = 0.05  # of a usual step: a point that drifts faster is no equilibrium

Function = Callable[[np.ndarray], np.ndarray]  # over a batch


@dataclass(frozen=True)
class OperatingPoint:
    state: np.ndarray
    action: np.ndarray
    sums: np.ndarray  # of a policy that has any


def slopes(function: Function, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
    ahead, behind = np.split(function(point + np.vstack([np.diag(steps), -np.diag(steps)])), 2)
    return (ahead - behind).T / (2 * steps)


def joint_slopes(function: Function, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """With all axes moved at once, since a push may act in full only on what is already moving."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (CORNERS, len(point))) * (steps > 0)
    ahead, behind = np.split(function(point + np.vstack([signs, -signs]) * steps), 2)
    return np.linalg.lstsq(signs, (ahead - behind) / 2)[0].T / np.where(steps > 0, steps, 1)


@dataclass(frozen=True)
class Linearisation:
    task: Task
    dynamics: Dynamics
    episodes: Sequence[Pair]

    @cached_property
    def window(self) -> Window:
        return self.dynamics.window or Window(self.task.space)

    @cached_property
    def _data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each real step's state, action and change of state."""
        space = self.task.space
        paths = [space.state(observations) for observations, _ in self.episodes]
        before, after = (np.concatenate([p[cut] for p in paths]) for cut in np.s_[:-1, 1:])
        actions = np.concatenate([actions for _, actions in self.episodes])
        return before, actions, space.difference(after, before)

    @cached_property
    def _spreads(self) -> list[np.ndarray]:
        states, actions, changes = self._data
        sizes = states.std(0), actions.std(0), np.sqrt(np.square(changes).mean(0))
        return [np.where(size > 0, size, 1.0) for size in sizes]

    @torch.no_grad()
    def _following(self, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.dynamics.mean(torch.tensor(windows), torch.tensor(actions)).numpy()

    def _drift(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Of a system that has been still, as shares of a usual step."""
        following = self._following(self.window.begin(states, actions), actions)
        drift = self.task.space.difference(following, states) / self._spreads[2]
        return np.delete(drift, self._disturbances, -1)

    @property
    def _disturbances(self) -> list[int]:
        return list(map(self.task.space.index, self.task.disturbances))

    def equilibrium(self, held: Mapping[str, float]) -> OperatingPoint:
        """The plant's, with the `held` states at their values, sought from the nearest data."""
        space, (states, actions, _), spreads = self.task.space, self._data, self._spreads
        fixed = list(map(space.index, held))
        wanted = np.array(space.vector(held, 0.0))
        gaps = (space.difference(states, wanted) / spreads[0])[:, fixed]
        # Of equals the latest count, which with nothing held show where the policy has gone.
        nearest = np.argsort(-np.square(gaps).sum(1), kind="stable")[-1 - len(states) // 20 :]
        state, action = (np.median(values[nearest], 0) for values in (states, actions))
        state[list(map(space.index, self.task.velocities.values()))] = 0
        state[fixed] = wanted[fixed]
        units = np.concatenate(spreads[:2])
        units[[*fixed, *self._disturbances]] = 0
        point, drift = _solved(
            lambda points: self._drift(*np.split(points, [len(state)], -1)),
            np.concatenate([state, action]),
            units,
        )
        require(drift < STILL, f"the model has no state of rest at {dict(held)}")
        return OperatingPoint(*np.split(point, [len(state)]), np.zeros(0))  # type: ignore[call-arg]

    def loop_equilibrium(self, controller: Controller, near: OperatingPoint) -> OperatingPoint:
        """The closed loop's, under the controller's default set-points."""
        window, law = _free(controller)
        cuts, radius = np.cumsum([len(near.state), len(near.action)]), self.task.space.action_radius

        def residuals(points: np.ndarray) -> np.ndarray:
            states, actions, sums = np.split(points, cuts, -1)
            seen = _still(controller, states, actions, sums)
            summed = (
                window.advance(seen, actions, states)[:, window.summed] - sums
                if window.sums
                else sums
            )
            return np.hstack([self._drift(states, actions), (law(seen) - actions) / radius, summed])

        sums = _sums_for(controller, near)
        units = np.concatenate([*self._spreads[:2], 1 + np.abs(sums)])
        units[self._disturbances] = 0
        point, drift = _solved(residuals, np.concatenate([near.state, near.action, sums]), units)
        require(drift < STILL, "on the model, the loop has no state of rest near its target")
        return OperatingPoint(*np.split(point, cuts))

    def _slopes(self, function: Function, centre: np.ndarray) -> np.ndarray:
        """Over the model's window, and then over the action."""
        window, (states, actions, changes) = self.window, self._spreads
        pushes = [ACTIONS * actions] * (window.actions + 1)
        widths = np.concatenate([SPEEDS * states, *[SPEEDS * changes] * window.changes, *pushes])
        wide = np.ones(len(widths), bool)
        wide[: len(states)] = [n in self.task.velocities.values() for n in self.task.space.states]
        widths[~wide] *= POSITIONS / SPEEDS
        moving = joint_slopes(function, centre, widths * wide)
        return np.where(wide, moving, slopes(function, centre, widths))

    def plant(self, point: OperatingPoint, dt: float | bool = True) -> control.StateSpace:
        """From the actions' deviations to the states'. Its own state is the model's window."""
        window, size = self.window, len(self.window.space.states)

        def advanced(points: np.ndarray) -> np.ndarray:
            seen, actions = np.split(points, [size], -1)
            following = self._following(seen, actions)
            following[:, self._disturbances] = point.state[self._disturbances]
            return window.advance(seen, actions, following)

        centre = np.concatenate([window.begin(point.state, point.action), point.action])
        a, b = np.split(self._slopes(advanced, centre), [size], 1)
        return control.ss(a, b, np.eye(len(point.state), size), 0, dt)

    def sensors(self, point: OperatingPoint) -> np.ndarray:
        """The matrix from the states' deviations to the observations'."""

        def read(states: np.ndarray) -> np.ndarray:
            return self.task.space.observed(torch.tensor(states)).nan_to_num().numpy()

        return slopes(read, point.state, POLICY_STEP * self._spreads[0])

    def policy(self, controller: Controller, point: OperatingPoint) -> control.StateSpace:
        """From the states' deviations to the actions'. It remembers its last window and action."""
        window, law = _free(controller)
        setpoint = np.array(controller.setpoints.default)
        seen = _still(controller, point.state, point.action, point.sums)
        cuts = np.cumsum([len(seen), len(point.action)])

        def advanced(points: np.ndarray) -> np.ndarray:
            before, actions, states = np.split(points, cuts, -1)
            now = window.commanded(window.advance(before, actions, states), setpoint)
            return np.hstack([now, law(now)])

        states, actions, _ = self._spreads
        sizes = np.concatenate([np.resize(states, len(seen)), actions, states])
        centre = np.concatenate([seen, point.action, point.state])
        a, b = np.split(slopes(advanced, centre, POLICY_STEP * sizes), cuts[1:], 1)
        return control.ss(a, b, a[cuts[0] :], b[cuts[0] :], True)


def _free(controller: Controller) -> tuple[Window, Function]:
    """Its window and law. A rate limit never binds for small signals."""
    return replace(controller.window, max_change=()), controller.policy.bind(controller.parameters)


def _still(
    controller: Controller, state: np.ndarray, action: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    window = controller.window
    seen = np.array(window.begin(state, action, np.array(controller.setpoints.default)))
    if window.sums:
        seen[..., window.summed] = sums
    return seen


def _sums_for(controller: Controller, point: OperatingPoint) -> np.ndarray:
    """Sums that give about the point's action, since a law at its limit shows no slope."""
    count, (_, law) = len(controller.window.sums), _free(controller)
    if not count:
        return np.zeros(0)
    rng, rows = np.random.default_rng(0), 1024
    sums = rng.choice([-1, 1], (rows, count)) * 10 ** rng.uniform(-3, 5, (rows, count))
    seen = _still(controller, np.tile(point.state, (rows, 1)), point.action, sums)
    return sums[np.abs((law(seen) - point.action) / controller.space.action_radius).sum(1).argmin()]


def _solved(residuals: Function, first: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, float]:
    """The root nearest to `first`, and its largest residual. An entry whose unit is 0 stays."""

    def misfit(moves: np.ndarray) -> np.ndarray:
        return np.hstack([residuals(first + units * moves), NEARNESS * moves])

    found = least_squares(
        lambda move: misfit(move[None])[0],
        np.zeros_like(first),
        lambda move: slopes(misfit, move, np.full_like(move, 1e-4)),
        max_nfev=50,
    )
    return first + units * found.x, float(np.abs(found.fun[: -len(first)]).max())
