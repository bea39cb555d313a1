"""A GP in closed form, with the maps between its units and the caller's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gibo.models.unit_gp import Prediction, UnitGP

Warp = Callable[[Tensor], Tensor]


class LocalGP(torch.nn.Module):
    """A frozen posterior: f(x) = level + amplitude · gp((warp(x) - origin) · slope).

    `noise` is the variance of a new observation, in the units of `gp`. A `warp` takes points of
    `size` values. Every method answers in the units of `gp`.
    """

    def __init__(
        self,
        gp: UnitGP,
        noise: float,
        level: float = 0.0,
        amplitude: float = 1.0,
        origin: Tensor | float = 0.0,
        slope: Tensor | float = 1.0,
        warp: Warp | None = None,
        size: int | None = None,
    ) -> None:
        super().__init__()
        self.gp, self.noise, self.level, self.amplitude = gp, noise, level, amplitude
        self.origin, self.slope, self.warp = origin, slope, warp
        self.size = size or gp.points.shape[-1]

    def replace(self, **changes: Any) -> "LocalGP":
        names = ("gp", "noise", "level", "amplitude", "origin", "slope", "warp", "size")
        return LocalGP(**{name: getattr(self, name) for name in names} | changes)

    def checked(self, x: Tensor, label: str) -> Tensor:
        if x.shape[-1:] != (self.size,):
            raise ValueError(
                f"{label} has shape {tuple(x.shape)}, but the model has {self.size} inputs"
            )
        if not x.isfinite().all():
            raise ValueError(f"{label} holds a NaN or an infinity")
        return x.to(self.gp.points)

    def to_unit(self, x: Tensor) -> Tensor:
        return ((x if self.warp is None else self.warp(x)) - self.origin) * self.slope

    def jacobian(self, x: Tensor) -> Tensor:
        """Of `to_unit` at x (..., size): (..., the GP's inputs, size)."""
        flat = torch.func.vmap(torch.func.jacrev(self.to_unit))(x.reshape(-1, self.size))
        return flat.reshape(*x.shape[:-1], *flat.shape[1:])

    def predict(self, x: Tensor, *, change: bool = False) -> Prediction:
        """As `UnitGP.predict`, for a model without a warp."""
        found = self.gp.predict(self.to_unit(x), change=change)
        return Prediction(*found[:2], found.mean_slope * self.slope, found.sd_slope * self.slope)

    def hessian(self) -> Tensor:
        """Of the mean at the GP's origin, for a model without a warp."""
        slope = torch.as_tensor(self.slope).expand(self.size)
        return self.gp.hessian_mean() * torch.outer(slope, slope)

    def with_trend(self, points: Tensor, values: Tensor) -> "LocalGP":
        """Add the smooth function through these values, which are in the caller's units."""
        gp, jitter = self.gp.with_values(self.gp.values), torch.full_like(values, 1e-8)
        gp.trend = UnitGP(self.to_unit(points), values / self.amplitude, jitter, gp.profile)
        return self.replace(gp=gp)

    def expecting(self, pending: Tensor) -> "LocalGP":
        """Covariances do not depend on values, so points under way can count as observed."""
        if not len(pending):
            return self
        gp, zeros = self.gp, pending.new_zeros(len(pending))
        points = torch.cat([gp.points, self.to_unit(pending)])
        values, noise = torch.cat([gp.values, zeros]), torch.cat([gp.noise, zeros + self.noise])
        return self.replace(gp=UnitGP(points, values, noise, gp.profile))
