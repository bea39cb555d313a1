"""GIBO as a method of `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeResult

from gibo.checks import require
from gibo.loop import Result, Stopped, minimize
from gibo.optimizer import Observation


def _excesses(constraint: Any, x: np.ndarray) -> np.ndarray:
    """Of one of SciPy's constraints, with at most 0 allowed."""
    if isinstance(constraint, LinearConstraint | NonlinearConstraint):
        linear = isinstance(constraint, LinearConstraint)
        value = np.atleast_1d(constraint.A @ x if linear else constraint.fun(x))
        low, high = (np.broadcast_to(side, value.shape) for side in (constraint.lb, constraint.ub))
        return np.concatenate([(low - value)[low > -np.inf], (value - high)[high < np.inf]])
    return -np.ravel(constraint["fun"](x, *constraint.get("args", ())))


def _is_equality(constraint: Any) -> bool:
    if isinstance(constraint, dict):
        return constraint["type"].lower() == "eq"
    return bool(np.any(np.equal(constraint.lb, constraint.ub)))


def _modelled(result: Result) -> float:
    if result.optimizer.best_observation is None:
        return np.nan
    posterior: Any = result.optimizer.model.posterior(torch.tensor(result.x)[None])
    return posterior.mean.item()


def scipy_method(
    fun: Callable[..., Any],
    x0: np.ndarray,
    args: tuple[Any, ...] = (),
    *,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    maxfev: int | None = None,
    maxiter: int | None = None,
    **options: Any,
) -> OptimizeResult:
    """Pass it as `method` to `scipy.optimize.minimize`. Derivatives and `tol` are not used.

    The result's `x` is the recommendation. Its `fun` is the mean of the results there, or the
    model's value if it was never evaluated. `history` and `optimizer` are as in `Result`.

    Args:
        fun, x0, args, bounds: As for SciPy.
        constraints: Inequalities, in any of SciPy's forms. They are evaluated with each trial.
        callback: Called after each trial with its `x`, or with an `intermediate_result`.
        maxfev: The number of evaluations; by default `maxiter`, or else 100.
        maxiter: The same, since each iteration is one evaluation.
        options: `seed`, and the options of `GIBO`.

    Example:
        >>> scipy.optimize.minimize(f, x0, method=gibo.scipy_method, options={"maxfev": 40}).x
    """
    for unused in ("jac", "hess", "hessp", "tol", "disp"):
        options.pop(unused, None)
    limits = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    limits = [limit for limit in limits if limit is not None]
    require(not any(map(_is_equality, limits)), "gibo takes inequality constraints only")
    if bounds is not None and not isinstance(bounds, Bounds):  # always a pair for each parameter
        lower = [-np.inf if low is None else low for low, _ in bounds]
        bounds = Bounds(lower, [np.inf if high is None else high for _, high in bounds])

    def cost(x: np.ndarray) -> tuple[Any, dict[str, float]]:
        excesses = [float(value) for limit in limits for value in _excesses(limit, x.copy())]
        return fun(x, *args), {f"constraint {i}": value for i, value in enumerate(excesses)}

    def report(trial: Observation) -> None:
        if callback is None:
            return
        if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
            callback(intermediate_result=OptimizeResult(x=trial.x, fun=trial.y))
        else:
            callback(trial.x)

    budget = next(count for count in (maxfev, maxiter, 100) if count is not None)
    try:
        result = minimize(cost, x0, budget, bounds, callback=report, **options)
        status, message = 0, "The budget is spent."
        if len(result.history) < budget:
            status, message = 99, "`callback` raised `StopIteration`."
    except Stopped as stop:
        result, status, message = stop.result, 1, str(stop)
    seen = [t.y for t in result.history if not t.failed and np.allclose(t.x, result.x, 1e-12, 0)]
    return OptimizeResult(
        x=result.x,
        fun=float(np.mean(seen)) if seen else _modelled(result),
        success=status == 0,
        status=status,
        message=message,
        nfev=len(result.history),
        nit=len(result.history),
        history=result.history,
        optimizer=result.optimizer,
    )
