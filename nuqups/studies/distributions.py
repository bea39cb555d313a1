"""Figure 2: predicted state distributions against samples from the same model."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure
from scipy.ndimage import gaussian_filter
from scipy.special import rel_entr
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.propagation.base import Distribution
from nuqups.propagation.moments.matching import MomentMatching
from nuqups.propagation.particles import ParticleObjective
from nuqups.studies.base import MOMENTS, Learned, Numbers, Study, batches, started_at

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
class Outcome:
    box: np.ndarray
    finals: dict[str, np.ndarray]  # the last step's histograms; the samples' first
    curves: dict[str, list[float]]  # the KL divergence at each step


@dataclass(frozen=True)
class Distributions(Study):
    """The paper names neither the policy nor the start's width, so there are several cases."""

    start: list[float]
    idle_sds: list[float]  # the start's, in the cases where the action rests in its middle
    learned_sds: list[float]  # and in those with the learned policy
    samples: int

    name = "figure2"
    counts = ("samples",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.start, list) and len(self.start) == 2, "study.start needs 2 values")
        lists = isinstance(self.idle_sds, list) and isinstance(self.learned_sds, list)
        require(
            lists and self.idle_sds + self.learned_sds,
            "study.idle_sds and study.learned_sds must be lists, and not both empty",
        )

    def run(self, learned: Learned) -> tuple[Figure, Numbers]:
        idle = learned.parameters.clone()
        idle[: learned.loop.policy.size] = 0
        cases = [("no action", idle, sd) for sd in self.idle_sds]
        cases += [("learned policy", learned.parameters, sd) for sd in self.learned_sds]
        outcomes = {
            f"{policy}, start sd {sd}": self._predict(
                started_at(learned.loop, self.start, sd), parameters, learned.seed
            )
            for policy, parameters, sd in cases
        }
        figure = Figure(
            figsize=(2.1 * (len(self.rules) + 4), 2.4 * len(cases)), layout="constrained"
        )
        rows = figure.subfigures(len(outcomes), squeeze=False)[:, 0]
        for row, (case, outcome) in zip(rows, outcomes.items(), strict=True):
            row.suptitle(case, fontweight="bold", x=0.01, ha="left")
            _draw(row, outcome, learned.loop.task.space.states)
        numbers = {
            case: {
                "final_kl": {k: curve[-1] for k, curve in each.curves.items()},
                "kl": each.curves,
            }
            for case, each in outcomes.items()
        }
        return figure, numbers

    @torch.no_grad()
    def _predict(self, loop: ClosedLoop, parameters: Tensor, seed: int) -> Outcome:
        paths = [
            ParticleObjective(loop, count, seed + rank).paths(parameters)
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
            steps = method.objective(loop, parameters, seed).distributions(parameters)
            masses = [histogram(step, box) for step in steps]
            finals[name], curves[name] = masses[-1], list(map(divergence, reference, masses))
        return Outcome(box, finals, curves)


def _draw(row: SubFigure, outcome: Outcome, axes: list[str]) -> None:
    count, extent = len(outcome.finals), tuple(outcome.box.T.ravel())
    *plots, lines = row.subplots(1, count + 1, width_ratios=[1] * count + [1.8])
    norm = PowerNorm(0.3, 0, next(iter(outcome.finals.values()))[:-1].max())
    for plot, (name, masses) in zip(plots, outcome.finals.items(), strict=True):
        image = masses[:-1].reshape(BINS, BINS).T
        plot.imshow(image, "Blues", norm, aspect="auto", origin="lower", extent=extent)
        plot.set_title(name, parse_math=False, fontsize=10)
        plot.set_xlabel(axes[0], parse_math=False)
        plot.tick_params(labelleft=plot is plots[0])
    plots[0].set_ylabel(axes[1], parse_math=False)
    for name, curve in outcome.curves.items():
        lines.semilogy(range(1, len(curve)), curve[1:], label=name)
    lines.set(xlabel="step", ylabel="KL (nats)")
    lines.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, frameon=False)
