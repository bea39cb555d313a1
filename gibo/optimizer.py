"""The ask/tell optimiser."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive import AdaptiveSearch
from gibo.checks import as_float64, require, require_count
from gibo.migration import STATE_VERSION, migrate
from gibo.model import NOISE
from gibo.paper import Paper, PaperSearch
from gibo.parameters import Parameters
from gibo.search import Search
from gibo.state import Stateful

MAX_PENDING = 256
LARGEST = 1e300  # beyond it, differences between results overflow
MATCH_DISTANCE = 0.25  # lengthscales; a rig may round the point that it was given


@dataclass(frozen=True)
class Observation:
    x: Any
    y: float  # NaN for a failed trial
    failure: str | None = None

    @property
    def failed(self) -> bool:
        return math.isnan(self.y)


class GIBO(Stateful):
    """Local Bayesian optimisation that queries where it learns most about the gradient.

    `x0` is a list, array, tensor or dict of named parameters, and points come back in that form.
    `bounds` is (lower, upper), or {name: (lower, upper)}. `scale` is the width of the range
    worth searching, where bounds do not tell it. `preset=Paper(...)` runs the published algorithm
    instead of the self-tuning one.
    """

    saved = (
        *("_seed", "_units", "_search", "_pending", "_repeats"),
        *("_best", "_best_value", "evaluations", "failures"),
    )

    def __init__(
        self,
        x0: Any,
        bounds: Any = None,
        seed: int = 0,
        *,
        minimize: bool = False,
        scale: Any = None,
        preset: Paper | None = None,
    ) -> None:
        require_count("seed", seed, least=0)
        require(preset is None or isinstance(preset, Paper), "preset must be a gibo.Paper")
        require(preset is None or scale is None, "a preset has its own lengths: leave out scale")
        self._parameters = parameters = Parameters(x0, bounds)
        self._seed, self._sign = int(seed), -1.0 if minimize else 1.0
        units = torch.ones_like(parameters.start) if preset else parameters.units(scale)
        self._units = units[parameters.tuned]
        unknown = parameters.stated(scale).isinf()[parameters.tuned]
        box = self._inward(parameters.lower), self._inward(parameters.upper)
        # A start's size says nothing if the origin is arbitrary, as with a temperature in kelvin.
        doubtful = scale is None and bool(parameters.start[parameters.tuned].any())
        self._search: Search = (
            PaperSearch(*box, preset) if preset else AdaptiveSearch(*box, unknown, doubtful)
        )
        self._pending = self._search.points.clone()
        self._repeats = self._pending.clone()
        self._best, self._best_value = parameters.start, -math.inf
        self.evaluations = self.failures = 0

    def _inward(self, x: Tensor) -> Tensor:
        return (x - self._parameters.start)[..., self._parameters.tuned] / self._units

    def _outward(self, points: Tensor) -> Tensor:
        return self._parameters.start + self._widen(points * self._units, 0.0)

    def _widen(self, values: Tensor, pinned: float) -> Tensor:
        """Values (..., tuned parameters) with a column for each pinned one too."""
        tuned = self._parameters.tuned
        wide = values.new_full((*values.shape[:-1], len(tuned)), pinned)
        wide[..., tuned] = values
        return wide

    def _show(self, points: Tensor) -> Any:
        parameters = self._parameters
        return parameters.show(self._outward(points).clamp(parameters.lower, parameters.upper))

    def ask(self, n: int | None = None) -> Any:
        """The next point, or `n` of them. Each allows for all that are asked and not yet told."""
        count = 1 if n is None else n
        require_count("n", count)
        room = MAX_PENDING - len(self._pending)
        require(count <= room, f"at most {MAX_PENDING} points may wait: tell or cancel some first")
        for _ in range(count):
            if len(self._repeats):
                point, self._repeats = self._repeats[0], self._repeats[1:]
            else:
                rng = np.random.default_rng([self._seed, self.evaluations, len(self._pending)])
                with torch.inference_mode():
                    point = self._search.propose(self._pending, rng)
            self._pending = torch.cat([self._pending, point[None]])
        return self._show(self._pending[-1] if n is None else self._pending[-count:])

    @torch.inference_mode()
    def tell(self, x: Any, y: Any) -> None:
        """Results for one point or several, asked for or not. None, NaN or ±inf is a failure."""
        raw = self._parameters.read(x)
        values = self._sign * as_float64(y, "y").flatten()
        require(len(values) == len(raw), f"got {len(raw)} points but {len(values)} values")
        values = values.where(values.isfinite(), math.nan)
        points = self._inward(raw)
        asked = self._settle(points) == len(points)
        self._search.observe(points, values.clamp(-LARGEST, LARGEST), asked)
        self.evaluations += len(values)
        self.failures += int(values.isnan().sum())
        top, where = values.nan_to_num(-math.inf).max(0)
        if top > self._best_value:
            self._best, self._best_value = raw[where], float(top)

    def cancel(self, x: Any) -> None:
        """Withdraw asked points that will never be told."""
        points, before = self._inward(self._parameters.read(x)), self._pending
        if self._settle(points) < len(points):
            self._pending = before
            raise ValueError("x is not waiting for a result")

    def retry(self, x: Any) -> None:
        """The rig was at fault, not the parameters: learn nothing, and ask for `x` again."""
        self.cancel(x)
        self._repeats = torch.cat([self._repeats, self._inward(self._parameters.read(x))])

    def _settle(self, points: Tensor) -> int:
        """Strike the points off the waiting list, and count those that were on it."""
        before, lengths = len(self._pending), self._search.lengths
        for point in points:
            if len(self._pending):
                distance, i = ((self._pending - point) / lengths).norm(dim=-1).min(0)
                if distance < MATCH_DISTANCE:
                    self._pending = torch.cat([self._pending[:i], self._pending[i + 1 :]])
        return before - len(self._pending)

    def recommend(self) -> Any:
        """The model's choice, which need not have been evaluated."""
        with torch.inference_mode():
            point = self._search.recommend()
        return self._show(point)

    @property
    def best_observation(self) -> Observation | None:
        """The best single result. With noise it is partly luck: prefer `recommend`."""
        if self._best_value == -math.inf:
            return None
        return Observation(self._parameters.show(self._best), self._sign * self._best_value)

    @property
    def lengthscales(self) -> np.ndarray:
        return self._widen(self._search.lengths * self._units, math.inf).numpy()

    @property
    def noise_sd(self) -> float:
        return float(self._search.hyper[NOISE].exp())

    @torch.inference_mode()
    def gradient(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and standard deviation of the gradient, where the search stands."""
        mean, sd = self._search.gradient()
        mean, sd = self._widen(torch.stack([self._sign * mean, sd]) / self._units, 0.0).numpy()
        return mean, sd

    def remap(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """The parameters' meaning has changed: re-express past results, given as (n, d)."""

        def outer(x: Tensor) -> Tensor:
            return self._parameters.read(function(x.numpy().copy())) if len(x) else x

        self._search.remap(lambda points: self._inward(outer(self._outward(points))))
        self._best = outer(self._best[None])[0]

    def _problem(self) -> dict[str, Any]:
        """Vectors go as text, which torch saves much faster than lists."""
        parameters = self._parameters
        return {
            "version": STATE_VERSION,
            "x0": str(parameters.start.tolist()),
            "names": [str(name) for name in parameters.names or ()],
            "bounds": str((parameters.lower.tolist(), parameters.upper.tolist())),
            "minimize": self._sign < 0,
            "preset": isinstance(self._search, PaperSearch),
        }

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "problem": self._problem()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue exactly. The optimiser must have been built for the same problem."""
        state = migrate(state, self._parameters)
        for key, value in self._problem().items():
            saved = state.get("problem", {}).get(key)
            require(saved == value, f"the state was saved with another {key}: {saved}")
        super().load_state_dict(state)
