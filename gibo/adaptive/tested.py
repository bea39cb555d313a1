"""What the stages share that evaluate each step, and resize the region by how it fared."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from gibo.adaptive.repeats import Repeats
from gibo.adaptive.stage import Stage
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.search import History, Results

FURTHEST = 100.0  # lengthscales; results beyond would cost the others their precision
MOST_RESULTS = 150  # in a model, unless the gradient needs more


class TestedSteps(Stage):
    """One step is under way at a time. All other trials are GIBO's queries."""

    saved: ClassVar[tuple[str, ...]] = ("owed", "trial")

    def __init__(
        self, history: History, region: TrustRegion, tunables: Tunables, repeats: Repeats
    ) -> None:
        super().__init__(history, region, tunables)
        self.repeats = repeats
        self.owed = 0  # queries before the next step
        self.trial: dict[str, Any] | None = None  # the step under way

    @abstractmethod
    def _step(self, rng: np.random.Generator) -> Tensor: ...

    @abstractmethod
    def _query(self, waiting: Tensor, rng: np.random.Generator) -> Tensor: ...

    def _nearest(self, count: float) -> Results:
        """About `count` results, the nearest first."""
        distances, order = self.region.distances(self.history.points).sort(stable=True)
        count = max(min(int(count), MOST_RESULTS), 2 * self.region.d + 4)
        return self.history.results[order[distances <= FURTHEST][:count]]

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        region, model = self.region, self.surrogate.model
        waiting = region.frame.offsets(pending)
        under_way = self.trial is not None and (pending == self.trial["point"]).all(-1).any()
        if self.owed > len(pending) or under_way:
            return region.point(self._query(waiting, rng))
        step = self._step(rng)
        if step.norm() < 1e-6:  # the model sees nothing to gain, so put it to a test
            step = self._query(waiting, rng)
        here, there = model.predict(step * step.new_tensor([[0], [1]])).mean[:, 0].tolist()
        self.trial = {
            "point": region.point(step),
            "from": model.level + model.amplitude * here,
            "promise": model.amplitude * (there - here),
            "length": float(step.norm()) / self.tunables.longest_step,
        }
        return self.trial["point"]

    def _settle(self, new: Results) -> tuple[dict[str, Any], Results] | None:
        """The step under way and its result, if that is among the new ones."""
        self.owed, trial = max(self.owed - len(new), 0), self.trial
        if trial is None:
            return None
        gap, i = self.region.frame.gaps(new.points, trial["point"]).min(0)
        if gap >= 1:
            return None
        self.trial = None
        return trial, new[i : i + 1]
