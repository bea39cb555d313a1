"""Figure 4: a policy for each start in a grid, climbed on each propagator from the same guess."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.problem.arrays import draw_seed, stream
from nuqups.propagation.moments.matching import MomentMatching
from nuqups.propagation.particles import ParticleObjective
from nuqups.search.ascent import lbfgs
from nuqups.studies.base import MOMENTS, Learned, Numbers, Study, started_at

GUESS = "starting guess"
ROLLOUTS, SCREENING_PARTICLES, REACH = 100, 4, 2.0
NEAR = 0.2  # a mean final distance that counts as holding the target


@dataclass(frozen=True)
class SuccessMaps(Study):
    low: list[float]
    high: list[float]
    grid: list[int]
    start_sd: float
    guesses: int  # random policies; the climbs start from the best of them
    steps: int  # of each climb
    horizons: list[int]

    name = "figure4"
    counts = ("grid", "guesses", "steps", "horizons")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.horizons, list), "study.horizons must be a list")
        for key in ("low", "high", "grid"):
            value = getattr(self, key)
            require(isinstance(value, list) and len(value) == 2, f"study.{key} needs 2 values")

    def run(self, learned: Learned) -> tuple[Figure, Numbers]:
        methods = {**self.rules, MOMENTS: MomentMatching()}
        maps = {name: np.empty((len(self.horizons), *self.grid)) for name in (GUESS, *methods)}
        for number, cell in enumerate(np.ndindex(*self.grid)):
            centre = self.low + np.subtract(self.high, self.low) * np.add(cell, 0.5) / self.grid
            loop = started_at(learned.loop, centre.tolist(), self.start_sd)
            rng = stream(learned.seed, number, "success map")
            guesses = loop.policy.random(learned.seen, self.guesses, rng)
            scores = ParticleObjective(loop, SCREENING_PARTICLES, draw_seed(rng))(guesses)
            found = {GUESS: guesses[scores.nan_to_num(-torch.inf).argmax()]}
            build_seed, test_seed = draw_seed(rng), draw_seed(rng)
            for name, method in methods.items():
                objective = method.objective(loop, found[GUESS], build_seed)
                found[name] = lbfgs(objective, found[GUESS], loop.policy.size, self.steps, REACH)
            for name, parameters in found.items():
                maps[name][:, cell[0], cell[1]] = self._distances(loop, parameters, test_seed)
        numbers = {
            name: {
                str(horizon): {
                    "median_distance": float(np.median(distances)),
                    "cells_near_target": int((distances < NEAR).sum()),
                    "distances": distances.tolist(),
                }
                for horizon, distances in zip(self.horizons, each, strict=True)
            }
            for name, each in maps.items()
        }
        return self._draw(maps, learned.loop.task.space.states), numbers

    @torch.no_grad()
    def _distances(self, loop: ClosedLoop, parameters: Tensor, seed: int) -> list[float]:
        """The mean distance from the target after each horizon, on the model."""
        task = replace(loop.task, horizon=max(self.horizons), lookahead=None)
        states = (
            ParticleObjective(replace(loop, task=task), ROLLOUTS, seed).paths(parameters).states
        )
        target = states.new_tensor(task.space.vector(task.target or {}, 0.0))
        return task.space.difference(states[self.horizons], target).norm(dim=-1).mean(-1).tolist()

    def _draw(self, maps: dict[str, np.ndarray], axes: list[str]) -> Figure:
        figure = Figure(figsize=(10, 0.6 + 1.3 * len(maps)), layout="constrained")
        plots = figure.subplots(
            len(maps), len(self.horizons), sharex=True, sharey=True, squeeze=False
        )
        extent = (self.low[0], self.high[0], self.low[1], self.high[1])
        for row, (name, each) in zip(plots, maps.items(), strict=True):
            for plot, horizon, distances in zip(row, self.horizons, each, strict=True):
                image = plot.imshow(
                    distances.T,
                    "magma",
                    vmin=0,
                    vmax=1.5,
                    aspect="auto",
                    origin="lower",
                    extent=extent,
                )
                plot.set_title(f"{name}, T = {horizon}", parse_math=False, fontsize=10)
        plots[0, 0].locator_params(axis="x", nbins=4)
        figure.supxlabel(f"start {axes[0]}", parse_math=False, fontsize=10)
        figure.supylabel(f"start {axes[1]}", parse_math=False, fontsize=10)
        figure.colorbar(image, ax=plots, extend="max", label="mean final distance from the target")
        return figure
