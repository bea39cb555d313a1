"""`nuqups compare`: learning curves with intervals over seeds, and a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import stdtrit

from nuqups.errors import require, require_choice
from nuqups.plots.sweep import Group, History, load_groups
from nuqups.runs.folder import write_atomically
from nuqups.runs.forecast_figure import encoded

SOLVED = 0.9  # the share of test episodes that must succeed
FORMATS = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Curve:
    """For each episode at which some run has the metric."""

    episodes: np.ndarray
    means: np.ndarray
    margins: np.ndarray  # half the width of Student's 95% interval; NaN for a single run
    counts: np.ndarray


def curve(runs: Sequence[History], metric: str) -> Curve:
    values: dict[int, list[float]] = {}
    for line in (line for run in runs for line in run):
        if isinstance(value := line.get(metric), int | float):
            values.setdefault(line["episode"], []).append(value)
    columns = [values[episode] for episode in sorted(values)]
    counts = np.array([len(column) for column in columns])
    sds = np.array([np.std(c, ddof=1) if len(c) > 1 else math.nan for c in columns])
    margins = stdtrit(np.maximum(counts - 1, 1), 0.975) * sds / np.sqrt(counts)
    return Curve(np.array(sorted(values)), np.array([np.mean(c) for c in columns]), margins, counts)


def choose_metric(groups: Sequence[Group], metric: str | None) -> str:
    names = [{name for line in run for name in line} for group in groups for run in group.runs]
    if metric is None:
        return "eval_return" if all("eval_return" in each for each in names) else "return"
    require_choice("metric", metric, sorted(set().union(*names)))
    return metric


def table(groups: Sequence[Group], metric: str) -> str:
    """In Markdown. A row is for the last episode at which the most runs have the metric."""
    rows = [["task", "settings", "runs", "episode", f"{metric} (95%)", "solved", "failed", "CPU s"]]
    for group in groups:
        line, failed = curve(group.runs, metric), _failures(group)
        if not len(line.episodes):
            rows.append([group.task, group.label, f"0 of {len(group.runs)}", *"---", failed, "-"])
            continue
        last = np.flatnonzero(line.counts == line.counts.max())[-1]
        episode, count, margin = line.episodes[last], line.counts[last], line.margins[last]
        finals = [m for run in group.runs for m in run if m["episode"] == episode]
        tested = [m["eval_success"] >= SOLVED for m in finals if "eval_success" in m]
        rows.append(
            [
                group.task,
                group.label,
                str(count) if count == len(group.runs) else f"{count} of {len(group.runs)}",
                str(episode),
                f"{line.means[last]:.4g}" + ("" if count == 1 else f" ± {margin:.3g}"),
                f"{sum(tested)}/{len(tested)}" if tested else "-",
                failed,
                f"{np.mean([m['cpu_seconds'] for m in finals]):.1f}",
            ]
        )
    rows = [[_as_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _failures(group: Group) -> str:
    """The episodes that broke off in the whole of its runs, and the test episodes that did."""
    lines = [line for run in group.runs for line in run]
    episodes = sum("failure" in line for line in lines)
    tests = sum(line.get("eval_failures", 0) for line in lines)
    return f"{episodes}, and {tests} in tests" if tests else str(episodes)


def _as_text(cell: str) -> str:
    """Without what Markdown or a terminal would act on."""
    escaped = (f"\\{c}" if c in "\\|<[`*" else c if c.isprintable() else " " for c in cell)
    return "".join(escaped)


def curves_figure(groups: Sequence[Group], metric: str) -> Figure:
    """A panel for each task."""
    tasks = list(dict.fromkeys(group.task for group in groups))
    labels = list(dict.fromkeys(group.label for group in groups))
    width = min(len(tasks), 3)
    height = math.ceil(len(tasks) / width)
    most = max(sum(group.task == task for group in groups) for task in tasks)
    figure = Figure(figsize=(2 + 4.5 * width, (3.8 + 0.22 * most) * height), layout="constrained")
    for rank, task in enumerate(tasks):
        plot, shown = (
            figure.add_subplot(height, width, rank + 1),
            [g for g in groups if g.task == task],
        )
        for group in shown:
            _draw(plot, curve(group.runs, metric), labels.index(group.label))
        names = []
        for row, group in enumerate(shown):
            marked = _mark_failures(plot, group, row, labels.index(group.label))
            note = f"; × failed: {_failures(group)}" if marked else ""
            names.append(f"{group.label} (n={len(group.runs)}{note})")
        legend = plot.legend(
            plot.lines[: len(names)],
            names,
            loc="upper left",
            bbox_to_anchor=(0, -0.18),
            frameon=False,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        plot.set_title(task, parse_math=False)
        plot.set_xlabel("episodes")
        plot.set_ylabel(f"{metric}: mean and 95% interval", parse_math=False)
        plot.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return figure


def _draw(plot: Axes, line: Curve, style: int) -> None:
    colour, dashes = f"C{style % 10}", ("-", "--", ":", "-.")[style // 10 % 4]
    marker = "o" if len(line.episodes) <= 30 else None
    plot.plot(line.episodes, line.means, color=colour, ls=dashes, marker=marker, markersize=3)
    low, high = line.means - line.margins, line.means + line.margins
    plot.fill_between(line.episodes, low, high, color=colour, alpha=0.15, lw=0)


def _mark_failures(plot: Axes, group: Group, row: int, style: int) -> bool:
    """Crosses along the lower edge, where an episode or one of its tests broke off."""
    lines = (line for run in group.runs for line in run)
    episodes = sorted({m["episode"] for m in lines if "failure" in m or "eval_failures" in m})
    if episodes:
        heights, edge = [0.03 * (row + 1)] * len(episodes), plot.get_xaxis_transform()
        plot.plot(episodes, heights, f"C{style % 10}x", transform=edge)
    return bool(episodes)


def compare(folders: Sequence[Path], out: Path | None = None, metric: str | None = None) -> str:
    """Draw the curves to `out`, by default in the first folder, and give the table."""
    groups = load_groups(folders)
    metric, out = choose_metric(groups, metric), out or folders[0] / "compare.png"
    require(out.suffix in FORMATS, f"--out must end in one of {', '.join(FORMATS)}, not {out}")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, encoded(curves_figure(groups, metric), out.suffix[1:], dpi=90))
    return f"{table(groups, metric)}\n\nCurves: {out}"
