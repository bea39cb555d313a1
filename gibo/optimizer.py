"""The ask/tell optimiser."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from botorch.models.model import Model
from torch import Tensor

from gibo.adaptive.search import AdaptiveSearch
from gibo.adaptive.tunables import Tunables
from gibo.checks import as_float64, require, require_count
from gibo.coordinates import Coordinates
from gibo.migration import STATE_VERSION, migrate
from gibo.models.botorch_model import single_task_gp
from gibo.models.own import Factory, OwnModel
from gibo.models.prior import PriorMean
from gibo.outcomes import read_constraints
from gibo.paper import Paper, PaperSearch
from gibo.parameters import Parameters
from gibo.search import Results, Search
from gibo.state import Stateful

MAX_PENDING = 256
LARGEST = 1e300  # beyond it, differences between results overflow


@dataclass(frozen=True)
class Observation:
    """One trial.

    Attributes:
        x: Its point.
        y: Its value; NaN if it failed.
        failure: Why it failed, where that is known.
        constraints: Their values by name.

    Example:
        >>> usable = [trial for trial in result.history if trial.allowed]
    """

    x: Any
    y: float
    failure: str | None = None
    constraints: dict[str, float] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return math.isnan(self.y)

    @property
    def allowed(self) -> bool:
        """Whether it worked and kept every limit."""
        return not self.failed and all(value <= 0 for value in self.constraints.values())


class GIBO(Stateful):
    """Local Bayesian optimisation that queries where it learns most about the gradient.

    Args:
        x0: The start: a list, array, tensor or dict of named parameters. Points come back in
            that form.
        bounds: (lower, upper), a pair for each parameter, {name: (lower, upper)} or SciPy's
            `Bounds`. None leaves a side open, and equal bounds pin a parameter.
        seed: The same seed and results give the same points.
        minimize: Whether the values are costs.
        scale: The width of the range worth searching, where bounds do not tell it.
        log: The names or indices of parameters to search on a log scale, or True or False for
            all, or {name: flag}. By default those whose positive bounds span three decades or more.
        integer: Those that take only whole numbers, in the same forms.
        restarts: Whether to climb again from elsewhere in the bounds, each time a climb ends.
        prior: `prior(x)`, a cheap and repeatable guess at the result, such as a simulator's.
        model: `factory(X, Y)`, which returns a fitted BoTorch model to use in place of ours.
        preset: `Paper(...)` for the published algorithm, or `Tunables(...)` to alter the default.

    Example:
        >>> opt = GIBO({"kp": 1.0}, {"kp": (0.01, 100)}, minimize=True)
        >>> for _ in range(20):
        ...     gains = opt.ask()
        ...     cost, overshoot = run_rig(gains)
        ...     opt.tell(gains, cost, constraints={"overshoot": overshoot - 0.05})
        >>> opt.recommend()
    """

    saved = (
        *("_seed", "_coordinates", "_search", "_pending", "_repeats", "constraint_names"),
        *("_best", "_best_value", "_best_constraints", "evaluations", "failures"),
    )

    def __init__(
        self,
        x0: Any,
        bounds: Any = None,
        seed: int = 0,
        *,
        minimize: bool = False,
        scale: Any = None,
        log: Any = None,
        integer: Any = None,
        restarts: bool = False,
        prior: Callable[[Any], Any] | None = None,
        model: Factory | None = None,
        preset: Paper | Tunables | None = None,
    ) -> None:
        require_count("seed", seed, least=0)
        known = isinstance(preset, Paper | Tunables | None)
        require(known, "preset must be a gibo.Paper or a gibo.Tunables")
        paper = isinstance(preset, Paper)
        require(not paper or scale is None, "a preset has its own lengths: leave out scale")
        require(not paper or model is None, "the paper's algorithm has its own model")
        factory = model is None or (callable(model) and not isinstance(model, Model))
        require(factory, "model must be a function of (X, Y) that returns a fitted BoTorch model")
        require(isinstance(restarts, bool), f"restarts must be True or False, not {restarts!r}")
        require(prior is None or callable(prior), "prior must be a function of the parameters")
        require(prior is None or model is None, "a model of your own has its own mean: drop prior")
        extras = integer is not None or restarts or prior is not None
        require(not (paper and extras), "the paper's algorithm has no integer, restarts or prior")
        self._seed, self._sign = int(seed), -1.0 if minimize else 1.0
        self._parameters, self._log_chosen = Parameters(x0, bounds, integer), log is not None
        self._coordinates = coordinates = Coordinates(
            self._parameters, scale, log, guess_logs=not paper and model is None, plain=paper
        )
        self._own = None if model is None else OwnModel(model, coordinates, self._sign)
        self._search: Search
        if isinstance(preset, Paper):
            self._search = PaperSearch(*coordinates.box, preset)
        else:
            mean = None if prior is None else PriorMean(prior, coordinates, self._sign)
            tunables = preset or Tunables()
            self._search = AdaptiveSearch(coordinates, tunables, self._own, mean, restarts=restarts)
        self._pending = self._search.history.points.clone()
        self._repeats = self._pending.clone()
        self.constraint_names: list[str] = []
        self._best, self._best_value = self._parameters.start, -math.inf
        self._best_constraints: list[float] = []
        self.evaluations = self.failures = 0

    def _read(self, x: Any) -> Tensor:
        return self._coordinates.read(self._parameters.read(x))

    def ask(self, n: int | None = None) -> Any:
        """The next point, or `n` of them. Each allows for all that are asked and not yet told."""
        count = 1 if n is None else n
        require_count("n", count)
        free = MAX_PENDING - len(self._pending)
        require(count <= free, f"at most {MAX_PENDING} points may wait: tell or cancel some first")
        for _ in range(count):
            if len(self._repeats):
                point, self._repeats = self._repeats[0], self._repeats[1:]
            else:
                rng = np.random.default_rng([self._seed, self.evaluations, len(self._pending)])
                with torch.inference_mode():
                    point = self._search.propose(self._pending, rng)
            self._pending = torch.cat([self._pending, point[None]])
        return self._coordinates.show(self._pending[-1] if n is None else self._pending[-count:])

    @torch.inference_mode()
    def tell(self, x: Any, y: Any, constraints: Any = None) -> None:
        """Take in the results of one point or several, asked for or not. An error changes nothing.

        Args:
            x: The points, in any form that `ask` gives.
            y: A value for each. None, NaN or ±inf is a failed trial.
            constraints: {name: a value for each point}, or a list of such mappings. At most 0 is
                allowed, and None or NaN is unmeasured. Later results must give the same names.

        Example:
            >>> opt.tell({"kp": 2.0}, 1.5, constraints={"overshoot": -0.03})
        """
        raw = self._parameters.read(x)
        values = self._sign * as_float64(y, "y").flatten()
        require(len(values) == len(raw), f"got {len(raw)} points but {len(values)} values")
        values = values.where(values.isfinite(), math.nan)
        names, table = read_constraints(constraints, self.constraint_names, values.isnan())
        adaptive = isinstance(self._search, AdaptiveSearch)
        require(adaptive or not names, "the paper's algorithm takes no constraints")
        limited = (part.clamp(-LARGEST, LARGEST) for part in (values, table))
        new, before = Results(self._coordinates.read(raw), *limited), Stateful.state_dict(self)
        try:
            self._search.observe(new, asked=self._settle(new.points) == len(new))
        except BaseException:
            Stateful.load_state_dict(self, before)
            raise
        self.evaluations += len(values)
        self.failures += int(values.isnan().sum())
        if names != self.constraint_names:  # nothing earlier is known to keep these limits
            self.constraint_names, self._best_value = names, -math.inf
        top, i = Results(raw, values, table).allowed_values.max(0)
        if top > self._best_value:
            self._best, self._best_value = raw[i], float(top)
            self._best_constraints = table[i].tolist()

    def check(self, x: Any) -> None:
        """Raise the `ValueError` that `tell` would for these points, and change nothing."""
        self._read(x)

    @property
    def pending(self) -> Any:
        """The points that were asked for and still wait for a result."""
        return self._coordinates.show(self._pending)

    def cancel(self, x: Any) -> None:
        """Withdraw asked points that will never be told."""
        points, before = self._read(x), self._pending
        if self._settle(points) < len(points):
            self._pending = before
            raise ValueError("x is not waiting for a result")

    def retry(self, x: Any) -> None:
        """The rig was at fault, not the parameters: learn nothing, and ask for `x` again."""
        self.cancel(x)
        self._repeats = torch.cat([self._repeats, self._read(x)])

    def _settle(self, points: Tensor) -> int:
        """Strike the points off the waiting list, and count those that were on it."""
        before, frame = len(self._pending), self._search.frame
        for point in points:
            if len(self._pending):
                distance, i = frame.gaps(self._pending, point).min(0)
                if distance < 1:
                    self._pending = torch.cat([self._pending[:i], self._pending[i + 1 :]])
        return before - len(self._pending)

    def recommend(self) -> Any:
        """The model's choice, which need not have been evaluated; without noise, the best trial."""
        parameters, best = self._parameters, self._best
        whole = best.round().where(parameters.integer, best)
        inside = best.equal(whole.clamp(parameters.lower, parameters.upper))
        if self._search.noise_free and self._best_value > -math.inf and inside:
            history = self._search.history
            own = (history.points == self._coordinates.read(best[None])).all(-1)
            if not (history.constraints[own] > 0).any():  # it may have broken a limit another time
                return parameters.show(best)
        with torch.inference_mode():
            point = self._search.recommend()
        return self._coordinates.show(point)

    @property
    def best_observation(self) -> Observation | None:
        """The best single result that kept every limit. With noise it is partly luck."""
        if self._best_value == -math.inf:
            return None
        constraints = dict(zip(self.constraint_names, self._best_constraints, strict=True))
        x = self._parameters.show(self._best)
        return Observation(x, self._sign * self._best_value, constraints=constraints)

    @property
    def model(self) -> Model:
        """The GP of the results near the search, as a `SingleTaskGP` in the user's units and sign.

        Example:
            >>> opt.model.posterior(torch.tensor([[2.0]], dtype=torch.float64)).mean
        """
        with torch.inference_mode():
            local = self._search.plain_model()
        own = None if self._own is None else self._own.fitted
        if own is not None and not self._coordinates.logarithmic.any():
            return own
        return single_task_gp(local, self._search.frame, self._coordinates, self._sign)

    @property
    @torch.inference_mode()
    def lengthscales(self) -> np.ndarray:
        """Along each parameter, where the search stands; infinite for a pinned one."""
        frame = self._search.frame
        lengths = frame.axis_lengths / self._search.model.slope
        lengths = lengths * self._coordinates.stretch(frame.center).abs()
        return self._coordinates.widen(lengths, math.inf).numpy()

    @property
    @torch.inference_mode()
    def noise_sd(self) -> float:
        """The standard deviation of a result's noise, as the model sees it."""
        model = self._search.model
        return model.amplitude * math.sqrt(model.noise)

    @torch.inference_mode()
    def gradient(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient's posterior mean and sd where the search stands; 0 where pinned."""
        mean, sd = self._search.gradient()
        stretch = self._coordinates.stretch(self._search.frame.center)
        both = self._coordinates.widen(torch.stack([self._sign * mean, sd]) / stretch, 0.0)
        return both[0].numpy(), both[1].abs().numpy()

    def remap(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """The parameters' meaning has changed: re-express past results. The centre stays.

        Args:
            function: From the old points (n, d) to the new ones.

        Example:
            >>> opt.remap(lambda x: 2 * x)  # the amplifier's gain was halved
        """

        def outer(x: Tensor) -> Tensor:
            return self._parameters.read(function(x.numpy().copy())) if len(x) else x

        def inner(points: Tensor) -> Tensor:
            return self._coordinates.read(outer(self._coordinates.outward(points)))

        history = self._search.history
        history.points, self._best = inner(history.points), outer(self._best[None])[0]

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
        """All that `load_state_dict` needs, as tensors and plain values for `torch.save`."""
        return {**super().state_dict(), "problem": self._problem()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue exactly, in an optimiser built for the same problem. Older versions load too.

        Example:
            >>> opt.load_state_dict(torch.load("opt.pt", weights_only=True))
        """
        for key, value in self._problem().items():
            saved = state.get("problem", {}).get(key)
            known = saved in range(1, STATE_VERSION + 1) if key == "version" else saved == value
            require(known, f"the state was saved with another {key}: {saved}")
        state = migrate(state, self._parameters)
        logs = state["_coordinates"]["logarithmic"]
        same = logs.equal(self._coordinates.logarithmic)
        require(same or not self._log_chosen, f"the state was saved with log={logs.tolist()}")
        super().load_state_dict(state)
