"""Measuring the noise, by running the best trial again."""

import math

import torch

from gibo.adaptive.tunables import Tunables
from gibo.search import History, Results
from gibo.state import Stateful

FIRST = 2  # results before the first repeat
SPACING = 4  # the count grows so many times until the next, and far more if chance is ruled out
SAME_POINT = 1e-12  # of a range
ROUNDING = 1e-10  # of the values' spread


class Repeats(Stateful):
    """Two equal results may be chance, as with counts, so repeats go on while all agree."""

    saved = ("due", "noise_free")

    def __init__(self, history: History, tunables: Tunables) -> None:
        self.history = history
        self.due: float = FIRST if tunables.repeats else math.inf
        self.noise_free = False

    @property
    def too_early(self) -> bool:
        """With so few results, no model would choose better than the best of them."""
        return self.history.count <= FIRST and self.due < math.inf

    def note(self, new: Results, missed: bool) -> None:
        """Of results that are about to join the history. `missed`: one was meant as the repeat."""
        old, count = self.history.results, self.history.count
        if self.due == math.inf or not len(old := old[old.values.isfinite()]):
            return
        for i in new.values.isfinite().nonzero()[:, 0].tolist():
            gap, twin = (old.points - new.points[i]).abs().amax(-1).min(0)
            if gap <= SAME_POINT and self.due < math.inf:
                self.noise_free = _agree(old, int(twin), new[i : i + 1])
                value = float(new.values[i])
                chance = value == float(f"{value:.7g}") or (old.values == value).sum() > 1
                due = SPACING * max(count, old.points.shape[1]) * (1 if chance else SPACING**2)
                self.due = due if self.noise_free else math.inf
        if missed and count >= self.due:  # the rig does not return to the same point
            self.due = math.inf


def _agree(old: Results, twin: int, again: Results) -> bool:
    before = torch.cat([old.values[:, None], old.constraints], -1)
    now = torch.cat([again.values, again.constraints[0]])[: before.shape[1]]
    spread = (before - before[twin]).abs().nanmedian(0).values
    return not ((now - before[twin]).abs() > ROUNDING * spread + 1e-14 * now.abs()).any()
