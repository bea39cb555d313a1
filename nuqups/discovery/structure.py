"""Which observations are angles, velocities, constants, goals, or functions of the others."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nuqups.discovery.circles import find_ellipses, find_turn
from nuqups.discovery.periods import find_periods
from nuqups.discovery.sparse import Term, select
from nuqups.discovery.steps import Steps, Table, rounded, thinned
from nuqups.problem.episode import Episode
from nuqups.problem.formula import symbol
from nuqups.problem.space import Space

UNEXPLAINED = 0.3  # of a position's motion, by its velocity
FOLLOWS = 0.03  # of an observation's sd: how closely a formula of the others must give it
LEAST_TO_FOLLOW, ROWS = 20, 600


class Link(NamedTuple):
    error: float
    position: int
    velocity: int
    gain: float
    zero: float  # what the velocity reads at rest


class Structure:
    """`settings` are for the task, and `derived` has a formula for each value that follows.

    Args:
        declared: The task's own settings. None of them is looked for, and no observation that
            they name leaves the state.
        fixed: The state must keep its entries and units, since the user's code reads it.
    """

    def __init__(
        self,
        space: Space,
        episodes: Sequence[Episode],
        declared: Mapping[str, Any],
        fixed: bool,
    ) -> None:
        self.space, self.episodes, self.declared, self.fixed = space, episodes, declared, fixed
        self.settings: dict[str, Any] = {}
        self.derived: dict[str, str] = {}
        self.velocities: dict[str, str] = dict(declared.get("velocities", {}))
        self.observed = np.concatenate([np.asarray(e.observations) for e in episodes])
        about_states = (
            "target",
            "limits",
            "stops",
            "setpoints",
            "tolerance",
            "angles",
            "positions",
        )
        self.spoken_for = {name for key in about_states for name in declared.get(key, ())}
        self.spoken_for |= {*self.velocities, *self.velocities.values(), *space.calibration}
        if self._open("ignore"):
            self._ignore_constants()
        if self._open("sine_cosine"):
            self._pair()
        if "angles" not in declared:
            self._find_wrapping()
        if not {"velocities", "positions"} & declared.keys():
            self._find_velocities()
        if "angles" not in declared:
            self._find_periodic()
        if self._open("ignore"):
            self._ignore_followers()

    def _open(self, key: str) -> bool:
        return not self.fixed and key not in self.declared

    def _set(self, **changes: Any) -> None:
        self.space = replace(self.space, **changes)
        self.settings |= {key: value for key, value in changes.items() if value}

    def _calibrate(self, name: str, zero: float, unit: float) -> bool:
        """Whether the observation now has this zero and unit."""
        if (zero, unit) == (0, 1):
            return True
        if self._open("calibration"):
            self._set(calibration={**self.space.calibration, name: [zero, unit]})
        return self._open("calibration")

    def _plain(self) -> list[str]:
        """The observations that are states, and of which nothing is known."""
        known = {*self.spoken_for, *self.space.angles, *self.velocities, *self.velocities.values()}
        return [n for n in self.space.observations if n in self.space.states and n not in known]

    def _column(self, name: str) -> int:
        return self.space.observations.index(name)

    @property
    def goals(self) -> list[str]:
        """The states that differ between episodes, and never change within one."""
        steps = Steps(self.space, self.episodes)
        fixed = ~steps.changes.any(0) & (np.ptp(steps.firsts, axis=0) > 0)
        return list(itertools.compress(self.space.states, fixed))

    def _ignore_constants(self) -> None:
        still = [n for n in self._plain() if not np.ptp(self.observed[:, self._column(n)])]
        if len(still) < len(self.space.states):
            self._set(ignore=still)

    def _pair(self) -> None:
        changing = np.any([np.ptp(np.asarray(e.observations), axis=0) for e in self.episodes], 0)
        columns = [column for column in map(self._column, self._plain()) if changing[column]]
        taken = {*self.space.observations, *self.space.actions}
        fresh = (name for i in itertools.count() if (name := f"angle{i}") not in taken)
        for ellipse in find_ellipses(self.observed, columns):
            names = [self.space.observations[column] for column in ellipse.columns]
            if all(map(self._calibrate, names, ellipse.centres, ellipse.radii)):
                self._set(sine_cosine={**self.space.sine_cosine, next(fresh): names})

    def _make_angle(self, name: str, turn: float | None) -> None:
        if turn is not None and self._calibrate(name, 0, rounded(turn / math.tau, 7)):
            self._set(angles=[*self.space.angles, name])

    def _find_wrapping(self) -> None:
        for name in self._plain():
            paths = [np.asarray(e.observations)[:, self._column(name)] for e in self.episodes]
            if np.ptp(np.concatenate(paths)):
                self._make_angle(name, find_turn(paths))

    def _find_velocities(self) -> None:
        states, used = self.space.states, set[int]()
        for link in sorted(_links(Steps(self.space, self.episodes))):
            if used & {link.position, link.velocity}:
                continue
            used |= {link.position, link.velocity}
            position, velocity = states[link.position], states[link.velocity]
            if not self._calibrate(velocity, link.zero, 1):
                continue
            self.velocities[position] = velocity
            # Which of a pair is the sine shows only in the direction that the angle turns.
            if link.gain < 0 and position in self.settings.get("sine_cosine", ()):
                pairs = self.space.sine_cosine
                self._set(sine_cosine={**pairs, position: list(pairs[position])[::-1]})
        if self.velocities:
            self.velocities = {n: self.velocities[n] for n in states if n in self.velocities}
            self.settings["velocities"] = self.velocities

    def _find_periodic(self) -> None:
        space, steps = self.space, Steps(self.space, self.episodes)
        settled = {*space.angles, *space.sine_cosine, *space.calibration}
        names = [
            n
            for n in self.velocities
            if n not in settled and steps.changes[:, space.index(n)].any()
        ]
        for name, turn in find_periods(steps, self.velocities, names).items():
            self._make_angle(name, turn)

    def _ignore_followers(self) -> None:
        steps, goals = Steps(self.space, self.episodes), self.goals
        if len(steps) < LEAST_TO_FOLLOW:
            return
        moving = {*self.velocities, *self.velocities.values()}
        for name in reversed([n for n in self._plain() if n not in goals]):
            values = steps.after[:, steps.space.index(name)]
            rows = thinned(np.arange(len(steps)), values, ROWS)
            others = [n for n in self.space.states if n != name]
            terms = [
                Term(symbol(n)) for n in others if not self.space.is_angle[self.space.index(n)]
            ]
            terms += waves(self.space, others)
            fit = select(
                terms, Table(steps.space, steps.after[rows], steps.actions[rows]), values[rows]
            )
            # Without a mechanism, slow states would pass for each other.
            close = FOLLOWS if moving else 1e-5
            if np.std(fit.values - values[rows]) < close * values[rows].std():
                self.derived[name] = f"({fit.formula()})"
                self._ignore(name, self.derived[name])
            elif moving and np.mean(values == np.median(values)) > 0.8:  # such as a contact's force
                self._ignore(name, f"({np.median(values):.6g})")

    def _ignore(self, name: str, formula: str) -> None:
        """`formula` takes its place in those of the values that follow from it."""
        self._set(ignore=[*self.space.ignore, name])
        whole = re.compile(rf"(?<![\w'.]){re.escape(symbol(name))}(?![\w'])")
        self.derived = {n: whole.sub(lambda _: formula, own) for n, own in self.derived.items()}


def waves(space: Space, names: Collection[str]) -> list[Term]:
    """Sines and cosines of each angle, and of the sums and differences of two."""
    angles = [symbol(n) for n in names if space.is_angle[space.index(n)]]
    terms = [Term(f"{wave}({angle})") for angle in angles for wave in ("cos", "sin")]
    for first, second in itertools.combinations(angles, 2):
        for wave, sign in itertools.product(("cos", "sin"), "+-"):
            terms.append(Term(f"{wave}({first} {sign} {second})", 1.5))
    return terms


def _links(steps: Steps) -> Iterator[Link]:
    """Each pair where one state changes by a multiple of the other, before or after the step."""
    span = min(max(len(steps) // 20, 1), 4)  # over several steps, sensor noise counts less

    def summed(values: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(values, span, axis=0).sum(-1)

    changes, before, after = map(summed, (steps.changes, steps.before, steps.after))
    moving = np.flatnonzero(steps.changes.any(0))
    for position, velocity in itertools.permutations(moving.tolist(), 2):
        if steps.space.is_angle[velocity] or len(steps) < 3:
            continue
        moved, old, new = changes[:, position], before[:, velocity], after[:, velocity]
        links = []
        for share, offset in itertools.product((0.0, 0.5, 0.75, 1.0), (False, True)):
            design = np.column_stack([old + share * (new - old), np.full(len(old), span * offset)])
            gain, drift = np.linalg.lstsq(design, moved)[0]
            size = moved.std() if offset else np.sqrt(np.mean(moved**2))
            error = np.sqrt(np.mean((design @ [gain, drift] - moved) ** 2)) / (size + 1e-300)
            if gain and (not offset or len(steps) >= 8):
                zero = rounded(-drift / gain) if offset else 0.0
                links.append(
                    Link((error + 1e-4) * (4 if offset else 1), position, velocity, gain, zero)
                )
        if links and min(links).error < UNEXPLAINED:
            yield min(links)
