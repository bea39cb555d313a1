"""Choosing a model's family, memory and fit by one score: its forecasts of held-out steps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from nuqups.models.base import Dynamics
from nuqups.models.forecasts import HELD_OUT, Forecasts, shortened
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.polynomial.mean import Polynomial
from nuqups.models.structures import Fits, Structure
from nuqups.problem.window import Window

MEMORIES = 0, 1, 2, 3, 5, 8, 13, 20  # changes in a window, tried in turn until two gain nothing
PRODUCTS = 3, 10  # the most for each of a polynomial's outputs
MANY_STATES = 12  # with more, only the fewest products are tried, to bound the time
WIDEST = 48  # entries of a window that is tried unasked
ROWS_FOR_ENTRY = 4  # that such a window needs
LEAST_STEPS, PLENTY = 5, 1000  # held-out steps: fewer tell nothing, and more tell no more
PENALTY = 2.0  # over the root of the held-out steps, for each e-fold of weights
FEW_DATA = 0.6  # the size that counts for the families whose priors suit few data
MECHANICS = 0.5  # its errors count so much: it holds far from its data, and held-out steps are near
BEHIND = 1.0  # a candidate whose score is so far behind is not fitted to all steps, to save time
BY_HEART = 1.0  # a fit whose own steps are easier than this has learned them by heart
GOOD = 0.06  # a mechanism with a relative error this small is spared its rivals, to save time
MOST_OPTIMISM = 1.6  # beyond this, held-out steps were beyond the data, where variances grow anyway


class Choice:
    """Each candidate is fitted without the last quarter of every episode, and forecasts that."""

    def __init__(self, whole: Fits) -> None:
        self.task, self.whole = whole.task, whole
        self.known = Fits(whole.task, shortened(whole.episodes))
        self.steps = sum(int(HELD_OUT * len(actions)) for _, actions in whole.episodes)
        self.forecasts = cache(lambda window: Forecasts(self.task, whole.episodes, window))
        self.error = cache(lambda structure: self.error_of(self.known.quick(structure)))

    @property
    def possible(self) -> bool:
        return self.steps >= LEAST_STEPS

    def error_of(self, dynamics: Dynamics) -> float:
        """The log of its error on the held-out steps, relative to taking the state as still."""
        forecasts = self.forecasts(dynamics.window or Window(self.task.space))
        return forecasts.filtered(dynamics)[1].score.item()

    def score(self, structure: Structure) -> float:
        """`error`, with a penalty for more weights and memory than the plainest linear model's."""
        space = self.task.space
        # For angles its basis is exact. For lengths it is a polynomial, and no better far away.
        favoured = structure.kind == Mechanism.kind and any(space.is_angle)
        size = FEW_DATA if favoured or structure.kind == "gp" else 1.0
        if structure.kind == Polynomial.kind:
            mean, states = self.known.mean(structure), len(space.states)
            assert isinstance(mean, Polynomial)
            size = int(mean.weights.count_nonzero()) + len(mean.window.space.states)
            size /= states * (2 + states + len(space.actions))
        size *= (
            1 + len(space.states) - len(self.task.disturbances)
            if structure.with_gp and structure.kind != "gp"
            else 1
        )
        penalty = PENALTY * math.log(size) / math.sqrt(min(self.steps, PLENTY))
        return self.error(structure) + penalty + favoured * math.log(MECHANICS)

    def final_score(self, structure: Structure) -> float:
        """`score`, with half of its error from the fit to all steps, which is the one to be used.

        A few held-out steps are a noisy judge, and that fit may take other terms.
        """
        own = self.whole.filtered(structure)[1].score.item()
        gap = own - self.error(structure)
        return self.score(structure) + max(gap, -BY_HEART) / 2

    def best(self, mechanism: Structure | None) -> Structure:
        """A mechanism has GPs where it leaves states out."""
        task, means, with_gps = self.task, [], []
        if mechanism is not None and mechanism.with_gp:
            with_gps.append(mechanism)
        elif mechanism is not None:
            if self._is_complete(mechanism) or self.error(mechanism) < math.log(GOOD):
                return mechanism
            means.append(mechanism)
        linear, sparse = self.polynomials()
        means += [s for one in (linear, sparse) for s in (one, replace(one, multistep=True))]
        best = self._winner(means)
        if self._is_complete(replace(best, multistep=False)):
            return best
        # A long memory also makes up for a nonlinearity, so the GPs take the sparse mean's.
        with_gps += [
            replace(s, with_gp=True) for s in (best, replace(sparse, products=0, midway=False))
        ]
        # Set-points call for a model that holds beyond its data, where a plain GP knows nothing.
        if not (task.needs_memory or task.setpoints):
            with_gps.append(Structure("gp", Window(task.space)))
        return self._winner([best, *with_gps])

    def _is_complete(self, structure: Structure) -> bool:
        """Whether it leaves only noise, of more steps than any mean would."""
        return self.steps >= 2 * LEAST_STEPS and self.whole.leaves_only_noise(structure)

    def _winner(self, candidates: list[Structure]) -> Structure:
        bar = min(map(self.score, candidates)) + BEHIND
        return min((each for each in candidates if self.score(each) <= bar), key=self.final_score)

    def polynomials(self) -> tuple[Structure, Structure]:
        """The best one with all linear terms, and the best sparse one."""
        linear = [Structure(Polynomial.kind, *pair, with_gp=False) for pair in self._windows()]
        if not self.possible:
            return linear[0], linear[0]
        sparse: list[Structure] = []
        for plain in linear:
            sparse.append(min(self._grown(plain), key=self.score))
            if min(sparse, key=self.score) in sparse[:-2]:
                break
        best = min(linear, key=self.score)  # a resonance may show only past those memories
        return best, min(*sparse, *self._grown(best), key=self.score)

    def _grown(self, linear: Structure) -> Iterator[Structure]:
        """Sparse ones on the same window. A whole state may move in continuous time."""
        continuous = [True] if self.task.velocities else [True, False]
        for midway in [False] if linear.window.changes else continuous:
            for products in PRODUCTS:
                yield (structure := replace(linear, products=products, midway=midway))
                mean = self.known.mean(structure)
                if isinstance(mean, Polynomial) and (
                    mean.most_products < products or mean.weights.shape[1] > MANY_STATES
                ):
                    break

    def _windows(self) -> Iterator[tuple[Window, int]]:
        """Ever longer ones, within what the task declares, each with its likeliest delay."""
        task, whole = self.task, self.whole
        memories = [n for n in MEMORIES if n or not task.positions]
        if task.memory is not None:
            memories = [task.memory]
        elif task.velocities and not task.positions:  # only actions can be late
            memories = [0]
        guess = whole.likeliest_delay(min(memories, key=lambda n: abs(n - 1)))
        delays = [max(guess + step, 0) for step in (0, -1, 1, -guess)]
        delays = delays if task.delay is None else [task.delay]
        rows = sum(len(actions) for _, actions in self.known.episodes)
        for memory in memories:
            size = len(Window(task.space, memory, memory).space.states)
            if memory > memories[0] and size > min(WIDEST, rows / ROWS_FOR_ENTRY):
                return
            taps = [max(memory - 1, 0), max(memory, 1)] if task.memory is None else [memory]
            yield whole.likeliest(
                (Window(task.space, memory, delay + tap), delay) for delay in delays for tap in taps
            )

    def optimism(self, structure: Structure) -> float:
        """How much larger the errors are on steps that a fit has not seen."""
        if not self.possible:
            return 1.0
        gap = self.error(structure) - self.error_of(self.whole.quick(structure))
        return min(max(math.exp(gap), 1.0), MOST_OPTIMISM)
