"""Tables and plots for the black-box experiments."""

import ast
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import gibo

COLOURS = ("gibo", "gibo_paper", "ars", "cmaes", "bo", "turbo", "les", "gibo_paper_true")


def median_text(counts: Sequence[float]) -> str:
    """The median of counts in which infinity stands for never."""
    median = np.median(counts)
    return f"{median:g}" if np.isfinite(median) else "not reached"


def write_table(rows: Sequence[Mapping[str, str]], path: Path) -> None:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    text = "".join("| " + " | ".join(line) + " |\n" for line in lines)
    path.write_text(text)
    print(text)


def plot_curves(
    panels: Mapping[str, Mapping[str, Sequence[np.ndarray]]],
    x_label: str,
    y_label: str,
    path: Path,
    *,
    log: bool = False,
) -> None:
    """Medians and quartiles of (x, y) curves. A run that stopped early keeps its last value."""
    figure = Figure(figsize=(1.8 + 3.4 * len(panels), 3.2), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    lines = {}
    for axis, (title, methods) in zip(axes, panels.items(), strict=True):
        for name, runs in methods.items():
            x = max(runs, key=len)[:, 0]
            y = np.array([np.pad(run[:, 1], (0, len(x) - len(run)), "edge") for run in runs])
            low, middle, high = np.quantile(y.clip(max=1e9), [0.25, 0.5, 0.75], axis=0)
            index = COLOURS.index(name) if name in COLOURS else 8 + zlib.crc32(name.encode()) % 2
            [lines[name]] = axis.plot(x, middle, color=f"C{index}")
            axis.fill_between(x, low, high, color=f"C{index}", alpha=0.15, linewidth=0)
        axis.set(title=title, xlabel=x_label)
    axes[0].set_ylabel(y_label)
    if log:
        axes[0].set(yscale="log", ylim=(0.005, min(axes[0].get_ylim()[1], 20)))
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False, fontsize=8)
    figure.savefig(path, dpi=80)


def gibo_options(method: str) -> dict[str, Any]:
    """The arguments for `gibo`, or for a variant such as `gibo,rotation=0`."""
    changes = dict(change.split("=") for change in method.split(",")[1:])
    values = {name: ast.literal_eval(value) for name, value in changes.items()}
    return {"preset": gibo.Tunables(**values)} if values else {}
