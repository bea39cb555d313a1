"""The user's prior mean, such as a cheap simulator, over the search's coordinates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gibo.checks import as_float64, require
from gibo.coordinates import Coordinates


class PriorMean:
    """Remembers its latest values, since each model asks for nearly the same points as the last."""

    def __init__(
        self, function: Callable[[Any], Any], coordinates: Coordinates, sign: float
    ) -> None:
        self.function, self.coordinates, self.sign = function, coordinates, sign
        self._known: dict[bytes, float] = {}

    def _value(self, point: Tensor) -> float:
        key = point.numpy().tobytes()
        if key not in self._known:
            with torch.inference_mode(False):
                returned = self.function(self.coordinates.show(point.clone()))
            value = as_float64(returned, "the prior's value")
            require(value.numel() == 1, f"prior must return one number, not {returned!r}")
            self._known[key] = self.sign * value.item()
        self._known[key] = self._known.pop(key)  # the newest last
        return self._known[key]

    def __call__(self, points: Tensor) -> Tensor:
        """Where it fails, it counts as its worst value elsewhere."""
        values = points.new_tensor([self._value(point) for point in points])
        self._known = dict(list(self._known.items())[-4 * len(points) - 100 :])
        finite = values.isfinite()
        return values.where(finite, values[finite].min() if finite.any() else 0.0)
