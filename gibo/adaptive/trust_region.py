"""Where the search stands, and the size and shape of its neighbourhood."""

import math

import torch
from torch import Tensor

from gibo.acquisition import Projection
from gibo.adaptive.hyperparameters import Hyperparameters
from gibo.adaptive.tunables import Tunables
from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.fitting import LENGTHS
from gibo.models.unit_gp import TINY
from gibo.search import Results
from gibo.state import Stateful

LEAST_SHARE = 1e-4  # of the usual first lengthscale
MOST_SHEAR = 1e6  # the longest axis over the shortest


def within(offsets: Tensor, radius: float) -> Tensor:
    return offsets * (radius / (offsets.norm(dim=-1, keepdim=True) + TINY)).clamp_max(1)


class TrustRegion(Stateful):
    """An ellipsoid around the centre, whose axes are the GP's lengthscales."""

    saved = ("lower", "upper", "center", "shear", "hyper")

    def __init__(self, coordinates: Coordinates, tunables: Tunables) -> None:
        self.coordinates, self.tunables = coordinates, tunables
        self.lower, self.upper = coordinates.box
        self.center, self.d = torch.zeros_like(self.lower), len(self.lower)
        self.hyper, self.unknown = Hyperparameters(self.d, tunables), coordinates.unknown
        self.reset()
        self._frame, self._fitted = Frame(self.center, self.center), self.center

    @property
    def _first(self) -> Tensor:
        """The logarithms of the first lengthscales."""
        shares = (self.tunables.first_log_range / self.coordinates.units).clamp_max(1)
        return self.hyper.first + shares.where(self.coordinates.logarithmic, 1.0).log()

    @property
    def frame(self) -> Frame:
        """The same object until the region changes, so that models can be kept with it."""
        old, fitted = self._frame, self.hyper.fitted
        if not (old.center is self.center and old.shear is self.shear and self._fitted is fitted):
            self._frame = Frame(self.center, fitted[LENGTHS].exp(), self.shear)
            self._fitted = fitted
        return self._frame

    def distances(self, points: Tensor) -> Tensor:
        return self.frame.offsets(points).norm(dim=-1)

    def best(self, results: Results) -> int | None:
        """The best result inside the bounds; while none keeps the limits, the nearest to that."""
        outside = (results.points - results.points.clamp(self.lower, self.upper)).abs()
        usable = (outside < 1e-9).all(-1) & results.values.isfinite()
        if not usable.any():
            return None
        merits = results.allowed_values.where(usable, -math.inf)
        if not merits.isfinite().any():
            sizes = results.constraints.abs().nanmedian(0).values + TINY
            excess = (results.constraints / sizes).nan_to_num(1e100).clamp(0, 1e100).sum(-1)
            merits = (-excess).where(usable, -math.inf)
        return int(merits.argmax())

    @property
    def _offset_bounds(self) -> tuple[Tensor, Tensor]:
        """The allowed moves: inside the bounds, and within a stated range or a gain's factor."""
        most = math.log(self.tunables.most_factor) / self.coordinates.units
        most = most.where(self.coordinates.logarithmic, torch.where(self.unknown, math.inf, 1.0))
        low, high = self.lower - self.center, self.upper - self.center
        return low.maximum(-most), high.minimum(most)

    def walls(self, radius: float) -> tuple[Tensor, Tensor]:
        """The limits of a move that come within `radius`, as normals @ offset <= distances."""
        low, high = self._offset_bounds
        basis = self.frame.moves(torch.eye(self.d, dtype=low.dtype)).T
        sizes = basis.norm(dim=-1).repeat(2)
        normals, distances = torch.cat([basis, -basis]), torch.cat([high, -low]) / sizes
        return (normals / sizes[:, None])[distances < radius], distances[distances < radius]

    def projection(self, radius: float) -> Projection:
        """Takes offsets to ones within `radius` and the allowed moves."""
        frame, (low, high) = self.frame, self._offset_bounds
        if frame.shear is None:
            low, high = low / frame.lengths, high / frame.lengths
            return lambda x: within(x, radius).clamp(low, high)

        def project(x: Tensor) -> Tensor:
            moves = frame.moves(within(x, radius)).clamp(low, high)
            return within(frame.from_moves(moves), radius)

        return project

    def point(self, offset: Tensor) -> Tensor:
        return self.frame.points(offset).clamp(self.lower, self.upper)

    def place(self, point: Tensor) -> None:
        self.center = point.clamp(self.lower, self.upper)

    def resize(self, change: float) -> None:
        """Add to the logarithm of every lengthscale, but do not outgrow the stated ranges."""
        if not self.unknown.any():
            longest = max(1.0, 0.4 * math.sqrt(self.d))
            slack = math.log(longest) - float(self.hyper.fitted[LENGTHS].mean())
            change = min(change, max(slack, 0.0))
        self.hyper.resize(change)

    def reset(self) -> None:
        """Back to the first size and shape."""
        self.hyper.forget(self._first)
        self.shear: Tensor | None = None

    def start_small(self) -> None:
        """A small positive parameter on a wide linear range may be a timid gain."""
        coordinates = self.coordinates
        start = coordinates.outward(self.center)[coordinates.tuned]
        positive = coordinates.parameters.lower[coordinates.tuned] >= 0
        shares = (2 * start / coordinates.units / self.frame.lengths).clamp(LEAST_SHARE, 1)
        timid = positive & (start > 0) & ~coordinates.logarithmic
        self.hyper.resize(shares.log() * timid)

    def rotate(self, hessian: Tensor, rate: float) -> None:
        """Turn and stretch, at constant volume, part of the way to where `hessian` is round."""
        curvatures, axes = torch.linalg.eigh(hessian)
        change = (axes * self._evening(curvatures.abs(), rate).exp()) @ axes.T
        shear = self.frame.moves(change).T / self.frame.lengths
        if torch.linalg.cond(shear) < MOST_SHEAR:
            self.shear = shear

    def _evening(self, squares: Tensor, rate: float) -> Tensor:
        """Changes of log lengths that would even out these squared rates, times `rate`."""
        logs = squares.clamp_min(squares.max() / self.tunables.conditioning + TINY).log()
        return -0.5 * rate * (logs - logs.mean())
