"""What the default search's three ways of climbing share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import Tensor

from gibo.adaptive.surrogate import Surrogate
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.models.local_gp import LocalGP
from gibo.search import History, Results
from gibo.state import Stateful


class Stage(Stateful, ABC):
    """Moves and resizes the trust region, and proposes points in it."""

    def __init__(self, history: History, region: TrustRegion, tunables: Tunables) -> None:
        self.history, self.region, self.tunables = history, region, tunables
        self._built_from: tuple[Any, Any] = None, None

    @property
    def surrogate(self) -> Surrogate:
        self._refresh()
        return self._surrogate

    @property
    def model(self) -> LocalGP:
        return self.surrogate.model

    def _refresh(self) -> None:
        points, frame = self._built_from
        if points is not self.history.points or frame is not self.region.frame:
            self._surrogate = self._build()
            self._built_from = self.history.points, self.region.frame

    @abstractmethod
    def _build(self) -> Surrogate: ...

    @abstractmethod
    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor: ...

    @abstractmethod
    def learn(self, new: Results) -> None:
        """From results that are already in the history."""

    @abstractmethod
    def recommend(self) -> Tensor: ...
