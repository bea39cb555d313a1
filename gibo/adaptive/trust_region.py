"""Where the search stands, and the size and shape of its neighbourhood."""

import math

import torch
from torch import Tensor

from gibo.acquisition import Projection
from gibo.adaptive.scores import TWIN_DISTANCE
from gibo.adaptive.tunables import Tunables
from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.unit_gp import TINY
from gibo.search import Results
from gibo.state import Stateful

MOST_FACTOR = 10.0  # no trial changes a log parameter by more from the centre
FURTHEST = 1000.0  # the largest radius over the first, where a range is only a guess
LEAST_SHARE = 1e-4  # of the usual first radius, for a timid start
MOST_SHEAR = 1e6  # the longest axis over the shortest
CONDITIONING = 300.0  # one change of shape trusts ratios of curvature only up to this
MOST_STRETCH = 0.2  # the logarithm of one change of shape by the evidence
WHOLE_STEPS = 1.5  # the least radius along an integer parameter


def within(offsets: Tensor, radius: float) -> Tensor:
    return offsets * (radius / (offsets.norm(dim=-1, keepdim=True) + TINY)).clamp_max(1)


class TrustRegion(Stateful):
    """An ellipsoid around the centre. Offsets are in its radii."""

    saved = ("lower", "upper", "center", "lengths", "shear")
    lengths: Tensor
    shear: Tensor | None

    def __init__(self, coordinates: Coordinates, tunables: Tunables) -> None:
        self.coordinates, self.tunables, self.unknown = coordinates, tunables, coordinates.unknown
        self.lower, self.upper = coordinates.box
        self.center, self.d = torch.zeros_like(self.lower), len(self.lower)
        self.reset()
        self._frame = Frame(self.center, self.lengths)

    @property
    def first(self) -> Tensor:
        """The first radii."""
        shares = (self.tunables.first_log_range / self.coordinates.units).clamp_max(1)
        shares = shares.where(self.coordinates.logarithmic, 1.0)
        return self.tunables.first_length * math.sqrt(self.d) * shares

    @property
    def frame(self) -> Frame:
        """The same object until the region changes, so that models can be kept with it."""
        old = self._frame
        moved = old.center is not self.center
        if moved or old.lengths is not self.lengths or old.shear is not self.shear:
            self._frame = Frame(self.center, self.lengths, self.shear)
        return self._frame

    def distances(self, points: Tensor) -> Tensor:
        return self.frame.offsets(points).norm(dim=-1)

    def same(self, points: Tensor, others: Tensor) -> Tensor:
        """Whether points are, for the search's purposes, the same trial."""
        return self.frame.from_moves(points - others).norm(dim=-1) < TWIN_DISTANCE

    def barred(self, points: Tensor, results: Results) -> Tensor:
        """Whether a trial at each of the points has broken a limit."""
        broken = self.frame.offsets(results.points[(results.constraints > 0).any(-1)])
        offsets = self.frame.offsets(points).reshape(-1, self.d)
        gaps = torch.cdist(offsets, broken, compute_mode="donot_use_mm_for_euclid_dist")
        return (gaps < TWIN_DISTANCE).any(-1).reshape(points.shape[:-1])

    def holds(self, points: Tensor) -> Tensor:
        """Whether points could have been asked for: logged ones may break the bounds."""
        nearest = self.coordinates.rounded(points.clamp(self.lower, self.upper))
        return ((points - nearest).abs() < 1e-9).all(-1)

    def best(self, results: Results) -> int | None:
        """The best result inside the bounds; while none keeps the limits, the nearest to that."""
        usable = self.holds(results.points) & results.values.isfinite()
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
        most = math.log(MOST_FACTOR) / self.coordinates.units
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

    def slides(self, offset: Tensor) -> bool:
        """Whether a step ends on a bound that `projection` cannot follow, for the shear."""
        if self.shear is None:
            return False
        size = float(offset.norm())
        normals, distances = self.walls(1.1 * size)
        return bool((normals @ offset > distances - 0.1 * size).any())

    def projection(self, radius: float) -> Projection:
        """Takes offsets to ones within `radius` and the allowed moves, and to whole numbers."""
        frame, (low, high) = self.frame, self._offset_bounds

        def project(x: Tensor) -> Tensor:
            x = within(frame.from_moves(frame.moves(within(x, radius)).clamp(low, high)), radius)
            return frame.offsets(self.point(x)) if self.coordinates.has_integers else x

        return project

    def point(self, offset: Tensor) -> Tensor:
        return self.coordinates.rounded(self.frame.points(offset).clamp(self.lower, self.upper))

    def place(self, point: Tensor) -> None:
        self.center = self.coordinates.rounded(point.clamp(self.lower, self.upper))

    def resize(self, change: Tensor | float) -> None:
        """Add to the logarithms of the radii, as far as each may grow or shrink."""
        widest = self.first * torch.where(self.unknown, FURTHEST, self.tunables.widest)
        lengths = self.lengths * torch.as_tensor(change, dtype=torch.float64).exp()
        self.lengths = lengths.minimum(widest.maximum(self.lengths)).clamp_min(1e-14)
        if self.coordinates.has_integers:
            axes = Frame(self.center, self.lengths, self.shear).axis_lengths
            least = WHOLE_STEPS * self.coordinates.whole_step(self.center)
            self.lengths = self.lengths * (least / axes).clamp_min(1)

    def reset(self) -> None:
        """Back to the first size and shape."""
        self.lengths = self.first
        self.shear = None
        self.resize(0.0)

    def start_small(self) -> None:
        """A small positive parameter on a wide linear range may be a timid gain."""
        coordinates = self.coordinates
        start = coordinates.outward(self.center)[coordinates.tuned]
        positive = coordinates.parameters.lower[coordinates.tuned] >= 0
        shares = (2 * start / coordinates.units / self.lengths).clamp(LEAST_SHARE, 1)
        timid = positive & (start > 0) & ~coordinates.logarithmic
        self.resize(shares.log() * timid)

    def rotate(self, hessian: Tensor, rate: float) -> None:
        """Turn and stretch part of the way to where `hessian` is round."""
        curvatures, axes = torch.linalg.eigh(hessian)
        sizes = curvatures.abs().clamp_min(curvatures.abs().max() / CONDITIONING + TINY)
        self._stretch(axes, -0.5 * rate * sizes.log())

    def reshape(self, change: Tensor) -> None:
        """Stretch by about the exponential of a symmetric matrix, but never far at once."""
        logs, axes = torch.linalg.eigh(change)
        self._stretch(axes, MOST_STRETCH * ((logs - logs.mean()) / MOST_STRETCH).tanh())

    def _stretch(self, axes: Tensor, logs: Tensor) -> None:
        """At constant volume."""
        change = (axes * (logs - logs.mean()).exp()) @ axes.T
        shear = change if self.shear is None else self.shear @ change
        if torch.linalg.cond(shear) < MOST_SHEAR:
            self.shear = shear
