"""A model that the user's own factory fits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.local_gp import LocalGP
from gibo.models.posterior import snapshot
from gibo.models.selection import JITTER
from gibo.models.unit_gp import UnitGP
from gibo.search import Results

Factory = Callable[[Tensor, Tensor], Any]
FEWEST = 3  # results; until then the built-in GP stands in


class OwnModel:
    """The factory sees the user's units and sign, but a log parameter as its logarithm."""

    def __init__(self, factory: Factory, coordinates: Coordinates, sign: float) -> None:
        self.factory, self.coordinates, self.sign = factory, coordinates, sign
        self._data: Tensor | None = None
        self.fitted: Any = None

    def _inputs(self, points: Tensor) -> Tensor:
        coordinates = self.coordinates
        x = coordinates.outward(points)
        return x.abs().log().where(coordinates.widen(coordinates.logarithmic.double(), 0.0) > 0, x)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _fit(self, data: Tensor) -> None:
        self.fitted = self.factory(data[:, :-1].clone(), data[:, -1:].clone())
        self._frozen, self._data = snapshot(self.fitted), data

    def over(self, frame: Frame, results: Results, exact: bool) -> LocalGP | None:
        """The model of these results, over the offsets of a frame without shear.

        If results are known to be `exact`, the floor under a fitted noise would only blur them.
        """
        if len(results) < FEWEST:
            return None
        data = torch.cat([self._inputs(results.points), self.sign * results.values[:, None]], -1)
        data = data[data[:, -1].argsort(stable=True)]  # the same results need no new fit
        if self._data is None or not data.equal(self._data):
            self._fit(data)
        frozen, tuned = self._frozen, self.coordinates.tuned
        center = frozen.to_unit(frozen.checked(self._inputs(frame.center), "a point")).cpu()
        gp = frozen.gp
        points = (gp.points.cpu() - center)[:, tuned]
        noise = torch.full_like(gp.noise, JITTER) if exact else gp.noise
        return LocalGP(
            UnitGP(points, self.sign * gp.values.cpu(), noise.cpu(), gp.profile),
            float(noise.mean()),
            self.sign * frozen.level,
            frozen.amplitude,
            slope=torch.as_tensor(frozen.slope).cpu()[tuned]
            * self.coordinates.units
            * frame.lengths,
        )
