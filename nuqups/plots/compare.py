"""`nuqups compare`: learning curves with intervals over seeds, and a table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nuqups.errors import InputError, require, require_choice
from nuqups.plots import tables
from nuqups.plots.aggregate import aggregate_rows, random_groups
from nuqups.plots.statistics import AXES, STATISTICS, Curve, columns, curve, estimate, first_reached
from nuqups.plots.sweep import Group, load_groups, unfinished
from nuqups.runs.folder import write_atomically
from nuqups.runs.forecast_figure import encoded

SOLVED = 0.9  # the share of test episodes that must succeed
FORMATS, TABLE_FORMATS = (".png", ".svg", ".pdf", ".csv"), (".csv", ".md", ".tex")
METRIC_NAMES = {"eval_return": "test return", "eval_success": "test success"}


@dataclass(frozen=True)
class View:
    """What to show of the runs."""

    metric: str
    axis: str = "episodes"
    statistic: str = "mean"
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by task

    def curve(self, group: Group) -> Curve:
        return curve(group.runs, self.metric, self.axis, self.statistic)


class Summary(NamedTuple):
    """Of a group, at the last place at which the most runs have the metric. NaN is unknown."""

    runs: int
    place: float
    value: float
    low: float
    high: float
    solved: int
    tested: int
    cpu_seconds: float
    to_threshold: float  # the median over all runs
    reached: float  # how many did


def choose_metric(groups: Sequence[Group], metric: str | None) -> str:
    names = [{name for line in run for name in line} for group in groups for run in group.runs]
    if metric is None:
        return "eval_return" if all("eval_return" in each for each in names) else "return"
    require_choice("metric", metric, sorted(set().union(*names)))
    return metric


def summary(group: Group, view: View) -> Summary:
    found = columns(group.runs, view.metric, view.axis)
    race = math.nan, math.nan
    if (level := view.thresholds.get(group.task)) is not None:
        firsts = [first_reached(run, view.metric, level, view.axis) for run in group.runs]
        race = float(np.median(firsts)), sum(map(math.isfinite, firsts))
    if not found:
        return Summary(0, math.nan, math.nan, math.nan, math.nan, 0, 0, math.nan, *race)
    place = max(found, key=lambda place: (len(found[place]), place))
    lines = found[place]
    centre = estimate(np.array([line[view.metric] for line in lines], float), view.statistic)
    tested = [line["eval_success"] >= SOLVED for line in lines if "eval_success" in line]
    seconds = float(np.mean([line["cpu_seconds"] for line in lines]))
    return Summary(len(lines), place, *centre, sum(tested), len(tested), seconds, *race)


def table_rows(groups: Sequence[Group], view: View, *, readable: bool = False) -> list[list[str]]:
    metric = METRIC_NAMES.get(view.metric, view.metric) if readable else view.metric
    centre = f"{metric}{', IQM' * (view.statistic == 'iqm')} (95%)"
    place = "episode" if view.axis == "episodes" else "steps"
    rows = [["task", "settings", "runs", place, centre, "solved", "failed", "CPU s"]]
    rows[0] += ["threshold", f"{view.axis} to it"] if view.thresholds else []
    for group in groups:
        own, total = summary(group, view), len(group.runs)
        interval = f" ± {own.high - own.value:.3g}"
        if view.statistic == "iqm":
            interval = f" ({own.low:.4g}, {own.high:.4g})"
        row = [
            group.task,
            group.name if readable else group.label,
            str(total) if own.runs == total else f"{own.runs} of {total}",
            str(own.place) if own.runs else "-",
            f"{own.value:.4g}{interval * (own.runs > 1)}" if own.runs else "-",
            f"{own.solved}/{own.tested}" if own.tested else "-",
            _failures(group),
            f"{own.cpu_seconds:.1f}" if own.runs else "-",
        ]
        if group.task in view.thresholds:
            median = f"{own.to_threshold:.10g}" if own.to_threshold < math.inf else "not reached"
            row += [f"{view.thresholds[group.task]:g}", f"{median} ({own.reached}/{total})"]
        rows.append(row + ["-"] * (len(rows[0]) - len(row)))
    return rows


def table(groups: Sequence[Group], view: View, suffix: str = ".md") -> str:
    if suffix == ".md":
        return tables.markdown(table_rows(groups, view))
    if suffix == ".tex":
        return tables.latex(table_rows(groups, view, readable=True), words=2)
    renamed = {"place": view.axis, "value": f"{view.metric}_{view.statistic}"}
    header = ["task", "name", "settings", *(renamed.get(key, key) for key in Summary._fields)]
    rows: list[list[Any]] = [
        [group.task, group.name, group.label, *summary(group, view)] for group in groups
    ]
    return tables.comma_separated([header, *rows])


def curves_table(groups: Sequence[Group], view: View) -> str:
    header = ["task", "name", view.axis, f"{view.metric}_{view.statistic}", "low", "high", "runs"]
    rows = [
        [group.task, group.name, *point]
        for group in groups
        for point in zip(*vars(view.curve(group)).values(), strict=True)
    ]
    return tables.comma_separated([header, *rows])


def _failures(group: Group) -> str:
    """The episodes that broke off in the whole of its runs, and the test episodes that did."""
    lines = [line for run in group.runs for line in run]
    episodes = sum("failure" in line for line in lines)
    tests = sum(line.get("eval_failures", 0) for line in lines)
    return f"{episodes}, and {tests} in tests" if tests else str(episodes)


def curves_figure(groups: Sequence[Group], view: View) -> Figure:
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
            _draw(plot, view.curve(group), view.axis, labels.index(group.label))
        names = []
        for row, group in enumerate(shown):
            marked = _mark_failures(plot, group, view.axis, row, labels.index(group.label))
            note = f"; × failed: {_failures(group)}" if marked else ""
            names.append(f"{group.name} (n={len(group.runs)}{note})")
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
        if task in view.thresholds:
            plot.axhline(view.thresholds[task], color="0.5", ls=":", lw=1)
        metric = METRIC_NAMES.get(view.metric, view.metric)
        plot.set_xlabel("episodes" if view.axis == "episodes" else "environment steps")
        plot.set_ylabel(f"{metric}\n{STATISTICS[view.statistic]}, 95% interval", parse_math=False)
        plot.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return figure


def _draw(plot: Axes, line: Curve, axis: str, style: int) -> None:
    colour, dashes = f"C{style % 10}", ("-", "--", ":", "-.")[style // 10 % 4]
    marker = "o" if len(line.places) <= 30 else None
    steps, joins = axis == "steps", "steps-post" if axis == "steps" else "default"
    plot.plot(line.places, line.centres, color=colour, ls=dashes, marker=marker, ms=3, ds=joins)
    plot.fill_between(
        line.places,
        line.lows,
        line.highs,
        step="post" if steps else None,
        color=colour,
        alpha=0.15,
        lw=0,
    )


def _mark_failures(plot: Axes, group: Group, axis: str, row: int, style: int) -> bool:
    """Crosses along the lower edge, where an episode or one of its tests broke off."""
    lines = (line for run in group.runs for line in run)
    episodes = sorted({m[AXES[axis]] for m in lines if "failure" in m or "eval_failures" in m})
    if episodes:
        heights, edge = [0.03 * (row + 1)] * len(episodes), plot.get_xaxis_transform()
        plot.plot(episodes, heights, f"C{style % 10}x", transform=edge)
    return bool(episodes)


def parse_thresholds(words: Sequence[str], tasks: Sequence[str]) -> dict[str, float]:
    """Each is `TASK=LEVEL`, or a level for all tasks that have none of their own."""
    levels: dict[str, float] = {}
    for word in sorted(words, key=lambda word: "=" in word):
        task, _, number = word.rpartition("=")
        try:
            level = float(number)
        except ValueError:
            raise InputError(f"--threshold is a number or TASK=NUMBER, not {word!r}") from None
        require(math.isfinite(level), f"--threshold must be finite, not {word!r}")
        if task:
            require_choice("task in --threshold", task, tasks)
        levels |= dict.fromkeys([task] if task else tasks, level)
    return levels


def renamed(groups: Sequence[Group], names: Mapping[str, str]) -> list[Group]:
    """A key is a task, or a group's settings or name."""
    known = dict.fromkeys(text for g in groups for text in (g.task, g.label, g.name))
    for old in names:
        require_choice("name in --rename", old, known)
    return [
        replace(
            g, task=names.get(g.task, g.task), name=names.get(g.label, names.get(g.name, g.name))
        )
        for g in groups
    ]


def compare(
    folders: Sequence[Path],
    out: Path | None = None,
    metric: str | None = None,
    *,
    axis: str = "episodes",
    statistic: str = "mean",
    thresholds: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    table_files: Sequence[Path] = (),
    random: bool = False,
    trust: bool = False,
) -> str:
    """Write the curves to `out`, by default in the first folder, and give the table."""
    require_choice("--axis", axis, AXES)
    require_choice("--statistic", statistic, STATISTICS)
    out, names = out or folders[0] / "compare.png", names or {}
    require(out.suffix in FORMATS, f"--out must end in one of {', '.join(FORMATS)}, not {out}")
    for path in table_files:
        valid = path.suffix in TABLE_FORMATS
        require(valid, f"--table must end in one of {', '.join(TABLE_FORMATS)}, not {path}")
        require(path.resolve() != out.resolve(), f"--out and --table cannot both be {path}")
    groups = load_groups(folders)
    groups += random_groups(groups, trust) if random else []
    levels = parse_thresholds(thresholds, list(dict.fromkeys(group.task for group in groups)))
    levels = {names.get(task, task): level for task, level in levels.items()}
    groups, view = (
        renamed(groups, names),
        View(choose_metric(groups, metric), axis, statistic, levels),
    )
    files: dict[Path, str | bytes] = {
        path: table(groups, view, path.suffix) for path in table_files
    }
    if out.suffix == ".csv":
        files[out] = curves_table(groups, view)
    else:
        files[out] = encoded(curves_figure(groups, view), out.suffix[1:], dpi=90)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    written = "".join(f"\nTable: {path}" for path in table_files)
    parts = [table(groups, view)]
    if rows := aggregate_rows(groups, view.metric, statistic, levels):
        parts.append(tables.markdown(rows))
    if stopped := unfinished(folders):
        parts.append("\n  ".join(["Runs that failed, or are not finished:", *stopped]))
    return "\n\n".join([*parts, f"Curves: {out}{written}"])
