"""Which observations are angles, velocities, constants, goals, or functions of the others."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nuqups.discovery.circles import find_ellipses, find_turn
from nuqups.discovery.links import find_links
from nuqups.discovery.periods import find_periods
from nuqups.discovery.sparse import EXACT, SHORT, Fit, Term, select
from nuqups.discovery.steps import Steps, Table, rounded, thinned
from nuqups.problem.episode import Episode
from nuqups.problem.formula import names_in, symbol
from nuqups.problem.space import Space

FOLLOWS = 0.03  # of an observation's sd: how closely a formula of the others must give it
EXACTLY = 1e-4  # of that sd: an error that only rounding explains
CLEARLY = 5.0  # times smaller: the error with a goal in each episode, beside that without
LEAST_TO_FOLLOW, ROWS = 20, 600


class Structure:
    """`settings` are for the task, and `followers` has a formula for each value that follows.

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
        self.followers: dict[str, str] = {}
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

    def complete(self) -> None:
        """Find all but the constants and pairs. It takes time that a hopeless system is spared."""
        declared = self.declared
        if "angles" not in declared:
            self._find_wrapping()
        if not {"velocities", "positions"} & declared.keys():
            self._find_velocities()
        if "angles" not in declared:
            self._find_joints()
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
        named = {*self.declared.get("goals", ()), *self.settings.get("goals", ())}
        return [n for n, own in zip(self.space.states, fixed, strict=True) if own or n in named]

    def _ignore_constants(self) -> None:
        still = [n for n in self._plain() if not np.ptp(self.observed[:, self._column(n)])]
        if len(still) < len(self.space.states):
            self._set(ignore=still)

    def _pair(self) -> None:
        changing = np.any([np.ptp(np.asarray(e.observations), axis=0) for e in self.episodes], 0)
        columns = [column for column in map(self._column, self._plain()) if changing[column]]
        for ellipse in find_ellipses(self.observed, columns):
            names = [self.space.observations[column] for column in ellipse.columns]
            if all(map(self._calibrate, names, ellipse.centres, ellipse.radii)):
                self._set(sine_cosine={**self.space.sine_cosine, self._fresh("angle"): names})

    def _make_angle(self, name: str, turn: float | None) -> None:
        if turn is not None and self._calibrate(name, 0, rounded(turn / math.tau, 7)):
            self._set(angles=[*self.space.angles, name])

    def _find_wrapping(self) -> None:
        for name in self._plain():
            paths = [np.asarray(e.observations)[:, self._column(name)] for e in self.episodes]
            if np.ptp(np.concatenate(paths)):
                self._make_angle(name, find_turn(paths))

    def _fresh(self, stem: str) -> str:
        space = self.space
        taken = {*space.observations, *space.actions, *space.states}
        return next(name for i in itertools.count() if (name := f"{stem}{i}") not in taken)

    def _derive(self, stem: str, formula: str, replaced: str) -> str:
        """The name of a new state, which takes an observation's place."""
        name, space = self._fresh(stem), self.space
        self._set(derived={**space.derived, name: formula}, ignore=[*space.ignore, replaced])
        return name

    def _find_velocities(self) -> None:
        mixable = self._plain() if self._open("derived") and self._open("ignore") else []
        for link, own in find_links(Steps(self.space, self.episodes), mixable):
            if len(link.weights) > 1:
                self.velocities[link.position] = self._derive("rate", link.formula, own)
            elif self._calibrate(own, link.zero, 1):
                self.velocities[link.position] = own
            # Which of a pair is the sine shows only in the direction that the angle turns.
            if link.gain < 0 and link.position in self.settings.get("sine_cosine", ()):
                pairs = self.space.sine_cosine
                self._set(sine_cosine={**pairs, link.position: list(pairs[link.position])[::-1]})
        if self.velocities:
            states = self.space.states
            self.velocities = {n: self.velocities[n] for n in states if n in self.velocities}
            self.settings["velocities"] = self.velocities

    def _find_joints(self) -> None:
        """Positions whose waves give another observation, as an arm's joints give its tip."""
        steps, space = Steps(self.space, self.episodes), self.space
        lengths = [n for n in self.velocities if n in space.observations and n not in space.angles]
        if not lengths or len(steps) < LEAST_TO_FOLLOW:
            return
        steps = Steps(replace(space, angles=[*space.angles, *lengths]), self.episodes)
        joints = set[str]()
        for name in set(self._plain()) - set(self.goals):
            fit, error = _following(steps, name, self.velocities, within=True)
            if error < EXACTLY and fit.price <= SHORT:
                joints |= names_in(fit.formula())
        for name in lengths:
            self._make_angle(name, math.tau if name in joints else None)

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
        moving = [*self.velocities, *self.velocities.values()]
        close = FOLLOWS if moving else EXACT  # without a mechanism, slow states pass for each other
        for name in reversed([n for n in self._plain() if n not in goals]):
            others = [n for n in steps.space.states if n != name and n in self.space.states]
            drivers = [n for n in moving or others if n not in {*goals, *self.space.derived}]
            offset, left = _following(steps, name, drivers, within=True)
            # Over a few episodes, any goal would pass for a multiple of another's offset.
            fit, error = _following(steps, name, [*drivers, *goals] if left < close else others)
            values = steps.after[:, steps.space.index(name)]
            if left < close and error > max(EXACTLY, CLEARLY * left) and self._open("derived"):
                self._add_goal(name, offset)
            elif error < close:
                self._ignore(name, f"({fit.formula()})", follows=True)
            elif moving and np.mean(values == np.median(values)) > 0.8:  # such as a contact's force
                self._ignore(name, f"({np.median(values):.6g})")

    def _add_goal(self, offset: str, fit: Fit) -> None:
        """`offset` is this fit, plus a number that each episode has of its own."""
        rest = replace(fit, weights=-fit.weights).formula(0.0)
        goal = self._derive("goal", f"{symbol(offset)} + {rest}".replace("+ -", "- "), offset)
        self.settings["goals"] = [*self.settings.get("goals", ()), goal]
        self._substitute(offset, f"({goal} - ({rest}))", follows=True)

    def _ignore(self, name: str, formula: str, follows: bool = False) -> None:
        self._set(ignore=[*self.space.ignore, name])
        self._substitute(name, formula, follows)

    def _substitute(self, name: str, formula: str, follows: bool) -> None:
        """`formula` takes its place in those of the values that follow from it."""
        whole = re.compile(rf"(?<![\w'.]){re.escape(symbol(name))}(?![\w'])")
        self.followers = {n: whole.sub(lambda _: formula, own) for n, own in self.followers.items()}
        self.followers |= {name: formula} if follows else {}


def _following(
    steps: Steps, name: str, names: Collection[str], within: bool = False
) -> tuple[Fit, float]:
    """A formula of `names` for a state, and its held-out error as a share of the state's sd.

    `within` leaves each episode a constant of its own.
    """
    rows = thinned(np.arange(len(steps)), steps.after[:, steps.space.index(name)], ROWS)
    table = Table(steps.space, steps.after[rows], steps.actions[rows])
    episodes, known = np.searchsorted(steps.lasts, rows) * within, ~steps.held_out[rows]

    @cache
    def column(formula: str) -> np.ndarray:
        values = table(formula)
        means = np.bincount(episodes, values * known) / np.bincount(episodes, known).clip(1)
        return values - within * means[episodes]

    lines = [Term(symbol(n)) for n in names if not steps.space.is_angle[steps.space.index(n)]]
    values = column(symbol(name))
    fit = select([*lines, *waves(steps.space, names)], column, values, known + 1e-12)
    return fit, np.sqrt(np.mean((fit.values - values)[~known] ** 2)) / (values.std() + 1e-300)


def waves(space: Space, names: Collection[str]) -> list[Term]:
    """Sines and cosines of each angle, and of the sums and differences of two."""
    angles = [symbol(n) for n in names if space.is_angle[space.index(n)]]
    terms = [Term(f"{wave}({angle})") for angle in angles for wave in ("cos", "sin")]
    for first, second in itertools.combinations(angles, 2):
        for wave, sign in itertools.product(("cos", "sin"), "+-"):
            terms.append(Term(f"{wave}({first} {sign} {second})", 1.5))
    return terms
