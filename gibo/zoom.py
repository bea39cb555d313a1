"""Changes of scale that the likelihood cannot ask for, since it sees only the present scale."""

import math

import torch
from torch import Tensor

from gibo.local import LocalModel
from gibo.state import Stateful

SHRINK, GROW, LEAP = 0.6, 1.4, 2.0
PAR = 1.25  # a query within this many noise sd of the centre does as well as it
CLEARANCE = 1.4  # lengthscales to keep from the second nearest disaster
ROOM = 0.7  # the most growth, as a logarithm, that queries on a par can earn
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
        """In, beside disasters or when every query is worse than the centre; out on a plateau."""
        if not len(model.gp.values):
            return _widen(growth)  # nothing has worked yet
        here = model.gp.kernel(torch.zeros_like(self.path))[0] @ model.gp.weights
        noise = math.sqrt(model.noise)
        on_a_par = (model.standardised(values) - here > -PAR * noise).double()
        disasters = model.risk.disasters.norm(dim=-1).sort().values
        # Once nearly all are on a par, closer queries would show only noise.
        if len(disasters) > 1 and disasters[1] < CLEARANCE and on_a_par.mean() < 0.8:
            return math.log(max(disasters[1] / CLEARANCE, 1 / LEAP))
        if not on_a_par.any():
            self.streak += 1
            return math.log(SHRINK) * min(max(self.streak - 1, 1), 3)
        self.streak = 0
        rough = growth < 0 and model.noise > SMOOTH  # a closer look has shown only bumps
        return _widen(growth) if not len(disasters) and (rough or on_a_par.mean() > 0.3) else 0.0

    def after_step(self, model: LocalModel, step: Tensor) -> float:
        """Out, after a long straight march."""
        self.path = 0.8 * self.path + step
        return math.log(LEAP) if self.path.norm() > MARCH and model.noise < SMOOTH else 0.0
