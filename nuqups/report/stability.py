"""The parts on the linearised loop: margins across the set-points, and frequency responses."""

import math

import numpy as np
from matplotlib.ticker import FuncFormatter, NullLocator

from nuqups.analysis.margins import FREQUENCIES, LinearLoop, Margins
from nuqups.analysis.model import LearnedModel
from nuqups.errors import InputError
from nuqups.policies.controller import Controller
from nuqups.report.blocks import Finding, Grid, Picture, Section, shown
from nuqups.report.panels import mark, panels

POINTS = 5  # along each set-point's range
# What a loop should bear: this factor on its gain either way, and these further steps of delay.
GAIN, DELAY = 1.8, 1.0


def sections(model: LearnedModel, controller: Controller) -> list[Section]:
    if not model.task.hold or controller.space.discrete:
        text = "There are no margins: they need continuous actions, and a state that is held."
        return [Section("Margins", [text], [Finding("good", text)])]
    rows, found, problems = [], {}, []
    for command in _commands(controller):
        place = ", ".join(f"{k}={shown(v)}" for k, v in command.setpoints.command.items())
        place = place or "the target"
        try:
            point, loop = model.loop(command)
        except InputError as error:
            rows.append((place, str(error), *"––––"))
            problems.append(Finding("doubt", f"There are no margins at {place}: {error}."))
            continue
        space, margins = controller.space, loop.margins()
        if ((point.action <= space.low) | (point.action >= space.high)).any():
            problems.append(Finding("doubt", f"An action rests on its limit at {place}."))
        found[place] = loop, margins
        radius = np.array(space.action_radius)
        held = ", ".join(map(shown, (point.action / radius).round(4) * radius))
        rows.append((place, held, *_cells(margins)))
    text = (
        "On the model, with the loop broken at the actions, and all of them changed at once. "
        "The delay is on top of the plant's own. Limits and rate limits are left out."
    )
    header = "At", "Steady action", "Gain factor", "Phase", "Delay, steps", "Peak sensitivity"
    verdict = [_verdict({place: pair[1] for place, pair in found.items()})] if found else []
    table = Section("Margins", [text, Grid(header, rows)], verdict + problems[:2])
    return [table, *(_bode(model, place, loop) for place, (loop, _) in list(found.items())[:1])]


def _commands(controller: Controller) -> list[Controller]:
    """The default, and then each set-point along its range."""
    commands = controller.setpoints
    points = {commands.default: None}
    for index, (low, high) in enumerate(zip(commands.low, commands.high, strict=True)):
        for value in np.linspace(low, high, POINTS if len(commands.names) < 3 else 2).tolist():
            points[*commands.default[:index], value, *commands.default[index + 1 :]] = None
    return [controller.with_setpoint(point) for point in points]


def _cells(margins: Margins) -> tuple[str, ...]:
    if not margins.stable:
        return "unstable", *"–––"
    delay = shown(margins.delay)
    phase = f"{margins.phase:.0f}°" if math.isfinite(margins.phase) else "unlimited"
    return (
        " to ".join(shown(x, 2) for x in margins.gain),
        phase,
        delay,
        shown(margins.sensitivity, 2),
    )


def _verdict(found: dict[str, Margins]) -> Finding:
    for place, margins in found.items():
        if not margins.stable:
            return Finding("bad", f"On the model, the loop is unstable at {place}.")
    low = max(margins.gain[0] for margins in found.values())
    high = min(margins.gain[1] for margins in found.values())
    delay = min(margins.delay for margins in found.values())
    text = (
        f"On the model it stays stable from {shown(low, 2)} to {shown(high, 2)} times the plant's "
        f"gain, and with {shown(delay)} steps of further delay."
    )
    risks = {
        "a plant twice as strong": lambda margins: margins.gain[1] < GAIN,
        "a plant half as strong": lambda margins: margins.gain[0] > 1 / GAIN,
        "one more step of delay": lambda margins: margins.delay < DELAY,
    }
    for risk, applies in risks.items():
        if places := [place for place, margins in found.items() if applies(margins)]:
            where = "" if len(places) == len(found) else f" at {'; '.join(places[:3])}"
            text += f" {risk.capitalize()} would make it unstable{where}."
    short = any(applies(margins) for applies in risks.values() for margins in found.values())
    return Finding("doubt" if short else "good", text)


def _bode(model: LearnedModel, place: str, loop: LinearLoop) -> Section:
    titles = (
        "Loop gain, dB",
        "Sensitivity, dB",
        "Loop phase, degrees",
        "Complementary sensitivity, dB",
    )
    figure, plots = panels(titles, "Hz" if model.period else "cycles a step")
    kept = 0.3 / model.task.horizon < FREQUENCIES
    frequencies, loci = FREQUENCIES[kept] / math.tau / (model.period or 1), loop.loci[:, kept].T
    phases = np.degrees(np.unwrap(np.angle(loci), axis=0))
    crossover = np.abs(np.abs(loci) - 1).argmin(0)
    phases -= 360 * np.round((phases[crossover, range(loci.shape[1])] + 180) / 360)
    gains = [20 * np.log10(np.abs(x) + 1e-9) for x in (loci, 1 / (1 + loci), loci / (1 + loci))]
    for plot, values, level in zip(
        plots, [*gains[:2], phases, gains[2]], [0, 0, -180, 0], strict=True
    ):
        plot.semilogx(frequencies, values, lw=1.3)
        plot.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        plot.xaxis.set_minor_locator(NullLocator())
        mark(plot, level)
    plots[2].set_ylim(max(phases.min(), -450) - 15, min(phases.max(), 90) + 15)
    text = f"At {place}." + " There is a curve for each eigenvalue of the loop." * (
        loci.shape[1] > 1
    )
    return Section("Bode and sensitivity", [text, Picture.of(figure)])
