"""The picture of a run whose task is only `parameters`."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nuqups.plots.curves import Lines, series

MOST_PANELS, COLUMNS = 24, 3


def tuning_figure(lines: Lines) -> Figure:
    """The return, each constraint and each parameter, by trial."""
    keys = dict.fromkeys(key for line in lines for key in line)
    kinds = ("return", "constraints/", "parameters/")
    shown = [key for kind in kinds for key in keys if key.startswith(kind)][:MOST_PANELS]
    rows = -(-len(shown) // COLUMNS)
    figure = Figure(figsize=(3.6 * COLUMNS, 0.4 + 2.4 * rows), layout="constrained")
    handles: dict[str, Artist] = {}
    for place, key in enumerate(shown, 1):
        handles |= _draw(figure.add_subplot(rows, COLUMNS, place), lines, key)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw(plot: Axes, lines: Lines, key: str) -> Mapping[str, Artist]:
    kind, _, name = key.partition("/")
    groups = {
        ("allowed", "ko"): [line for line in lines if not {"limit", "failure"} & set(line)],
        ("beyond a limit", "C1^"): [line for line in lines if "limit" in line],
        ("failed", "C3x"): [line for line in lines if "failure" in line],
    }
    for (label, style), group in groups.items():
        if (points := series(group, key)).size:
            plot.plot(*points, style, ms=4, label=label)
    if kind == "constraints":
        plot.axhline(0, color="0.6", lw=1)
    if kind == "parameters":
        plot.step(*series(lines, f"recommended/{name}"), "C0", where="post", label="recommended")
    sizes = series(lines, key)[1]
    if sizes.size and (sizes > 0).all() and sizes.max() > 10 * sizes.min():
        plot.set_yscale("log")
    plot.set_xlabel("episode")
    plot.set_ylabel(name or kind, parse_math=False)
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    handles, labels = plot.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))
