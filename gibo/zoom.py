"""Changes of scale that the likelihood cannot ask for, since it sees only the present scale."""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.local import LocalModel
from gibo.state import Stateful

SHRINK, GROW, LEAP = 0.6, 1.4, 2.0
PAR = 1.25  # a query within this many noise sd of the centre does as well as it
DISASTERS = 0.15
ROOM = 1.1  # the most growth, as a logarithm, that queries on a par can earn
MARCH = 1.3  # lengthscales of recent net travel, with each older step discounted by a fifth
SMOOTH = 0.1  # noise variance over the signal's, below which a march is no accident


def _widen(growth: float) -> float:
    return min(math.log(GROW), max(ROOM - growth, 0.0))


class Zoom(Stateful):
    """A success rule, as in evolution strategies. Answers are logarithms of a factor."""

    saved = ("streak", "path")

    def __init__(self, d: int) -> None:
        self.streak, self.path = 0, torch.zeros(d, dtype=torch.float64)

    def after_queries(self, model: LocalModel, values: Tensor, growth: float) -> float:
        """In, when every query is clearly worse than the centre; out, when many are on a par."""
        if not len(model.gp.values):
            return _widen(growth)  # nothing has worked yet
        here = model.gp.kernel(torch.zeros_like(self.path))[0] @ model.gp.weights
        noise = math.sqrt(model.noise)
        on_a_par = (model.standardised(values) - here > -PAR * noise).double()
        if model.disastrous(values).double().mean() > DISASTERS or not on_a_par.any():
            self.streak += 1
            return math.log(SHRINK) * min(max(self.streak - 1, 1), 3)
        self.streak = 0
        if model.risk_gp is not None or on_a_par.mean() <= 0.3:
            return 0.0
        return _widen(growth)

    def after_step(self, model: LocalModel, step: Tensor) -> float:
        """Out, after a long straight march."""
        self.path = 0.8 * self.path + step
        return math.log(LEAP) if self.path.norm() > MARCH and model.noise < SMOOTH else 0.0


class Ladder(Stateful):
    """For a guess of the units so wrong that all results look alike: try others in turn."""

    saved = ("level", "tolerance", "tried", "hits")
    RATIO, RUNGS, PROBES = 4.0, (-1, 1, -2, 2, -3, 3, -4, 4, -5, 5, -6, -7), 3

    def __init__(self, radius: float) -> None:
        self.radius, self.level, self.tolerance = radius, 0.0, 0.0
        self.tried = self.PROBES * len(self.RUNGS)
        self.hits: list[int] = []

    def begin(self, flat: Tensor) -> None:
        self.level, self.tolerance = float(flat.mean()), 3.5 * float(flat.std(correction=0))
        self.tried, self.hits = 0, []

    def active(self, pending: int = 0) -> bool:
        return self.tried + pending < self.PROBES * len(self.RUNGS)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        rung = self.RUNGS[(self.tried + len(pending)) // self.PROBES]
        direction = torch.from_numpy(rng.standard_normal(pending.shape[-1]))
        return self.radius * self.RATIO**rung * direction / direction.norm()

    def observe(self, points: Tensor, values: Tensor) -> float | None:
        """The factor for the units, once two results on one rung stand out, or one far out."""
        self.tried += len(values)
        for point, gap in zip(points, (values - self.level).abs(), strict=True):
            if not (gap > self.tolerance and point.any()):
                continue
            rung = round(math.log(point.norm() / self.radius, self.RATIO))
            if rung in self.hits or gap > 2 * self.tolerance:
                self.tried = self.PROBES * len(self.RUNGS)
                return self.RATIO**rung
            self.hits = [*self.hits, rung]
        return None
