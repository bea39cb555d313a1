"""Changes of size that the likelihood cannot ask for, since it sees only the present scale."""

import math

import torch
from torch import Tensor

from gibo.adaptive.surrogate import Surrogate
from gibo.state import Stateful

NEARLY_ALL = 0.8


class Resizing(Stateful):
    """A success rule, as in evolution strategies. Answers are logarithms of a factor."""

    saved = ("streak", "path")

    def __init__(self, d: int) -> None:
        self.streak = 0  # rounds in a row in which every query did worse than the centre
        self.path = torch.zeros(d, dtype=torch.float64)

    def after_queries(self, surrogate: Surrogate, values: Tensor) -> float:
        """In, beside disasters or when every query is worse than the centre; out on a plateau."""
        model, tunables, growth = surrogate.model, surrogate.tunables, surrogate.region.hyper.growth
        widen = min(math.log(tunables.grow), max(tunables.plateau_growth - growth, 0.0))
        if not len(model.gp.values):
            return widen  # nothing has worked yet
        here = model.gp.kernel(surrogate.origin)[0] @ model.gp.weights
        scores = (values - model.level) / model.amplitude
        on_a_par = (scores - here > -tunables.par * math.sqrt(model.noise)).double().mean()
        gaps = surrogate.risk.disasters.norm(dim=-1).sort().values / tunables.clearance
        # Once nearly all are on a par, closer queries would show only noise.
        if len(gaps) > 1 and gaps[1] < 1 and on_a_par < NEARLY_ALL:
            return math.log(max(gaps[1], 1 / tunables.leap))
        if not on_a_par:
            self.streak += 1
            return math.log(tunables.shrink) * min(max(self.streak - 1, 1), 3)
        self.streak = 0
        rough = growth < 0 and model.noise > tunables.smooth  # a closer look has shown only bumps
        return widen if not len(gaps) and (rough or on_a_par > tunables.plateau) else 0.0

    def after_step(self, surrogate: Surrogate, step: Tensor) -> float:
        """Out, after a long straight march."""
        tunables = surrogate.tunables
        self.path = tunables.march_memory * self.path + step
        marching = self.path.norm() > tunables.march and surrogate.model.noise < tunables.smooth
        return math.log(tunables.leap) if marching else 0.0
