"""Draws docs/images/readme.png from two runs with defaults and seed 1000.

python -m scripts.experiments.readme_picture
"""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import nuqups
from nuqups.plots.run import learned_loop
from nuqups.plots.success import draw_success, map_slice
from nuqups.propagation.quadrature.success import TargetSet
from nuqups.runs.build import stored_task
from nuqups.runs.journal import Journal

ANGLE, STEP_SECONDS = 2, 0.05


def swing_up(plot: Axes, journal: Journal) -> None:
    episodes = journal.episodes()
    for number, (episode, colour) in enumerate(zip(episodes, ("0.7", "C1", "C0"), strict=True), 1):
        height = np.cos(episode.observations[:, ANGLE])
        label = f"trial {number}" + " (random)" * (number == 1)
        plot.plot(STEP_SECONDS * np.arange(len(height)), height, color=colour, lw=2, label=label)
    plot.set(xlabel="seconds", title="A cart-pole's first three trials")
    plot.set_yticks([-1, 0, 1], ["hanging", "level", "upright"])
    plot.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False)


def trusted_starts(plot: Axes, journal: Journal) -> None:
    section = journal.config["task"]
    loop, parameters, data = learned_loop(journal, stored_task(section))
    goal = TargetSet(loop.task.space, section["target"], section["tolerance"])
    draw_success(plot, loop, map_slice(loop, parameters, goal, data.states.numpy()))
    plot.set_title("Mountain car after 5 trials: where to trust it")


def main() -> None:
    figure = Figure(figsize=(10, 3.7), dpi=90, layout="constrained")
    panels = ("cart_pole", 3, swing_up), ("mountain_car", 5, trusted_starts)
    for panel, (task, episodes, draw) in zip(figure.subfigures(1, 2), panels, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            nuqups.train(task=task, episodes=episodes, seed=1000, eval_episodes=0, run_dir=folder)
            draw(panel.subplots(), Journal(folder))
    figure.savefig(Path(__file__).parents[2] / "docs/images/readme.png")


if __name__ == "__main__":
    main()
