"""The success map as a picture: where the controller can be trusted, on a slice of the states."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.propagation.quadrature.success import MAX_STATES, TargetSet, success_map

TITLE_WIDTH = 75  # characters
FINE, COARSE = 100, 24  # starts along an axis; a slice of a larger space costs more for each


@dataclass(frozen=True)
class SuccessMap:
    axes: list[str]
    ticks: list[np.ndarray]
    chance: np.ndarray  # indexed by the ticks of each axis
    held: dict[str, float]  # the other states


def map_slice(
    loop: ClosedLoop,
    parameters: torch.Tensor,
    goal: TargetSet,
    seen: np.ndarray,
    axes: Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
) -> SuccessMap:
    """`at` gives an axis its [low, high] and another state its value.

    By default the axes span the starts and the later half of the (N, D) states `seen`, which
    leaves early exploration out, and other states are at the start's mean.
    """
    space, start = loop.task.space, loop.start
    axes = list(dict.fromkeys([*goal.tolerance, *space.states]))[:2] if axes is None else axes
    valid = isinstance(axes, list | tuple) and 0 < len(set(axes)) == len(axes) <= 2
    require(valid, f"axes must list one or two different states, not {axes!r}")
    at, seen = dict(at or {}), seen[len(seen) // 2 :]
    for name, value in at.items():
        values, form = (value, "[low,high]") if name in axes else ([value], "a number")
        valid = isinstance(values, list) and len(values) == 1 + (name in axes)
        valid = valid and all(isinstance(x, int | float) and math.isfinite(x) for x in values)
        require(valid and values == sorted(set(values)), f"at.{name} must be {form}, not {value!r}")
    point = dict(zip(space.states, start.mean, strict=True))
    point |= {name: value for name, value in at.items() if name not in axes}
    count, ticks = FINE if loop.size <= MAX_STATES else COARSE, []
    for i in map(space.index, axes):
        reach = math.sqrt(3) * start.sd[i]
        low = min(np.quantile(seen[:, i], 0.01), start.mean[i] - reach)
        high = max(np.quantile(seen[:, i], 0.99), start.mean[i] + reach, low + 1e-6)
        if space.is_angle[i] and high - low > math.tau:
            low, high = start.mean[i] - math.pi, start.mean[i] + math.pi
        low, high = at.get(space.states[i], (low, high))
        ticks.append(np.linspace(low, high, count))
    starts = np.tile(space.vector(point, 0.0), (count ** len(axes), 1))
    for name, values in zip(axes, np.meshgrid(*ticks, indexing="ij"), strict=True):
        starts[:, space.index(name)] = values.ravel()
    chance = success_map(loop, parameters, goal, torch.tensor(starts)).numpy()
    held = {name: value for name, value in point.items() if name not in axes}
    return SuccessMap(list(axes), ticks, chance.reshape([count] * len(axes)), held)


def draw_success(plot: Axes, loop: ClosedLoop, found: SuccessMap) -> None:
    plot.set_xlabel(f"start {found.axes[0]}", parse_math=False)
    if len(found.axes) == 1:
        plot.plot(found.ticks[0], found.chance)
        plot.set(ylim=(-0.02, 1.02), ylabel="estimated chance")
        return
    mesh = plot.pcolormesh(*found.ticks, found.chance.T, vmin=0, vmax=1, cmap="viridis")
    assert plot.figure is not None
    plot.figure.colorbar(mesh, ax=plot, label="estimated chance")
    plot.set_ylabel(f"start {found.axes[1]}", parse_math=False)
    indices = [loop.task.space.index(name) for name in found.axes]
    centre, sd = (np.array(values)[indices] for values in (loop.start.mean, loop.start.sd))
    reach = math.sqrt(3) * sd  # a uniform start's own edges
    plot.add_patch(Rectangle(tuple(centre - reach), *(2 * reach), fill=False, ec="C3", lw=1.5))
    plot.plot(*centre, "C3+", label="the task's starts")
    plot.legend(loc="upper right", fontsize=8)


def success_figure(loop: ClosedLoop, goal: TargetSet, found: SuccessMap) -> Figure:
    figure = Figure(figsize=(6.4, 4.8), layout="constrained")
    plot = figure.subplots()
    draw_success(plot, loop, found)
    box = ", ".join(
        f"{k} = {goal.target.get(k, 0):.3g} ± {r:.3g}" for k, r in goal.tolerance.items()
    )
    held = ", ".join(f"{name} = {value:.3g}" for name, value in found.held.items())
    lines = [
        f"Chance of {box} after {loop.task.steps} steps",
        *([f"starting at {held}"] if held else []),
        "An estimate from the learned model, not a certificate",
    ]
    # Matplotlib's own wrapping would read the names as mathematics.
    title = "\n".join(textwrap.fill(line, TITLE_WIDTH) for line in lines)
    plot.set_title(title, fontsize=9, parse_math=False)
    return figure
