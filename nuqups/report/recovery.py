"""The part on the region from which the loop comes to its target."""

import numpy as np
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.plots.run import unpaid
from nuqups.plots.success import SuccessMap, map_slice
from nuqups.propagation.quadrature.success import MAX_STATES, TargetSet
from nuqups.report.blocks import Picture, Section, shown
from nuqups.report.panels import WIDTH, panels
from nuqups.report.responses import Simulation

TICKS, DRAWS = 13, 4  # along each axis, and for each start


def recovery(simulation: Simulation) -> Section:
    model, controller, task = simulation.model, simulation.controller, simulation.model.task
    seen = np.concatenate([task.space.state(observations) for observations, _ in model.readings])
    plain = controller.window.plain and model.dynamics.window in (None, controller.window)
    if plain and task.hold and len(task.space.states) == MAX_STATES:
        loop = ClosedLoop(unpaid(task), model.dynamics.pruned(), controller.policy)
        goal = TargetSet(task.space, simulation.target, simulation.tolerance)
        found = map_slice(loop, torch.tensor(controller.parameters), goal, seen)
        found, method = _with_labels(found), "through the transition matrix Φ"
    else:
        found, method = _sampled(simulation, seen), f"from {DRAWS} draws for each start"
    figure, [plot] = panels(["Chance of reaching the target within the limits"], found.axes[0])
    figure.set_size_inches(0.7 * WIDTH, 3.3)
    figure.subplots_adjust(0.14, 0.15, 0.98, 0.92)
    if len(found.axes) == 1:
        plot.plot(found.ticks[0], found.chance)
        plot.set_ylim(-0.02, 1.02)
    else:
        mesh = plot.pcolormesh(*found.ticks, found.chance.T, vmin=0, vmax=1, rasterized=True)
        plot.set_ylabel(found.axes[1], fontsize=8, parse_math=False)
        figure.colorbar(mesh, ax=plot).ax.tick_params(labelsize=8)
    held = ", ".join(f"{name} = {shown(value)}" for name, value in found.held.items())
    text = f"An estimate on the model, {method}, and no certificate. "
    text += f"Its mean over this picture is {found.chance.mean():.0%}."
    text += f" The other states start at {held}." * bool(held)
    return Section("Where it recovers from", [text, Picture.of(figure)])


def _with_labels(found: SuccessMap) -> SuccessMap:
    return SuccessMap(
        [f"starting {name}" for name in found.axes], found.ticks, found.chance, found.held
    )


def _sampled(simulation: Simulation, seen: np.ndarray) -> SuccessMap:
    """Over the starts of two states, or for a lone set-point, its state's start and its value."""
    task, commands = simulation.model.task, simulation.controller.setpoints
    space, lone = task.space, len(commands.names) == 1
    assert task.start is not None
    names = list(dict.fromkeys([*commands.names, *simulation.tolerance, *space.states]))[: 2 - lone]
    ticks = []
    for index in map(space.index, names):
        low, high = np.quantile(seen[:, index], [0.01, 0.99])
        if space.is_angle[index] and high - low > 2 * np.pi:
            low, high = task.start.mean[index] + np.array([-np.pi, np.pi])
        ticks.append(np.linspace(low, high, TICKS))
    ticks += [np.linspace(commands.low[0], commands.high[0], TICKS)] if lone else []
    grid = [values.ravel().repeat(DRAWS) for values in np.meshgrid(*ticks, indexing="ij")]
    starts = np.tile(task.start.mean, (len(grid[0]), 1))
    for name, values in zip(names, grid, strict=False):
        starts[:, space.index(name)] = values
    moved = np.zeros_like(starts)
    if lone:
        moved[:, space.index(names[0])] = grid[1] - commands.default[0]
    response = simulation.run(starts, simulation.steps, {names[0]: grid[1]} if lone else None)
    chance = simulation.arrived(response, moved).reshape(*[TICKS] * len(ticks), DRAWS).mean(-1)
    held = {n: x for n, x in zip(space.states, task.start.mean, strict=True) if n not in names}
    labels = [f"starting {name}" for name in names] + [f"set-point of {names[0]}"] * lone
    return SuccessMap(labels, ticks, chance, held)
