"""Figure 2: predicted state distributions against samples from the same model."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from scipy.special import rel_entr

from nuqups.errors import require
from nuqups.propagation.base import Distribution
from nuqups.propagation.moments.matching import MomentMatching
from nuqups.propagation.particles import ParticleObjective
from nuqups.report.studies.base import MOMENTS, Learned, Numbers, Study, batches, started_at

BINS, BLUR = 400, 2.0  # along each axis; the smoothing kernel's sd, in bins
FLOOR = 1e-5  # of the mass, spread evenly, so that a miss costs a finite amount
TAIL = 1e-3  # of the samples, left outside the bins on each side


def histogram(points: Distribution, box: np.ndarray) -> np.ndarray:
    """Smoothed masses of the (2, 2) box's bins, and last all the other mass."""
    x, y = points.states.cpu().numpy().T
    masses = np.histogram2d(x, y, BINS, box.T, weights=points.weights.cpu().numpy())[0]
    masses = gaussian_filter(masses, BLUR).clip(0).ravel()
    return np.append(masses, max(0.0, 1 - masses.sum()))


def divergence(reference: np.ndarray, other: np.ndarray) -> float:
    """KL(reference || other), in nats."""
    p, q = (
        masses / masses.sum() * (1 - FLOOR) + FLOOR / len(masses) for masses in (reference, other)
    )
    return float(rel_entr(p, q).sum())


@dataclass(frozen=True)
class Distributions(Study):
    start: list[float]
    start_sd: float
    samples: int

    name = "figure2"
    counts = ("samples",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.start, list) and len(self.start) == 2, "study.start needs 2 values")

    @torch.no_grad()
    def run(self, learned: Learned) -> tuple[Figure, Numbers]:
        loop, parameters = started_at(learned.loop, self.start, self.start_sd), learned.parameters
        paths = [
            ParticleObjective(loop, count, learned.seed + rank).paths(parameters)
            for rank, count in enumerate(batches(self.samples))
        ]
        states = torch.cat([path.states for path in paths], 1)
        shares = torch.cat([path.alive for path in paths], 1) / self.samples
        box = np.quantile(states.flatten(0, 1).cpu().numpy(), [TAIL, 1 - TAIL], axis=0)
        box += 0.1 * (box - box[::-1])
        reference = [
            histogram(Distribution(*step), box) for step in zip(states, shares, strict=True)
        ]

        finals, curves = {f"{self.samples:,} samples": reference[-1]}, {}
        for name, method in {**self.rules, MOMENTS: MomentMatching(points=self.samples)}.items():
            steps = method.objective(loop, parameters, learned.seed).distributions(parameters)
            masses = [histogram(step, box) for step in steps]
            finals[name], curves[name] = masses[-1], list(map(divergence, reference, masses))
        numbers = {"final_kl": {name: curve[-1] for name, curve in curves.items()}, "kl": curves}
        return _draw(finals, curves, box, loop.task.space.states), numbers


def _draw(
    finals: dict[str, np.ndarray], curves: dict[str, list[float]], box: np.ndarray, axes: list[str]
) -> Figure:
    figure = Figure(figsize=(2.5 * len(finals), 5.4), layout="constrained")
    above, below = figure.subfigures(2, squeeze=False)[:, 0]
    norm = PowerNorm(0.3, 0, next(iter(finals.values()))[:-1].max())
    plots = above.subplots(1, len(finals), sharex=True, sharey=True)
    for plot, (name, masses) in zip(plots, finals.items(), strict=True):
        image = masses[:-1].reshape(BINS, BINS).T
        extent = tuple(box.T.ravel())
        plot.imshow(image, "Blues", norm, aspect="auto", origin="lower", extent=extent)
        plot.set_title(name, parse_math=False)
        plot.set_xlabel(axes[0], parse_math=False)
    plots[0].set_ylabel(axes[1], parse_math=False)
    above.suptitle("The state at the last step")
    plot = below.subplots()
    for name, curve in curves.items():
        plot.semilogy(range(1, len(curve)), curve[1:], label=name)
    plot.set(xlabel="step", ylabel="KL from the samples (nats)")
    plot.legend(frameon=False, ncols=len(curves))
    return figure
